/* The header of ICMP and of ICMPv6. */
#pragma once

#include "transport.h"

#define FIELD_ICMP_TYPE FIELD_SRC_PORT
#define FIELD_ICMP_CODE FIELD_DST_PORT

struct icmp_header {
	__u8 type;
	__u8 code;
	__be16 checksum;
	__be32 rest;
};

static __always_inline int parse_icmp(context *ctx, struct packet *packet)
{
	struct icmp_header spare;
	const struct icmp_header *icmp = transport_peek(ctx, GENERAL_PATH, packet, &spare);

	if (unlikely(!icmp))
		return transport_cut(packet, DROP_TRUNCATED_ICMP);
	key_set(packet, FIELD_HEADERS, HAS_ICMP);
	key_set(packet, FIELD_ICMP_TYPE, icmp->type);
	key_set(packet, FIELD_ICMP_CODE, icmp->code);
	return PROCEED;
}
