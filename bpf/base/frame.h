/* Reads and writes a frame, wherever its buffers happen to end. */
#pragma once

#include "base/context.h"

/* Further into a frame, the verifier allows no direct access. */
#define MAX_DIRECT_OFFSET 0x7fff

/* `size` bytes at `offset`, or NULL if they are not all in the frame's first buffer. */
static __always_inline void *first_buffer_at(context *ctx, __u32 offset, const __u32 size)
{
	void *start = (void *)(long)ctx->data;

	if (unlikely(offset > MAX_DIRECT_OFFSET))
		return NULL;
	start += __builtin_constant_p(offset) ? offset : bounded(offset, MAX_DIRECT_OFFSET);
	if (unlikely(start + size > (void *)(long)ctx->data_end))
		return NULL;
	/* Spares the caller a test that the compiler cannot know to be needless. */
	__builtin_assume(start != NULL);
	return start;
}

/* Direct access for the general path. In one test variant it finds every first buffer empty. */
#define frame_direct(ctx, offset, size) \
	(variant.empty_first_buffer ? NULL : first_buffer_at(ctx, offset, size))

static __always_inline const void *frame_peek_bytes(context *ctx, const enum code_path path,
						    __u32 offset, void *spare, const __u32 size)
{
	const void *direct = path == FAST_PATH ? first_buffer_at(ctx, offset, size)
					       : frame_direct(ctx, offset, size);

	if (likely(direct) || path == FAST_PATH)
		return direct;
	return frame_load_bytes(ctx, offset, spare, size) ? NULL : spare;
}

/* The header at `offset`: in place, or on the general path copied to `*spare`; or else NULL. */
#define frame_peek(ctx, path, offset, spare) \
	((const typeof(*(spare)) *)frame_peek_bytes(ctx, path, offset, spare, sizeof(*(spare))))

/* Copies `*to` out of the frame. Returns false past the frame's end. */
#define frame_load(ctx, offset, to)                                                     \
	({                                                                              \
		const typeof(*(to)) *direct = frame_direct(ctx, offset, sizeof(*(to))); \
		likely(direct) ? (*(to) = *direct, true)                                \
			       : !frame_load_bytes(ctx, offset, to, sizeof(*(to)));     \
	})

/* Copies `*from` into the frame, at an offset that the caller knows to be inside it. */
#define frame_store(ctx, offset, from)                                                       \
	({                                                                                   \
		typeof(*(from)) *direct =                                                    \
			WRITES_IN_PLACE ? frame_direct(ctx, offset, sizeof(*(from))) : NULL; \
		if (likely(direct))                                                          \
			*direct = *(from);                                                   \
		else                                                                         \
			frame_store_bytes(ctx, offset, from, sizeof(*(from)));               \
	})

/* The big-endian word at `offset`, or 0 past the frame's end. */
static __always_inline __u16 read16(context *ctx, __u32 offset)
{
	__be16 spare;
	const __be16 *word = frame_peek(ctx, GENERAL_PATH, offset, &spare);

	return likely(word) ? bpf_ntohs(*word) : 0;
}

static __always_inline __u32 read32(context *ctx, __u32 offset)
{
	__be32 spare;
	const __be32 *word = frame_peek(ctx, GENERAL_PATH, offset, &spare);

	return likely(word) ? bpf_ntohl(*word) : 0;
}

/* Reads the word that ends with the byte, so `offset` may be the frame's last, but not 0. */
static __always_inline __u8 read8(context *ctx, __u32 offset)
{
	return read16(ctx, offset - 1);
}

static __always_inline void frame_store16(context *ctx, __u32 offset, __u16 value)
{
	__be16 word = bpf_htons(value);

	frame_store(ctx, offset, &word);
}
