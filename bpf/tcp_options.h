/* The operators on TCP options. */
#pragma once

#include "segment.h"

#define MAX_OPTION_BYTES 40
#define TIMESTAMP_WORDS 4

/* An option's kind and length, as the big-endian word that begins it. */
#define OPTION(kind, length) ((kind) << 8 | (length))
#define OPTION_MSS OPTION(2, 4)
#define OPTION_WINDOW_SCALE OPTION(3, 3)
#define OPTION_TIMESTAMPS OPTION(8, 10)
#define OPTION_MD5 OPTION(19, 18)
#define KIND_END 0
#define KIND_NOP 1
#define KIND_AO 29
#define MIN_AO_BYTES 4

/* In a survey, beside the bits of the operators that have an option to look at. */
#define SURVEY_SIGNED BIT(OPERATOR_COUNT)

/*
 * A cursor over the options. It is volatile, behind a global function's argument: held in
 * registers, Linux 6.1 would verify the loops once for every offset that they can reach.
 */
struct options {
	__u32 next;
	__u32 end;
	struct edits edits;
};

static __always_inline __u16 read16(struct xdp_md *ctx, __u32 offset)
{
	__be16 spare;
	const __be16 *word = frame_peek(ctx, GENERAL_PATH, offset, &spare);

	return likely(word) ? bpf_ntohs(*word) : 0;
}

/*
 * Steps over one option, and returns its first word; or 0 where a receiver stops reading, at the
 * end or at an impossible length.
 */
static __always_inline __u16 next_option(struct xdp_md *ctx, volatile struct options *options)
{
	__u32 offset = options->next, left = options->end - offset;
	__u16 option;
	__u8 kind, length;

	if (left < 2)
		return 0;
	option = read16(ctx, offset);
	kind = option >> 8;
	length = option;
	if (kind == KIND_NOP)
		length = 1;
	else if (kind == KIND_END || length < 2 || length > left)
		return 0;
	options->next = offset + length;
	return option;
}

/* Looks through the options before any is changed, since a signature may come last. */
__verified_alone int survey_options(struct xdp_md *ctx, volatile struct options *options)
{
	__u32 found = 0;

	if (!options)
		return 0;
	for_each_turn (turn, MAX_OPTION_BYTES) {
		__u16 option = next_option(ctx, options);

		if (!option)
			break;
		if (option == OPTION_MSS)
			found |= BIT(OPERATOR_CLAMP_MSS);
		else if (option == OPTION_WINDOW_SCALE)
			found |= BIT(OPERATOR_ENFORCE_WSCALE);
		else if (option == OPTION_TIMESTAMPS)
			found |= BIT(OPERATOR_ZERO_TIMESTAMPS);
		else if (option == OPTION_MD5 ||
			 (option >> 8 == KIND_AO && (option & 0xff) >= MIN_AO_BYTES))
			return SURVEY_SIGNED;
	}
	return found;
}

/* Lowers the word at `offset` to `limit`. */
static __always_inline void lower(struct xdp_md *ctx, volatile struct options *options,
				  enum tcp_operator which, __u32 offset, __u16 limit)
{
	__u16 word = read16(ctx, offset);

	if (word <= limit)
		return;
	frame_store16(ctx, offset, limit);
	/* At an odd offset, a word's bytes trade places in the sum. */
	options->edits.changes += change(word, limit) << (offset & 1) * 8;
	options->edits.acted |= BIT(which);
}

/* Rewrites the next option if an operator wants to. Returns whether more may follow. */
__verified_alone int rewrite_option(struct xdp_md *ctx, volatile struct options *options,
				    const struct normalization *normalization)
{
	__u32 start;
	__u16 option;

	if (!options || !normalization)
		return false;
	start = options->next;
	option = next_option(ctx, options);

	if (option == OPTION_MSS && wants(normalization, OPERATOR_CLAMP_MSS))
		lower(ctx, options, OPERATOR_CLAMP_MSS, start + 2, normalization->mss_clamp);
	/* The scale is one byte: take it as the low half of a word that begins with the length. */
	if (option == OPTION_WINDOW_SCALE && wants(normalization, OPERATOR_ENFORCE_WSCALE))
		lower(ctx, options, OPERATOR_ENFORCE_WSCALE, start + 1,
		      (option & 0xff) << 8 | normalization->window_scale_max);
	if (option == OPTION_TIMESTAMPS && wants(normalization, OPERATOR_ZERO_TIMESTAMPS))
		for (int word = 1; word <= TIMESTAMP_WORDS; word++)
			lower(ctx, options, OPERATOR_ZERO_TIMESTAMPS, start + 2 * word, 0);
	return option && options->next < options->end;
}

__verified_alone int rewrite_options(struct xdp_md *ctx, volatile struct options *options,
				     const struct normalization *normalization)
{
	for_each_turn (turn, MAX_OPTION_BYTES)
		if (!rewrite_option(ctx, options, normalization))
			break;
	return 0;
}

/* Whether there are none, or just the padded timestamps of an open connection, to be left alone. */
static __always_inline bool options_are_plain(struct xdp_md *ctx, const struct tcp_header *tcp,
					      const struct normalization *normalization)
{
	const __u32 padded_timestamps = KIND_NOP << 24 | KIND_NOP << 16 | OPTION_TIMESTAMPS;
	const __be32 *start = (const void *)(tcp + 1);
	__u32 length = tcp_header_length(bpf_ntohs(tcp->control)) - sizeof(*tcp);

	return !length || (length == 12 && (void *)(start + 1) <= (void *)(long)ctx->data_end &&
			   *start == bpf_htonl(padded_timestamps) &&
			   !wants(normalization, OPERATOR_ZERO_TIMESTAMPS));
}
