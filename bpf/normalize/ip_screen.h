/* The operators that drop a packet for its IP or ICMP header. */
#pragma once

#include "normalize/options.h"
#include "normalize/reverse_path.h"
#include "parse/essentials.h"
#include "parse/ethernet.h"
#include "parse/fragment.h"
#include "parse/tcp.h"
#include "parse/udp.h"

#define KIND_LOOSE_ROUTE 131
#define KIND_STRICT_ROUTE 137
#define IPV4_BROADCAST 0xffffffff
#define LOOPBACK_NETWORK 127
#define FIRST_MULTICAST_NETWORK 224

static __always_inline struct options ipv4_options(const struct packet *packet)
{
	return (struct options){
		.next = packet->ip_offset + sizeof(struct ipv4_header),
		.end = packet->transport_offset,
	};
}

/* Returns the next option's kind, or KIND_END. */
__verified_alone int next_kind(context *ctx, volatile struct options *options)
{
	return options ? next_option(ctx, options) >> 8 : KIND_END;
}

/* The packet's ROUTE_ bits. */
__verified_alone int route_of(context *ctx, const struct packet *packet)
{
	struct options options;

	if (!packet)
		return 0;
	if (packet->ipv6)
		return packet->route;
	options = ipv4_options(packet);
	for_each_turn (turn, MAX_OPTION_BYTES) {
		int kind = next_kind(ctx, &options);

		if (kind == KIND_END)
			break;
		if (kind == KIND_LOOSE_ROUTE || kind == KIND_STRICT_ROUTE)
			return ROUTE_BY_SOURCE | ROUTE_UNFINISHED;
	}
	return 0;
}

/* Whether the transport's checksum is right, or partial, or cannot be checked here. */
static __always_inline bool transport_sum_passes(context *ctx, const struct packet *packet,
						 __u32 route)
{
	__u32 start = packet->transport_offset, length = transport_length(packet), sum = 0;
	__u32 headers = key_get(packet, FIELD_HEADERS);

	/* A route's last address stands in the pseudo-header. */
	if (!(headers & (HAS_TCP | HAS_UDP | HAS_ICMP)) || key_get(packet, FIELD_FRAGMENT) ||
	    route & ROUTE_UNFINISHED || packet->ip_end > MAX_SUMMED_BYTES)
		return true;
	/* GRO merges only what it has checked, and a sender only what it has yet to sum. */
	if (packets_on_wire(packet) > 1)
		return true;
	if (packet->class != CLASS_ICMP)
		sum = pseudo_header_sum(packet);
	if (headers & HAS_TCP && read16(ctx, start + offsetof(struct tcp_header, checksum)) == sum)
		return true;
	if (headers & HAS_UDP) {
		if (!key_get(packet, FIELD_UDP_CHECKSUM))
			return !packet->ipv6;
		if (key_get(packet, FIELD_UDP_CHECKSUM) == sum)
			return true;
		sum += change(length, key_get(packet, FIELD_EXTENT));
		length = key_get(packet, FIELD_EXTENT);
	}
	return fold(sum + (__u16)frame_sum(ctx, start, start + length)) == SUM_ZERO;
}

__verified_alone int checksums_pass(context *ctx, const struct packet *packet, __u32 route)
{
	if (!packet)
		return false;
	if (!packet->ipv6 &&
	    frame_sum(ctx, packet->ip_offset, packet->transport_offset) != SUM_ZERO)
		return false;
	return transport_sum_passes(ctx, packet, route);
}

/* A quick test, which all but a few possible sources pass. */
static __always_inline bool source_is_ordinary(const struct packet *packet)
{
	__u8 first = packet->key[WORD_ADDRESSES] >> 56;

	if (packet->ipv6)
		return first && first != 0xff;
	return first && first != LOOPBACK_NETWORK && first < FIRST_MULTICAST_NETWORK;
}

static __always_inline bool source_is_impossible(const struct packet *packet)
{
	const __u64 *src = &packet->key[WORD_ADDRESSES];
	__u32 src4 = key_get(packet, FIELD_SRC4);

	if (packet->ipv6) {
		if (src[0])
			return src[0] >> 56 == 0xff;
		/* A host that has no address yet sends ICMPv6 from the unspecified one. */
		if (!src[1])
			return packet->class != CLASS_ICMPV6;
		return src[1] == 1 || src[1] >> 32 == 0xffff;
	}
	if (!src4)
		return key_get(packet, FIELD_PROTOCOL) != PROTOCOL_IGMP &&
		       !(packet->class == CLASS_UDP &&
			 key_get(packet, FIELD_DST_PORT) - DHCP_SERVER_PORT < 2);
	return src4 >> 24 == LOOPBACK_NETWORK || src4 >> 28 == 0xe || src4 == IPV4_BROADCAST;
}

