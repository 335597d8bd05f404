/*
 * Packets that hold another, which only user space unwraps. `crates/flows/src/decode` has the same
 * ports and EtherTypes.
 */
#pragma once

#include "parse/ethernet.h"

#define TEREDO_PORT 3544
#define VXLAN_PORT 4789
#define GENEVE_PORT 6081

#define ETHERTYPE_MPLS 0x8847
#define ETHERTYPE_MPLS_MULTICAST 0x8848
#define ETHERTYPE_PPPOE 0x8864
#define ETHERTYPE_BACKBONE 0x88e7
#define ETHERTYPE_FABRICPATH 0x8903
#define ETHERTYPE_CISCO_METADATA 0x8909
#define ETHERTYPE_VN_TAG 0x8926
#define ETHERTYPE_E_TAG 0x893f
#define ETHERTYPE_NSH 0x894f
#define ETHERTYPE_OLD_QINQ 0x9100
/* Up to here the field is an 802.3 length, and LLC follows. */
#define MAX_802_3_LENGTH 1500

static __always_inline bool is_to_tunnel(const struct packet *packet)
{
	__u32 port = key_get(packet, FIELD_DST_PORT);

	return packet->class == CLASS_UDP &&
	       (port == VXLAN_PORT || port == GENEVE_PORT || port == TEREDO_PORT ||
		key_get(packet, FIELD_SRC_PORT) == TEREDO_PORT);
}

/* Whether LLC's header is that of SNAP, with an EtherType and no vendor's own protocol. */
static __always_inline bool is_snap(context *ctx, __u32 offset)
{
	__be16 spare[2];
	const typeof(spare) *llc = frame_peek(ctx, GENERAL_PATH, offset, &spare);
	__be16 spare_vendor;
	const __be16 *vendor;

	if (!llc || (*llc)[0] != 0xaaaa || (*llc)[1] != bpf_htons(0x0300))
		return false;
	vendor = frame_peek(ctx, GENERAL_PATH, offset + sizeof(spare), &spare_vendor);
	return vendor && (*vendor == 0 || *vendor == bpf_htons(0x00f8));
}

/* Whether a frame that is not IP may have IP inside. */
__verified_alone bool wraps_ip(context *ctx, __u32 ip_offset)
{
	__be16 spare;
	const __be16 *type = frame_peek(ctx, GENERAL_PATH, ip_offset - sizeof(spare), &spare);

	if (!type)
		return false;
	switch (bpf_ntohs(*type)) {
	case ETHERTYPE_MPLS:
	case ETHERTYPE_MPLS_MULTICAST:
	case ETHERTYPE_PPPOE:
	case ETHERTYPE_BACKBONE:
	case ETHERTYPE_FABRICPATH:
	case ETHERTYPE_CISCO_METADATA:
	case ETHERTYPE_VN_TAG:
	case ETHERTYPE_E_TAG:
	case ETHERTYPE_NSH:
	case ETHERTYPE_OLD_QINQ:
		return true;
	default:
		return bpf_ntohs(*type) <= MAX_802_3_LENGTH && is_snap(ctx, ip_offset);
	}
}
