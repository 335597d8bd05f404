/* Walks and overwrites options, which have the same form in IPv4 and in TCP. */
#pragma once

#include "normalize/edits.h"

#define MAX_OPTION_BYTES 40

/* An option's kind and length, as the big-endian word that begins it. */
#define OPTION(kind, length) ((kind) << 8 | (length))
#define KIND_END 0
#define KIND_NOP 1

/*
 * A cursor over the options. It is volatile, behind a global function's argument: held in
 * registers, Linux 6.1 would verify the loops once for every offset that they can reach.
 */
struct options {
	struct edits edits;
	__u32 next;
	__u32 end;
	/* The next byte to overwrite, and the bits that have changed so far. */
	__u32 filled;
	__u8 differences;
	bool writes;
};

/*
 * Steps over one option, and returns its first word; or 0 where a receiver stops reading, at the
 * end or at an impossible length.
 */
static __always_inline __u16 next_option(context *ctx, volatile struct options *options)
{
	__u32 offset = options->next, left = options->end - offset;
	__u16 option;
	__u8 kind, length;

	if (!left)
		return 0;
	option = left == 1 ? OPTION(read8(ctx, offset), 0) : read16(ctx, offset);
	kind = option >> 8;
	length = option;
	if (kind == KIND_NOP)
		length = 1;
	else if (kind == KIND_END || length < 2 || length > left)
		return 0;
	options->next = offset + length;
	return option;
}

static __always_inline void fill_byte(context *ctx, volatile struct options *options, __u8 value)
{
	__u32 offset = options->filled++, shift = (~offset & 1) * 8;
	__u8 old = read8(ctx, offset);

	if (options->writes)
		frame_store_bytes(ctx, offset, &value, sizeof(value));
	options->edits.changes += change(old << shift, value << shift);
	options->differences |= old ^ value;
}

/* Overwrites the bytes from `filled` up to the cursor. Returns whether that has changed any. */
__verified_alone int fill_bytes(context *ctx, volatile struct options *options, __u32 value)
{
	if (!options)
		return false;
	options->differences = 0;
	for_each_turn (turn, MAX_OPTION_BYTES) {
		if (options->filled >= options->next)
			break;
		fill_byte(ctx, options, value);
	}
	return options->differences;
}

/* Has an operator overwrite the bytes from `start` up to the cursor. */
static __always_inline void fill(context *ctx, volatile struct options *options, __u32 which,
				 __u32 start, __u8 value)
{
	options->filled = start;
	if (fill_bytes(ctx, options, value))
		options->edits.acted |= 1ULL << which % 64;
}

/* Zeroes what lies behind the last option that a receiver reads. */
static __always_inline void clear_rest(context *ctx, volatile struct options *options,
				       enum operator_id which)
{
	__u32 start = options->next;

	options->next = options->end;
	fill(ctx, options, which, start, KIND_END);
}
