/* Where a fragment lies in its datagram. */
#pragma once

#include "parse/ipv4.h"
#include "parse/ipv6.h"

#define FRAGMENT_UNIT 8

struct fragment {
	__u32 id;
	/* In bytes of the part that is cut up. */
	__u32 offset;
	__u32 length;
	/* What the length field counts beside that part. */
	__u32 header_length;
	bool more_follow;
};

__verified_alone int describe_fragment(context *ctx, const struct packet *packet,
				       struct fragment *fragment)
{
	struct ipv6_extension extension = {};
	struct ipv4_header ip = {};
	__u32 start;

	if (!packet || !fragment)
		return 0;
	if (packet->ipv6) {
		frame_load_bytes(ctx, packet->fragment_header, &extension, sizeof(extension));
		start = packet->fragment_header + sizeof(extension);
		fragment->id = bpf_ntohl(extension.rest);
		fragment->offset = bpf_ntohs(extension.fragment) & IPV6_FRAGMENT_OFFSET;
		fragment->header_length =
			packet->fragment_header - packet->ip_offset - sizeof(struct ipv6_header);
		fragment->more_follow = bpf_ntohs(extension.fragment) & IPV6_MORE_FRAGMENTS;
	} else {
		frame_load_bytes(ctx, packet->ip_offset, &ip, sizeof(ip));
		start = packet->transport_offset;
		fragment->id = bpf_ntohs(ip.id);
		fragment->offset = (bpf_ntohs(ip.fragment) & IPV4_FRAGMENT_OFFSET) * FRAGMENT_UNIT;
		fragment->header_length = start - packet->ip_offset;
		fragment->more_follow = bpf_ntohs(ip.fragment) & IPV4_MORE_FRAGMENTS;
	}
	fragment->length = packet->ip_end - start;
	return 0;
}
