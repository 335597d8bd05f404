/* The header of ICMP and of ICMPv6. */
#pragma once

#include "parse/transport.h"

#define FIELD_ICMP_TYPE FIELD_SRC_PORT
#define FIELD_ICMP_CODE FIELD_DST_PORT

#define ICMP_ECHO_REPLY 0
#define ICMP_UNREACHABLE 3
#define ICMP_ECHO_REQUEST 8
#define ICMP_TIME_EXCEEDED 11
#define ICMP_PARAMETER_PROBLEM 12
#define ICMP_TIMESTAMP_REQUEST 13
#define ICMP_TIMESTAMP_REPLY 14
#define ICMPV6_UNREACHABLE 1
#define ICMPV6_TOO_BIG 2
#define ICMPV6_PARAMETER_PROBLEM 4
#define ICMPV6_ECHO_REQUEST 128
#define ICMPV6_ECHO_REPLY 129

/* A code of ICMP_UNREACHABLE. */
#define ICMP_FRAGMENTATION_NEEDED 4

struct icmp_header {
	__u8 type;
	__u8 code;
	__be16 checksum;
	__be32 rest;
};

static __always_inline enum role role_of_icmp(bool ipv6, __u8 type)
{
	if (ipv6) {
		if (type >= ICMPV6_UNREACHABLE && type <= ICMPV6_PARAMETER_PROBLEM)
			return ROLE_ERROR;
		if (type == ICMPV6_ECHO_REQUEST)
			return ROLE_REQUEST;
		return type == ICMPV6_ECHO_REPLY ? ROLE_REPLY : ROLE_ALONE;
	}
	if (type == ICMP_UNREACHABLE || type == ICMP_TIME_EXCEEDED ||
	    type == ICMP_PARAMETER_PROBLEM)
		return ROLE_ERROR;
	if (type == ICMP_ECHO_REQUEST || type == ICMP_TIMESTAMP_REQUEST)
		return ROLE_REQUEST;
	return type == ICMP_ECHO_REPLY || type == ICMP_TIMESTAMP_REPLY ? ROLE_REPLY : ROLE_ALONE;
}

static __always_inline bool has_icmp_type(const struct packet *packet, __u8 in_ipv4, __u8 in_ipv6)
{
	return key_get(packet, FIELD_HEADERS) & HAS_ICMP &&
	       key_get(packet, FIELD_ICMP_TYPE) == (packet->ipv6 ? in_ipv6 : in_ipv4);
}

static __always_inline bool is_echo_request(const struct packet *packet)
{
	return has_icmp_type(packet, ICMP_ECHO_REQUEST, ICMPV6_ECHO_REQUEST);
}

static __always_inline bool is_echo_reply(const struct packet *packet)
{
	return has_icmp_type(packet, ICMP_ECHO_REPLY, ICMPV6_ECHO_REPLY);
}

static __always_inline bool is_too_big(const struct packet *packet)
{
	return has_icmp_type(packet, ICMP_UNREACHABLE, ICMPV6_TOO_BIG) &&
	       (packet->ipv6 || key_get(packet, FIELD_ICMP_CODE) == ICMP_FRAGMENTATION_NEEDED);
}

static __always_inline enum result parse_icmp(context *ctx, struct packet *packet)
{
	struct icmp_header spare;
	const struct icmp_header *icmp = transport_peek(ctx, GENERAL_PATH, packet, &spare);

	if (unlikely(!icmp))
		return transport_cut(packet, DROP_TRUNCATED_ICMP);
	key_set(packet, FIELD_HEADERS, HAS_ICMP);
	key_set(packet, FIELD_ICMP_TYPE, icmp->type);
	key_set(packet, FIELD_ICMP_CODE, icmp->code);
	return RESULT_PASS;
}
