/* What the TCP operators share. */
#pragma once

#include "checksum.h"
#include "tcp.h"

/* What the operators of one `normalize` list have done to a segment. */
struct edits {
	/* What they have added to its sum. */
	__u32 changes;
	/* A bit for each operator that has acted. */
	__u32 acted;
};

static __always_inline bool wants(const struct normalization *normalization,
				  enum tcp_operator which)
{
	return normalization->operators & BIT(which);
}

/*
 * No edits yet. The verifier does not know that this is zero, nor any bit of it after an exclusive
 * or; else Linux 6.1 would verify the rest of the program for each combination of operators.
 */
static __always_inline struct edits no_edits(const struct normalization *normalization)
{
	return (struct edits){normalization->zero, normalization->zero};
}

/* Sets a word of the fixed header for an operator. None does so twice. */
static __always_inline void edit(struct edits *edits, enum tcp_operator which, __be16 *field,
				 __u16 new)
{
	__u16 old = bpf_ntohs(*field);

	if (old == new)
		return;
	*field = bpf_htons(new);
	edits->changes += change(old, new);
	edits->acted ^= BIT(which);
}

/*
 * A sender with transmit offload (veth, virtio) leaves only the pseudo-header's sum in the checksum
 * field, for whoever sends the frame on to complete. That sum does not change with the segment's
 * bytes. One complete checksum in 65,536 has the same value, and only summing tells them apart.
 */
__verified_alone int is_left_to_complete(struct xdp_md *ctx, const struct packet *packet,
					 __u32 checksum, __u32 changes)
{
	__u16 sum_now;

	if (!packet || key_get(packet, FIELD_FRAGMENT))
		return false;
	/* Only offload makes a frame so long. */
	if (packet->ip_end > MAX_SUMMED_BYTES)
		return true;
	sum_now = frame_sum(ctx, packet->transport_offset, packet->ip_end);
	return fold(checksum + sum_now) != fold(SUM_ZERO + changes);
}

static __always_inline bool checksum_is_partial(struct xdp_md *ctx, const struct packet *packet,
						__u16 checksum, __u32 changes)
{
	return unlikely(checksum == pseudo_header_sum(packet)) &&
	       is_left_to_complete(ctx, packet, checksum, changes);
}