static __always_inline bool goes_to_many(const struct packet *packet)
{
	__u32 dst4 = key_get(packet, FIELD_DST4);

	if (packet->ipv6)
		return packet->key[WORD_ADDRESSES + 2] >> 56 == 0xff;
	return dst4 >> 28 == 0xe || dst4 == IPV4_BROADCAST;
}

/* Only the link layer tells a subnet's broadcast address from a host's. */
static __always_inline bool is_for_group(context *ctx, const struct packet *packet)
{
	return goes_to_many(packet) ||
	       (has_ethernet(packet) && is_group_address(mac_address_at(ctx, 0)));
}

static __always_inline bool is_tiny(const struct packet *packet, const struct fragment *fragment)
{
	/* The second unit of a TCP header has the flags, which this could rewrite (RFC 1858). */
	if (packet->class == CLASS_TCP && fragment->offset == FRAGMENT_UNIT)
		return true;
	return packet->tiny_fragment || !fragment->length ||
	       (fragment->more_follow && fragment->length % FRAGMENT_UNIT);
}

__verified_alone enum result screen_fragment(context *ctx, struct packet *packet,
					     const struct normalization *normalization)
{
	struct fragment fragment = {};

	if (!packet || !normalization)
		return drop(DROP_INTERNAL_ERROR);
	describe_fragment(ctx, packet, &fragment);
	if (wants(normalization, OPERATOR_DROP_TINY_FRAGMENTS) && is_tiny(packet, &fragment))
		return drop_for(packet, OPERATOR_DROP_TINY_FRAGMENTS, DROP_TINY_FRAGMENT);
	if (wants(normalization, OPERATOR_DROP_OVERSIZED_FRAGMENTS) &&
	    fragment.header_length + fragment.offset + fragment.length > MAX_IP_LENGTH)
		return drop_for(packet, OPERATOR_DROP_OVERSIZED_FRAGMENTS, DROP_OVERSIZED_FRAGMENT);
	if (wants(normalization, OPERATOR_REASSEMBLE)) {
		if (packet->may_join || !writes(normalization)) {
			packet->operators |= OPERATOR_BIT(REASSEMBLE);
			return RESULT_JOIN;
		}
		/* The fragments go on one by one, but still without an overlap. */
		if (packet->overlaps)
			return drop_for(packet, OPERATOR_REASSEMBLE, DROP_OVERLAPPING_FRAGMENT);
	}
	if (wants(normalization, OPERATOR_DROP_OVERLAPPING_FRAGMENTS) && packet->overlaps)
		return drop_for(packet, OPERATOR_DROP_OVERLAPPING_FRAGMENTS,
				DROP_OVERLAPPING_FRAGMENT);
	return RESULT_PASS;
}

static __always_inline enum result screen(context *ctx, struct packet *packet,
					  const struct normalization *normalization)
{
	__u32 route = route_of(ctx, packet);

	if (wants(normalization, OPERATOR_VERIFY_CHECKSUMS) && !checksums_pass(ctx, packet, route))
		return drop_for(packet, OPERATOR_VERIFY_CHECKSUMS, DROP_BAD_CHECKSUM);
	if (wants(normalization, OPERATOR_DROP_IMPOSSIBLE_SOURCES) && source_is_impossible(packet))
		return drop_for(packet, OPERATOR_DROP_IMPOSSIBLE_SOURCES, DROP_IMPOSSIBLE_SOURCE);
	if (!IS_SENDING && wants(normalization, OPERATOR_DROP_SPOOFED) && is_spoofed(ctx, packet))
		return drop_for(packet, OPERATOR_DROP_SPOOFED, DROP_SPOOFED_SOURCE);
	if (wants(normalization, OPERATOR_DROP_SOURCE_ROUTES) && route & ROUTE_BY_SOURCE)
		return drop_for(packet, OPERATOR_DROP_SOURCE_ROUTES, DROP_SOURCE_ROUTE);
	if (wants(normalization, OPERATOR_DROP_BROADCAST_ECHO) && is_echo_request(packet) &&
	    is_for_group(ctx, packet))
		return drop_for(packet, OPERATOR_DROP_BROADCAST_ECHO, DROP_BROADCAST_ECHO);
	return key_get(packet, FIELD_FRAGMENT) ? screen_fragment(ctx, packet, normalization)
					       : RESULT_PASS;
}
