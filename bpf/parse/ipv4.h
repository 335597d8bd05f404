/* IPv4, with options and fragments. */
#pragma once

#include "parse/ip.h"

#define IPV4_WITHOUT_OPTIONS 0x45
#define IPV4_RESERVED_FLAG 0x8000
#define IPV4_DONT_FRAGMENT 0x4000
#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV4_FRAGMENT_OFFSET 0x1fff

struct ipv4_header {
	__u8 version_and_words;
	__u8 traffic_class;
	__be16 length;
	__be16 id;
	__be16 fragment;
	__u8 ttl;
	__u8 protocol;
	__be16 checksum;
	__be32 src;
	__be32 dst;
};

static __always_inline bool is_fragment(const struct ipv4_header *ip)
{
	return ip->fragment & bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET);
}

static __always_inline enum result parse_ipv4(context *ctx, const enum code_path path,
					      struct packet *packet)
{
	struct ipv4_header spare;
	const struct ipv4_header *ip = frame_peek(ctx, path, packet->ip_offset, &spare);
	__u32 header_length, length;

	if (unlikely(!ip))
		return drop(DROP_TRUNCATED_IP_HEADER);
	if (path == FAST_PATH && unlikely(ip->version_and_words != IPV4_WITHOUT_OPTIONS ||
					  ip->fragment & bpf_htons(0xffff & ~IPV4_DONT_FRAGMENT)))
		return RESULT_UNDECIDED;
	if (unlikely(ip->version_and_words >> 4 != 4))
		return drop(DROP_BAD_IP_VERSION);
	header_length = (ip->version_and_words & 0xf) * 4;
	if (unlikely(header_length < sizeof(*ip)))
		return drop(DROP_BAD_IP_HEADER_LENGTH);
	length = ip_length_or_rest(path, ip->length, packet->frame_length - packet->ip_offset);
	if (unlikely(length < header_length))
		return drop(DROP_BAD_IP_LENGTH);

	packet->transport_offset = packet->ip_offset + header_length;
	key_set(packet, FIELD_SRC4, bpf_ntohl(ip->src));
	key_set(packet, FIELD_DST4, bpf_ntohl(ip->dst));
	key_set(packet, FIELD_PROTOCOL, ip->protocol);
	key_set(packet, FIELD_TTL, ip->ttl);
	key_set(packet, FIELD_DSCP, ip->traffic_class >> 2);
	if (path == GENERAL_PATH && unlikely(is_fragment(ip))) {
		key_set(packet, FIELD_FRAGMENT, true);
		packet->later_fragment = ip->fragment & bpf_htons(IPV4_FRAGMENT_OFFSET);
	}
	return set_ip_length(path, packet, length);
}
