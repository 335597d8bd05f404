/* What IPv4 and IPv6 have in common. */
#pragma once

#include "base/frame.h"
#include "base/packet.h"

#define MAX_IP_LENGTH 0xffff

enum ip_protocol {
	PROTOCOL_HOP_BY_HOP = 0,
	PROTOCOL_ICMP = 1,
	PROTOCOL_IGMP = 2,
	PROTOCOL_TCP = 6,
	PROTOCOL_UDP = 17,
	PROTOCOL_ROUTING = 43,
	PROTOCOL_FRAGMENT = 44,
	PROTOCOL_GRE = 47,
	PROTOCOL_AH = 51,
	PROTOCOL_ICMPV6 = 58,
	PROTOCOL_DESTINATION_OPTIONS = 60,
	PROTOCOL_SCTP = 132,
};

/* BIG TCP merges segments into a frame too long for the length field, and writes 0 there. */
static __always_inline __u32 ip_length_or_rest(const enum code_path path, __be16 field,
					       __u32 rest_of_frame)
{
	if (path == GENERAL_PATH && !field && rest_of_frame > MAX_IP_LENGTH)
		return rest_of_frame;
	return bpf_ntohs(field);
}

/* Notes the length of the IP packet, header included. */
static __always_inline enum result set_ip_length(const enum code_path path, struct packet *packet,
						 __u32 length)
{
	packet->ip_end = packet->ip_offset + length;
	if (unlikely(packet->ip_end > packet->frame_length))
		return drop(DROP_TRUNCATED_IP_PACKET);
	if (unlikely(length > MAX_IP_LENGTH)) {
		if (path == FAST_PATH)
			return RESULT_UNDECIDED;
		length = MAX_IP_LENGTH;
	}
	key_set(packet, FIELD_IP_LENGTH, length);
	return RESULT_PASS;
}
