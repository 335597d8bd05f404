/* Walks a frame's headers, and fills in the packet and its key. */
#pragma once

#include "parse/essentials.h"
#include "parse/icmp.h"
#include "parse/ipv4.h"
#include "parse/ipv6.h"
#include "parse/link_layer.h"
#include "parse/sctp.h"
#include "parse/tcp.h"
#include "parse/udp.h"

static __always_inline enum result parse_transport(context *ctx, struct packet *packet)
{
	__u8 protocol = key_get(packet, FIELD_PROTOCOL);
	bool has_header = !packet->later_fragment;

	if (protocol == PROTOCOL_TCP) {
		packet->class = CLASS_TCP;
		return has_header ? parse_tcp(ctx, GENERAL_PATH, packet) : RESULT_PASS;
	}
	if (protocol == PROTOCOL_UDP) {
		packet->class = CLASS_UDP;
		return has_header ? parse_udp(ctx, GENERAL_PATH, packet) : RESULT_PASS;
	}
	if (protocol == (packet->ipv6 ? PROTOCOL_ICMPV6 : PROTOCOL_ICMP)) {
		packet->class = packet->ipv6 ? CLASS_ICMPV6 : CLASS_ICMP;
		return has_header ? parse_icmp(ctx, packet) : RESULT_PASS;
	}
	if (protocol == PROTOCOL_SCTP) {
		packet->class = CLASS_SCTP;
		return has_header ? parse_sctp(ctx, packet) : RESULT_PASS;
	}
	return RESULT_PASS;
}

static __always_inline enum result parse_frame(context *ctx, struct packet *packet)
{
	__be16 ethertype;
	enum result result;

	packet->class = CLASS_NON_IP;
	result = parse_link_layer(ctx, packet, &ethertype);
	if (result != RESULT_PASS)
		return result;

	if (ethertype == bpf_htons(ETHERTYPE_IPV4)) {
		packet->class = CLASS_OTHER_IP;
		result = parse_ipv4(ctx, GENERAL_PATH, packet);
		return result == RESULT_PASS ? parse_transport(ctx, packet) : result;
	}
	if (ethertype == bpf_htons(ETHERTYPE_IPV6)) {
		packet->class = CLASS_OTHER_IP;
		result = parse_ipv6(ctx, GENERAL_PATH, packet);
		return result == RESULT_PASS ? parse_transport(ctx, packet) : result;
	}
	key_set(packet, FIELD_ETHER_TYPE, bpf_ntohs(ethertype));
	packet->essential = keeps_link_up(ctx, packet, bpf_ntohs(ethertype));
	return RESULT_PASS;
}

__verified_alone enum result parse_any(context *ctx, struct packet *packet, __u32 interface)
{
	enum result result;

	if (!packet)
		return drop(DROP_INTERNAL_ERROR);
	packet->frame_length = frame_size(ctx);
	key_set(packet, FIELD_INTERFACE, interface);
	result = parse_frame(ctx, packet);
	key_set(packet, FIELD_LATER_FRAGMENT, packet->later_fragment);
	packet->essential |= looks_essential(packet);
	return result;
}

/* Parses a frame that is known to be of this kind, so that no other kind's code is left in it. */
static __always_inline bool parse_plain_as(context *ctx, struct packet *packet, __u32 interface,
					   const bool ipv6, const enum protocol_class class)
{
	struct packet plain = {
		.frame_length = frame_size_quickly(ctx),
		.ip_offset = ETHERNET_HEADER_BYTES,
		.class = class,
		.plain = true,
	};

	key_set(&plain, FIELD_INTERFACE, interface);
	if (unlikely((ipv6 ? parse_ipv6 : parse_ipv4)(ctx, FAST_PATH, &plain) != RESULT_PASS ||
		     (class == CLASS_TCP ? parse_tcp : parse_udp)(ctx, FAST_PATH, &plain) !=
			     RESULT_PASS ||
		     (class == CLASS_UDP && is_to_dhcp_client(&plain))))
		return false;
	*packet = plain;
	return true;
}

/*
 * Parses untagged, unfragmented TCP or UDP with no IP options or extension headers, all in the
 * frame's first buffer. Returns false for anything else, the malformed and the essential included.
 */
static __always_inline bool parse_plain(context *ctx, struct packet *packet, __u32 interface)
{
	const struct {
		__u16 addresses[6];
		__be16 ethertype;
		__u8 ip[sizeof(struct ipv4_header)];
	} *start = first_buffer_at(ctx, 0, sizeof(*start));

	if (unlikely(!start))
		return false;
	if (start->ethertype == bpf_htons(ETHERTYPE_IPV4)) {
		__u8 protocol = start->ip[offsetof(struct ipv4_header, protocol)];

		if (protocol == PROTOCOL_TCP)
			return parse_plain_as(ctx, packet, interface, false, CLASS_TCP);
		if (protocol == PROTOCOL_UDP)
			return parse_plain_as(ctx, packet, interface, false, CLASS_UDP);
	} else if (start->ethertype == bpf_htons(ETHERTYPE_IPV6)) {
		__u8 protocol = start->ip[offsetof(struct ipv6_header, next_header)];

		if (protocol == PROTOCOL_TCP)
			return parse_plain_as(ctx, packet, interface, true, CLASS_TCP);
		if (protocol == PROTOCOL_UDP)
			return parse_plain_as(ctx, packet, interface, true, CLASS_UDP);
	}
	return false;
}
