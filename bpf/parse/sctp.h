/* The SCTP common header. */
#pragma once

#include "parse/transport.h"

struct sctp_header {
	struct ports ports;
	__be32 verification_tag;
	__be32 checksum;
};

static __always_inline enum result parse_sctp(context *ctx, struct packet *packet)
{
	struct sctp_header spare;
	const struct sctp_header *sctp = transport_peek(ctx, GENERAL_PATH, packet, &spare);

	if (unlikely(!sctp))
		return transport_cut(packet, DROP_TRUNCATED_SCTP);
	set_ports(packet, &sctp->ports);
	return RESULT_PASS;
}
