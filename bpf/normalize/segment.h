/* Mends a TCP checksum, which may be partial. */
#pragma once

#include "base/checksum.h"
#include "parse/tcp.h"

/*
 * A sender with transmit offload (veth, virtio) leaves only the pseudo-header's sum in the checksum
 * field, for whoever sends the frame on to complete. That sum does not change with the segment's
 * bytes. One complete checksum in 65,536 has the same value, and only summing tells them apart.
 */
static __always_inline bool is_left_to_complete(context *ctx, const struct packet *packet,
						__u32 checksum, __u32 changes)
{
	__u16 sum_now;

	if (key_get(packet, FIELD_FRAGMENT))
		return false;
	/* Only offload makes a frame so long. */
	if (packet->ip_end > MAX_SUMMED_BYTES)
		return true;
	sum_now = frame_sum(ctx, packet->transport_offset, packet->ip_end);
	return fold(checksum + sum_now) != fold(SUM_ZERO + changes);
}

static __always_inline bool checksum_is_partial(context *ctx, const struct packet *packet,
						__u16 checksum, __u32 changes)
{
	return unlikely(checksum == pseudo_header_sum(packet)) &&
	       is_left_to_complete(ctx, packet, checksum, changes);
}

__verified_alone bool has_partial_checksum(context *ctx, const struct packet *packet)
{
	return packet &&
	       checksum_is_partial(ctx, packet, read16(ctx, TCP_FIELD(packet, checksum)), 0);
}

/* Adds `changes`, which the segment has been through, to its checksum. It always passes. */
__verified_alone enum result mend_checksum(context *ctx, const struct packet *packet,
					   __u32 checksum, __u32 changes)
{
	if (packet && !checksum_is_partial(ctx, packet, checksum, changes))
		frame_store16(ctx, packet->transport_offset + offsetof(struct tcp_header, checksum),
			      checksum_after(checksum, changes));
	return RESULT_PASS;
}

/* The same, for a checksum that is still in the frame. At tc that spares summing a merged one. */
static __always_inline void add_to_checksum(context *ctx, const struct packet *packet,
					    __u32 changes)
{
	__u32 offset = packet->transport_offset + offsetof(struct tcp_header, checksum);

	if (!is_checksum_pending(ctx, offset))
		mend_checksum(ctx, packet, read16(ctx, offset), changes);
}

static __always_inline __u16 read_control(context *ctx, const struct packet *packet)
{
	return read16(ctx, packet->transport_offset + offsetof(struct tcp_header, control));
}
