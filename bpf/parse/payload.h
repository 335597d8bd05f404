/* What follows the transport header. */
#pragma once

#include "parse/sctp.h"
#include "parse/tcp.h"
#include "parse/udp.h"

struct extent {
	__u32 start;
	__u32 length;
};

/*
 * Of merged segments it is the first one's. `shift` is by how much the frame has been moved since
 * it was parsed.
 */
static __always_inline struct extent payload_of(context *ctx, const struct packet *packet,
						__u32 shift)
{
	__u32 headers = key_get(packet, FIELD_HEADERS), start = packet->transport_offset;
	__u32 end = packet->ip_end;

	if (packets_on_wire(packet) > 1)
		end = at_most(end, packet->ip_offset + key_get(packet, FIELD_IP_LENGTH));
	if (headers & HAS_UDP && key_get(packet, FIELD_EXTENT))
		end = at_most(end, start + key_get(packet, FIELD_EXTENT));
	if (headers & HAS_TCP)
		start += tcp_header_length(read16(ctx, TCP_FIELD(packet, control) + shift));
	else
		start += packet->class == CLASS_SCTP ? sizeof(struct sctp_header)
						     : sizeof(struct udp_header);
	return (struct extent){start + shift, headers && end > start ? end - start : 0};
}
