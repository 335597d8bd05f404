/* Cuts the data off a TCP segment. */
#pragma once

#include "normalize/segment.h"
#include "parse/ipv4.h"
#include "parse/ipv6.h"

static __always_inline enum result rewrite_ip_length(context *ctx, const struct packet *packet)
{
	__u32 start = packet->ip_offset, length = packet->ip_end - start;
	struct ipv4_header spare;
	const struct ipv4_header *ip;
	__u16 checksum;

	if (packet->ipv6) {
		frame_store16(ctx, start + offsetof(struct ipv6_header, payload_length),
			      length - sizeof(struct ipv6_header));
		return RESULT_PASS;
	}
	ip = frame_peek(ctx, GENERAL_PATH, start, &spare);
	if (!ip)
		return drop(DROP_INTERNAL_ERROR);
	checksum = checksum_after(bpf_ntohs(ip->checksum), change(bpf_ntohs(ip->length), length));
	frame_store16(ctx, start + offsetof(struct ipv4_header, length), length);
	frame_store16(ctx, start + offsetof(struct ipv4_header, checksum), checksum);
	return RESULT_PASS;
}

/* Ends the frame and the IP packet at `end`, and mends the checksum for that and for `changes`. */
__verified_alone enum result strip_data(context *ctx, struct packet *packet, __u32 end,
					__u32 checksum, __u32 changes)
{
	__u16 data_sum;
	bool partial;

	if (!packet)
		return drop(DROP_INTERNAL_ERROR);
	partial = checksum_is_partial(ctx, packet, checksum, changes);
	data_sum = frame_sum(ctx, end, packet->ip_end);
	/* The sum loses the data, and their length in the pseudo-header. */
	changes += negated(fold(data_sum + packet->ip_end - end));

	if (frame_resize(ctx, end))
		return drop(DROP_INTERNAL_ERROR);
	packet->ip_end = end;
	frame_store16(ctx, packet->transport_offset + offsetof(struct tcp_header, checksum),
		      partial ? pseudo_header_sum(packet) : checksum_after(checksum, changes));
	return rewrite_ip_length(ctx, packet);
}
