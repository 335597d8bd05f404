/* Ethernet and VLAN tags. */
#pragma once

#include "frame.h"
#include "packet.h"

#define ETHERTYPE_OFFSET 12
#define ETHERNET_HEADER_BYTES 14
#define ETHERTYPE_IPV4 0x0800
#define ETHERTYPE_ARP 0x0806
#define ETHERTYPE_VLAN 0x8100
#define ETHERTYPE_IPV6 0x86dd
#define ETHERTYPE_MPLS 0x8847
#define ETHERTYPE_MPLS_MULTICAST 0x8848
#define ETHERTYPE_PPPOE 0x8864
#define ETHERTYPE_QINQ 0x88a8
#define VLAN_ID_MASK 0x0fff

struct vlan_tag {
	__be16 control;
	__be16 ethertype;
};

static __always_inline bool is_vlan(__be16 ethertype)
{
	return ethertype == bpf_htons(ETHERTYPE_VLAN) || ethertype == bpf_htons(ETHERTYPE_QINQ);
}

/* Finds what the frame carries, and where that begins. */
static __always_inline int parse_ethernet(context *ctx, struct packet *packet, __be16 *ethertype)
{
	__be16 spare_type;
	const __be16 *type = frame_peek(ctx, GENERAL_PATH, ETHERTYPE_OFFSET, &spare_type);

	if (unlikely(!type))
		return DROP_TRUNCATED_ETHERNET;
	*ethertype = *type;
	packet->ip_offset = ETHERNET_HEADER_BYTES;

	for (int depth = 0; unlikely(is_vlan(*ethertype)); depth++) {
		struct vlan_tag spare;
		const struct vlan_tag *tag;

		if (depth == MAX_VLAN_TAGS)
			return DROP_TOO_MANY_VLANS;
		tag = frame_peek(ctx, GENERAL_PATH, packet->ip_offset, &spare);
		if (!tag)
			return DROP_TRUNCATED_ETHERNET;
		if (depth == 0)
			key_set(packet, FIELD_VLAN,
				VLAN_TAGGED | (bpf_ntohs(tag->control) & VLAN_ID_MASK));
		*ethertype = tag->ethertype;
		packet->ip_offset += sizeof(*tag);
	}
	return PROCEED;
}
