/* Describes a packet at tc as it was on the wire, before its tag was lifted and GRO merged it. */
#pragma once

#include "parse/ethernet.h"
#include "parse/tcp.h"
#include "parse/udp.h"

#ifdef AT_TC

static __always_inline bool is_as_on_wire(context *ctx)
{
	return !(ctx->vlan_present | ctx->gso_size);
}

/* Rules on lengths see the first segment's. A tunnel's inner headers are left out of those. */
__verified_alone int describe_wire(context *ctx, struct packet *packet)
{
	__u32 size = ctx->gso_size, segments = ctx->gso_segs, headers, payload;

	if (!packet)
		return 0;
	if (ctx->vlan_present)
		packet->removed_bytes = sizeof(struct vlan_tag);
	if (!size || packet->class == CLASS_NON_IP)
		return 0;
	headers = packet->transport_offset;
	if (key_get(packet, FIELD_HEADERS) & HAS_TCP)
		headers += tcp_header_length(
			read16(ctx, headers + offsetof(struct tcp_header, control)));
	else if (key_get(packet, FIELD_HEADERS) & HAS_UDP)
		headers += sizeof(struct udp_header);
	payload = packet->ip_end - headers;
	if (payload <= size)
		return 0;

	/* What comes from a virtual machine or a TUN device has not been counted. */
	if (!segments)
		segments = (payload - 1) / size + 1;
	packet->merged_segments = at_most(segments - 1, 0xffff);
	packet->removed_bytes += packet->merged_segments * (packet->removed_bytes + headers);
	key_replace(packet, FIELD_IP_LENGTH, at_most(headers - packet->ip_offset + size, 0xffff));
	if (key_get(packet, FIELD_HEADERS) & HAS_UDP)
		key_replace(packet, FIELD_EXTENT,
			    at_most(sizeof(struct udp_header) + size, 0xffff));
	return 0;
}

#else

#define is_as_on_wire(ctx) true
#define describe_wire(ctx, packet) ((void)0)

#endif
