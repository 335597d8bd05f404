/*
 * What stands in front of the IP header. At XDP that is all of Ethernet. At tc it lacks the outer
 * VLAN tag, and on a tunnel it is nothing or the tunnel's own headers.
 */
#pragma once

#include "base/test_run.h"
#include "parse/inlets.h"

/* What a copy for user space begins with, in place of the frame's first `replaced` bytes. */
struct link_header {
	__u8 length;
	__u8 replaced;
};

/* Room for those bytes. */
struct link_bytes {
	__u8 addresses[ETHERTYPE_OFFSET];
	struct vlan_tag tag;
} __attribute__((packed));

#ifdef AT_TC

/* A power of two, and more than any tunnel leaves in front of the IP header. */
#define MAX_NETWORK_OFFSET 256

/*
 * Where the IP header begins, on a device without Ethernet; or -1 on one that has it. No helper
 * tells that offset, but one reads from there on, and only as far as the first buffer goes.
 */
__verified_alone int bare_network_offset(context *ctx)
{
	const struct inlet *inlet = inlet_of(hooked_device(ctx));
	__u32 last = opaque((long)ctx->data_end - (long)ctx->data) - 1, too_low = -1;
	__u8 byte;

	if (likely(!inlet || !(inlet->flags & INLET_LACKS_ETHERNET)))
		return -1;
	if (last > 0xffff || !bpf_skb_load_bytes_relative(ctx, last, &byte, 1, BPF_HDR_START_NET))
		return 0;
#pragma unroll
	for (__u32 step = MAX_NETWORK_OFFSET / 2; step; step /= 2) {
		__u32 offset = too_low + step;
		long error = bpf_skb_load_bytes_relative(ctx, last - offset, &byte, 1,
							 BPF_HDR_START_NET);

		/* Without a branch, which the verifier would follow for each possible result. */
		too_low += step & (error >> 63) & ((__s64)opaque((__u64)offset - last - 1) >> 63);
	}
	return bounded(too_low + 1, MAX_NETWORK_OFFSET - 1);
}

static __always_inline enum result parse_link_layer(context *ctx, struct packet *packet,
						    __be16 *ethertype)
{
	int offset = bare_network_offset(ctx);

	if (likely(offset < 0))
		return parse_ethernet(ctx, packet, ethertype);
	packet->lacks_ethernet = true;
	packet->ip_offset = offset;
	*ethertype = ctx->protocol;
	return RESULT_PASS;
}

/* User space knows only whole Ethernet frames. This writes what makes one of the frame. */
static __always_inline struct link_header restore_link_header(context *ctx, struct link_bytes *to)
{
	int offset = bare_network_offset(ctx);
	struct vlan_tag tag;

	if (unlikely(offset >= 0)) {
		*to = (struct link_bytes){.tag.protocol = ctx->protocol};
		return (struct link_header){ETHERNET_HEADER_BYTES, offset};
	}
	if (!take_lifted_tag(ctx, &tag) ||
	    frame_load_bytes(ctx, 0, to->addresses, sizeof(to->addresses)))
		return (struct link_header){};
	to->tag = tag;
	return (struct link_header){sizeof(*to), sizeof(to->addresses)};
}

#else

#define parse_link_layer parse_ethernet
#define restore_link_header(ctx, to) ((struct link_header){})

#endif
