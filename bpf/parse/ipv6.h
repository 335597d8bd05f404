/* IPv6, with extension headers and fragments. */
#pragma once

#include "parse/ip.h"

#define IPV6_MORE_FRAGMENTS 0x0001
#define IPV6_FRAGMENT_OFFSET 0xfff8
#define IPV6_ROUTING_TYPE 0xff00
#define IPV6_SEGMENTS_LEFT 0x00ff

struct ipv6_header {
	__be32 version_class_and_label;
	__be16 payload_length;
	__u8 next_header;
	__u8 hop_limit;
	/* The source's halves, then the destination's. */
	__be64 addresses[4];
};

/* The eight bytes that every extension header has. */
struct ipv6_extension {
	__u8 next_header;
	__u8 length;
	/* In a fragment header: the offset and the flags. In a routing header: the type, and the
	 * segments that are left. */
	__be16 fragment;
	__be32 rest;
};

static __always_inline bool is_extension(__u8 protocol)
{
	return protocol == PROTOCOL_HOP_BY_HOP || protocol == PROTOCOL_ROUTING ||
	       protocol == PROTOCOL_FRAGMENT || protocol == PROTOCOL_AH ||
	       protocol == PROTOCOL_DESTINATION_OPTIONS;
}

/* Steps over the extension header that the key names as the protocol. */
__verified_alone enum result skip_extension(context *ctx, struct packet *packet)
{
	struct ipv6_extension spare;
	const struct ipv6_extension *header;
	__u32 length;

	if (!packet)
		return drop(DROP_INTERNAL_ERROR);
	header = frame_peek(ctx, GENERAL_PATH, packet->transport_offset, &spare);
	if (!header)
		return drop(DROP_TRUNCATED_EXTENSION_HEADER);

	switch (key_get(packet, FIELD_PROTOCOL)) {
	case PROTOCOL_FRAGMENT:
		length = sizeof(*header);
		if (header->fragment & bpf_htons(IPV6_MORE_FRAGMENTS | IPV6_FRAGMENT_OFFSET)) {
			key_set(packet, FIELD_FRAGMENT, true);
			packet->fragment_header = packet->transport_offset;
		}
		packet->later_fragment = header->fragment & bpf_htons(IPV6_FRAGMENT_OFFSET);
		break;
	case PROTOCOL_AH:
		length = (header->length + 2) * 4;
		key_set(packet, FIELD_AUTHENTICATED, true);
		break;
	case PROTOCOL_ROUTING:
		if (!(header->fragment & bpf_htons(IPV6_ROUTING_TYPE)))
			packet->route |= ROUTE_BY_SOURCE;
		if (header->fragment & bpf_htons(IPV6_SEGMENTS_LEFT))
			packet->route |= ROUTE_UNFINISHED;
		/* Falls through. */
	default:
		length = (header->length + 1) * 8;
	}
	if (length > transport_length(packet))
		return drop(DROP_TRUNCATED_EXTENSION_HEADER);
	packet->transport_offset += length;
	key_replace(packet, FIELD_PROTOCOL, header->next_header);
	return RESULT_PASS;
}

static __always_inline enum result skip_extensions(context *ctx, struct packet *packet)
{
	/* Linux 6.1 refuses the way that clang 14 lays this out as a loop. */
#pragma unroll
	for (int count = 0; count <= MAX_EXTENSION_HEADERS; count++) {
		enum result result;

		/* What follows a later fragment's header is data, whatever it is called. */
		if (likely(!is_extension(key_get(packet, FIELD_PROTOCOL))) ||
		    packet->later_fragment)
			return RESULT_PASS;
		if (count == MAX_EXTENSION_HEADERS)
			break;
		result = skip_extension(ctx, packet);
		if (result != RESULT_PASS)
			return result;
	}
	return drop(DROP_TOO_MANY_EXTENSION_HEADERS);
}

static __always_inline enum result parse_ipv6(context *ctx, const enum code_path path,
					      struct packet *packet)
{
	struct ipv6_header spare;
	const struct ipv6_header *ip = frame_peek(ctx, path, packet->ip_offset, &spare);
	__u32 first_word, payload_length;
	enum result result;

	if (unlikely(!ip))
		return drop(DROP_TRUNCATED_IP_HEADER);
	first_word = bpf_ntohl(ip->version_class_and_label);
	if (unlikely(first_word >> 28 != 6))
		return drop(DROP_BAD_IP_VERSION);

	packet->ipv6 = true;
	packet->transport_offset = packet->ip_offset + sizeof(*ip);
#pragma unroll
	for (int half = 0; half < 4; half++)
		packet->key[WORD_ADDRESSES + half] = bpf_be64_to_cpu(ip->addresses[half]);
	key_set(packet, FIELD_PROTOCOL, ip->next_header);
	key_set(packet, FIELD_TTL, ip->hop_limit);
	key_set(packet, FIELD_DSCP, first_word >> 22 & 0x3f);

	payload_length = ip_length_or_rest(path, ip->payload_length,
					   packet->frame_length - packet->transport_offset);
	result = set_ip_length(path, packet, sizeof(*ip) + payload_length);
	return path == GENERAL_PATH && result == RESULT_PASS ? skip_extensions(ctx, packet)
							     : result;
}
