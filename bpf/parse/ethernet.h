/* Ethernet and VLAN tags. */
#pragma once

#include "base/frame.h"
#include "base/packet.h"

#define MAC_ADDRESS_BYTES 6
#define ETHERTYPE_OFFSET 12
#define ETHERNET_HEADER_BYTES 14
#define ETHERTYPE_IPV4 0x0800
#define ETHERTYPE_ARP 0x0806
#define ETHERTYPE_VLAN 0x8100
#define ETHERTYPE_IPV6 0x86dd
#define ETHERTYPE_QINQ 0x88a8
#define VLAN_ID_MASK 0x0fff

struct vlan_tag {
	__be16 protocol;
	__be16 control;
};

static __always_inline bool is_vlan(__be16 ethertype)
{
	return ethertype == bpf_htons(ETHERTYPE_VLAN) || ethertype == bpf_htons(ETHERTYPE_QINQ);
}

/* The MAC address at an offset, as a number; 0 past the frame's end. */
static __always_inline __u64 mac_address_at(context *ctx, __u32 offset)
{
	__be64 bytes = 0;

	return frame_load_bytes(ctx, offset, &bytes, MAC_ADDRESS_BYTES)
		       ? 0
		       : bpf_be64_to_cpu(bytes) >> 16;
}

/* Few policies match on these, so the parser leaves them out. */
__verified_alone int read_mac_addresses(context *ctx, struct packet *packet)
{
	if (packet && has_ethernet(packet)) {
		packet->key[WORD_MACS] = HAS_MAC | mac_address_at(ctx, MAC_ADDRESS_BYTES);
		packet->key[WORD_MACS + 1] = HAS_MAC | mac_address_at(ctx, 0);
	}
	return 0;
}

static __always_inline bool is_group_address(__u64 mac_address)
{
	return mac_address >> 40 & 1;
}

/* By the time of tc, the kernel has lifted the outer tag out of the frame, and keeps it beside. */
static __always_inline bool take_lifted_tag(context *ctx, struct vlan_tag *tag)
{
#ifdef AT_TC
	if (ctx->vlan_present) {
		*tag = (struct vlan_tag){ctx->vlan_proto, bpf_htons(ctx->vlan_tci)};
		return true;
	}
#endif
	return false;
}

static __always_inline void set_vlan(struct packet *packet, __be16 control)
{
	key_set(packet, FIELD_VLAN, VLAN_TAGGED | (bpf_ntohs(control) & VLAN_ID_MASK));
}

/* Finds what the frame carries, and where that begins. */
static __always_inline enum result parse_ethernet(context *ctx, struct packet *packet,
						  __be16 *ethertype)
{
	__be16 spare_type;
	const __be16 *type = frame_peek(ctx, GENERAL_PATH, ETHERTYPE_OFFSET, &spare_type);
	struct vlan_tag lifted;
	int depth = 0;

	if (unlikely(!type))
		return drop(DROP_TRUNCATED_ETHERNET);
	*ethertype = *type;
	packet->ip_offset = ETHERNET_HEADER_BYTES;
	if (take_lifted_tag(ctx, &lifted)) {
		set_vlan(packet, lifted.control);
		depth++;
	}

	for (; unlikely(is_vlan(*ethertype)); depth++) {
		struct {
			__be16 control;
			__be16 ethertype;
		} spare;
		const typeof(spare) *rest;

		if (depth == MAX_VLAN_TAGS)
			return drop(DROP_TOO_MANY_VLANS);
		rest = frame_peek(ctx, GENERAL_PATH, packet->ip_offset, &spare);
		if (!rest)
			return drop(DROP_TRUNCATED_ETHERNET);
		if (depth == 0)
			set_vlan(packet, rest->control);
		*ethertype = rest->ethertype;
		packet->ip_offset += sizeof(*rest);
	}
	return RESULT_PASS;
}
