/*
 * The Internet checksum. Sums are of big-endian words, taken as numbers and folded last.
 *
 * A rewrite adds its change to the checksum (RFC 1624), so a valid one stays valid and an invalid
 * one invalid.
 */
#pragma once

#include "base/frame.h"
#include "base/packet.h"

/* One's complement has two zeros. Sums start from this one, so no checksum comes out as 0xffff. */
#define SUM_ZERO 0xffff
#define SUM_CHUNK_BYTES 64

/* Adding a number to itself with its halves swapped leaves their sum, carry included, on top. */
static __always_inline __u16 fold(__u32 sum)
{
	return (sum + (sum >> 16 | sum << 16)) >> 16;
}

static __always_inline __u16 fold64(__u64 sum)
{
	return fold((sum + (sum >> 32 | sum << 32)) >> 32);
}

static __always_inline __u32 negated(__u16 word)
{
	return 0xffff - word;
}

/* What a sum gains when a word goes from `old` to `new`. */
static __always_inline __u32 change(__u16 old, __u16 new)
{
	return negated(old) + new;
}

static __always_inline __u16 checksum_after(__u16 checksum, __u32 changes)
{
	return ~fold(SUM_ZERO + negated(checksum) + changes);
}

static __always_inline __u64 sum_of_halves(__u64 word)
{
	return (word >> 32) + (__u32)word;
}

/* The sum of the pseudo-header that the transport checksum covers. */
static __always_inline __u16 pseudo_header_sum(const struct packet *packet)
{
	__u64 sum = key_get(packet, FIELD_PROTOCOL) + transport_length(packet);
	const __u64 *addresses = &packet->key[WORD_ADDRESSES];

	sum += sum_of_halves(addresses[0]);
	if (packet->ipv6)
		for (int word = 1; word < 4; word++)
			sum += sum_of_halves(addresses[word]);
	return fold64(sum);
}

/*
 * Whether the kernel has yet to complete the transport's checksum. The helper then leaves the word
 * at `offset` alone, and only tc has it.
 */
static __always_inline bool is_checksum_pending(context *ctx, __u32 offset)
{
#ifdef AT_TC
	__be16 before = bpf_htons(read16(ctx, offset));

	bpf_l4_csum_replace(ctx, offset, 0, bpf_htons(1), sizeof(before));
	if (read16(ctx, offset) == bpf_ntohs(before))
		return true;
	bpf_skb_store_bytes(ctx, offset, &before, sizeof(before), 0);
#endif
	return false;
}

struct summing {
	context *ctx;
	__u64 sum;
	__u32 offset;
	__u32 end;
};

static long sum_chunk(__u32 index, struct summing *summing)
{
	__u32 chunk[SUM_CHUNK_BYTES / 4] = {};
	__u32 offset = summing->offset + index * SUM_CHUNK_BYTES;
	__u32 length = summing->end - offset;
	__u64 sum = 0;

	if (length > SUM_CHUNK_BYTES)
		length = SUM_CHUNK_BYTES;
	frame_load_bytes(summing->ctx, offset, chunk, bounded(length - 1, SUM_CHUNK_BYTES - 1) + 1);
	for (int word = 0; word < SUM_CHUNK_BYTES / 4; word++)
		sum += chunk[word];
	summing->sum += sum;
	return 0;
}

/* The sum of the frame's bytes from `offset`, which is even, up to `end`. */
__verified_alone int frame_sum(context *ctx, __u32 offset, __u32 end)
{
	struct summing summing = {.ctx = ctx, .offset = offset, .end = end};

	bpf_loop((end - offset + SUM_CHUNK_BYTES - 1) / SUM_CHUNK_BYTES, sum_chunk, &summing, 0);
	return bpf_ntohs(fold64(summing.sum));
}
