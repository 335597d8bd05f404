/* What the transport parsers have in common. */
#pragma once

#include "base/frame.h"
#include "base/packet.h"

/* What a packet is to its flow. */
enum role {
	/* The packet has no flow. */
	ROLE_ALONE,
	ROLE_SEGMENT,
	ROLE_DATAGRAM,
	/* An ICMP query, and the answer to one. */
	ROLE_REQUEST,
	ROLE_REPLY,
	/* An ICMP error. */
	ROLE_ERROR,
};

struct ports {
	__be16 src;
	__be16 dst;
};

/* The transport header, or NULL unless the IP packet holds `sizeof(*spare)` bytes of it. */
#define transport_peek(ctx, path, packet, spare)                            \
	(likely(transport_length(packet) >= sizeof(*(spare)))               \
		 ? frame_peek(ctx, path, (packet)->transport_offset, spare) \
		 : NULL)

/* A cut header is malformed, unless the rest of it may be in the next fragment. */
static __always_inline enum result transport_cut(struct packet *packet, enum drop_reason reason)
{
	if (!key_get(packet, FIELD_FRAGMENT))
		return drop(reason);
	packet->tiny_fragment = true;
	return RESULT_PASS;
}

static __always_inline void set_ports(struct packet *packet, const struct ports *ports)
{
	key_set(packet, FIELD_HEADERS, HAS_PORTS);
	key_set(packet, FIELD_SRC_PORT, bpf_ntohs(ports->src));
	key_set(packet, FIELD_DST_PORT, bpf_ntohs(ports->dst));
}
