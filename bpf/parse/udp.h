/* The UDP header. */
#pragma once

#include "parse/ip.h"
#include "parse/transport.h"

struct udp_header {
	struct ports ports;
	__be16 length;
	__be16 checksum;
};

static __always_inline enum result parse_udp(context *ctx, const enum code_path path,
					     struct packet *packet)
{
	struct udp_header spare;
	const struct udp_header *udp = transport_peek(ctx, path, packet, &spare);
	__u32 length;

	if (unlikely(!udp))
		return transport_cut(packet, DROP_TRUNCATED_UDP);
	length = ip_length_or_rest(path, udp->length, transport_length(packet));
	if (unlikely(length < sizeof(*udp)))
		return drop(DROP_BAD_UDP_LENGTH);
	if (unlikely(length > transport_length(packet)) && !key_get(packet, FIELD_FRAGMENT))
		return drop(DROP_BAD_UDP_LENGTH);

	set_ports(packet, &udp->ports);
	key_set(packet, FIELD_HEADERS, HAS_UDP);
	key_set(packet, FIELD_EXTENT, bpf_ntohs(udp->length));
	key_set(packet, FIELD_UDP_CHECKSUM, bpf_ntohs(udp->checksum));
	return RESULT_PASS;
}
