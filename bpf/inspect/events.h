/*
 * Finds the packets that may raise a decoder event, or have a wrong checksum. User space tells
 * which event it is, in `crates/flows/src/events`.
 */
#pragma once

#include "base/checksum.h"
#include "inspect/scratch.h"
#include "parse/ipv4.h"
#include "parse/tcp.h"

#define IPV6_FIXED_HEADER_BYTES 40
/* The first four bytes of these options, with the two NOPs that align them. */
#define ALIGNED_TIMESTAMP 0x0101080a
#define ALIGNED_SACK 0x01010500
#define ALIGNED_TIMESTAMP_BYTES 12
/* Before Linux 6.13, `bpf_csum_diff` takes no more. */
#define CSUM_DIFF_BYTES 512

/* Whether the IP header has options, extensions, or a wrong length or checksum. */
__verified_alone bool has_unusual_ip_header(context *ctx, const struct packet *packet, __u32 checks)
{
	__u32 spare[sizeof(struct ipv4_header) / 4];
	const typeof(spare) *words;
	__u64 sum = 0;

	if (!packet || packet->ip_end > packet->frame_length || !packet->ip_end ||
	    packet->transport_offset - packet->ip_offset !=
		    (packet->ipv6 ? IPV6_FIXED_HEADER_BYTES : sizeof(struct ipv4_header)))
		return true;
	if (packet->ipv6 || !(checks & CHECK_CHECKSUMS))
		return false;
	words = frame_peek(ctx, GENERAL_PATH, packet->ip_offset, &spare);
	if (!words)
		return true;
#pragma unroll
	for (int word = 0; word < sizeof(spare) / 4; word++)
		sum += (*words)[word];
	return fold64(sum) != SUM_ZERO;
}

static __always_inline __u32 header_bytes(const struct packet *packet,
					  const struct scratch *scratch)
{
	return scratch->payload.offset - packet->transport_offset;
}

/* Copies the transport's header into the scratch. */
__verified_alone int copy_header(context *ctx, const struct packet *packet, struct scratch *scratch)
{
	if (!packet || !scratch)
		return 0;
	return frame_load_bytes(ctx, packet->transport_offset, scratch->header,
				bounded(header_bytes(packet, scratch) - 1, 63) + 1);
}

/* The segment's timestamp, if that is where nearly all stacks put it; or else 0. */
static __always_inline __u32 aligned_timestamp(const struct packet *packet,
					       const struct scratch *scratch)
{
	const __be32 *options = &scratch->header[sizeof(struct tcp_header) / 4];

	if (header_bytes(packet, scratch) < sizeof(struct tcp_header) + ALIGNED_TIMESTAMP_BYTES ||
	    options[0] != bpf_htonl(ALIGNED_TIMESTAMP))
		return 0;
	return bpf_ntohl(options[1]);
}

/* Whether a segment has other options than an aligned timestamp and aligned SACK blocks. */
__verified_alone bool has_unusual_options(const struct packet *packet,
					  const struct scratch *scratch)
{
	const __be32 *options;
	__u32 length, first;

	if (!packet || !scratch)
		return true;
	options = &scratch->header[sizeof(struct tcp_header) / 4];
	length = header_bytes(packet, scratch) - sizeof(struct tcp_header);
	first = options[0];
	if (length >= ALIGNED_TIMESTAMP_BYTES && first == bpf_htonl(ALIGNED_TIMESTAMP)) {
		length -= ALIGNED_TIMESTAMP_BYTES;
		first = options[ALIGNED_TIMESTAMP_BYTES / 4];
	}
	return length && (length % 8 != 4 || bpf_ntohl(first) != ALIGNED_SACK + length - 2);
}

/* Adds one part of the payload to a sum. The payload is followed by zeros. */
__verified_alone __u32 sum_part(const struct scratch *scratch, __u32 start, __u32 sum)
{
	__u64 length;

	if (!scratch)
		return 0;
	length = at_most(scratch->payload.length - start, CSUM_DIFF_BYTES);
	length = bounded(length - 1, CSUM_DIFF_BYTES - 4) + 4;
	return bpf_csum_diff(NULL, 0, (__be32 *)text_at(scratch, TAIL_BYTES + start), length, sum);
}

/* Whether the TCP or UDP checksum is neither right, nor left for a NIC to finish. */
__verified_alone bool has_wrong_checksum(const struct packet *packet, struct scratch *scratch)
{
	__u32 checksum, pseudo, sum;

	if (!packet || !scratch)
		return true;
	pseudo = pseudo_header_sum(packet);
	checksum = key_get(packet, FIELD_UDP_CHECKSUM);
	if (packet->class == CLASS_TCP)
		checksum =
			bpf_ntohl(scratch->header[offsetof(struct tcp_header, checksum) / 4]) >> 16;
	else if (!checksum)
		return packet->ipv6;
	if (checksum == pseudo)
		return false;
	*(volatile __u32 *)text_at(scratch, TAIL_BYTES + scratch->payload.length) = 0;
	sum = bpf_csum_diff(NULL, 0, scratch->header, bounded(header_bytes(packet, scratch), 60),
			    bpf_htons(pseudo));
	for_each_turn (turn, 0x10000 / CSUM_DIFF_BYTES) {
		if (turn * CSUM_DIFF_BYTES >= *(volatile __u32 *)&scratch->payload.length)
			break;
		sum = sum_part(scratch, turn * CSUM_DIFF_BYTES, sum);
	}
	return fold(sum) != SUM_ZERO;
}
