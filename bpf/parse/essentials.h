/* The packets that keep a host on the network, as far as their headers tell. */
#pragma once

#include "parse/ethernet.h"
#include "parse/icmp.h"
#include "parse/ip.h"

#define ETHERTYPE_SLOW_PROTOCOLS 0x8809
#define ETHERTYPE_EAPOL 0x888e
/* In place of an EtherType, a lower number is the length of an LLC frame. */
#define FIRST_ETHERTYPE 0x0600
#define LLC_SPANNING_TREE 0x424203
/* LLC and SNAP, as Cisco's spanning tree for each VLAN has them. */
#define SNAP_PVST 0xaaaa0300000c010bULL
/* The group addresses of a customer's bridges and of a provider's, and that of PVST+. */
#define BRIDGE_GROUP 0x0180c2000000ULL
#define PROVIDER_BRIDGE_GROUP 0x0180c2000008ULL
#define PVST_GROUP 0x01000ccccccdULL

#define DHCP_SERVER_PORT 67
#define DHCP_CLIENT_PORT 68
#define DHCPV6_CLIENT_PORT 546
#define DHCPV6_SERVER_PORT 547

#define MLD_QUERY 130
#define MLD_DONE 132
#define MLDV2_REPORT 143
#define ND_ROUTER_SOLICITATION 133
#define ND_ROUTER_ADVERTISEMENT 134
#define ND_REDIRECT 137

/* No router has forwarded a packet that still has this hop limit. */
#define ON_LINK_HOP_LIMIT 255

/* Spanning tree, LACP and 802.1X keep the link up, as ARP does the addresses on it. */
__verified_alone int keeps_link_up(context *ctx, const struct packet *packet, __u32 ethertype)
{
	__be64 start = 0;
	__u64 group;

	if (ethertype == ETHERTYPE_ARP || ethertype == ETHERTYPE_SLOW_PROTOCOLS ||
	    ethertype == ETHERTYPE_EAPOL)
		return true;
	if (!packet || ethertype >= FIRST_ETHERTYPE || !has_ethernet(packet) ||
	    frame_load_bytes(ctx, packet->ip_offset, &start, sizeof(start)))
		return false;
	group = mac_address_at(ctx, 0);
	if (group == PVST_GROUP)
		return bpf_be64_to_cpu(start) == SNAP_PVST;
	return (group == BRIDGE_GROUP || group == PROVIDER_BRIDGE_GROUP) &&
	       bpf_be64_to_cpu(start) >> 40 == LLC_SPANNING_TREE;
}

static __always_inline bool is_link_local(__u64 high_half)
{
	return high_half >> 54 == 0xfe80 >> 6;
}

static __always_inline bool is_to_dhcp_client(const struct packet *packet)
{
	__u32 src = key_get(packet, FIELD_SRC_PORT), dst = key_get(packet, FIELD_DST_PORT);

	if (packet->ipv6)
		return src == DHCPV6_SERVER_PORT && dst == DHCPV6_CLIENT_PORT;
	return src == DHCP_SERVER_PORT && dst == DHCP_CLIENT_PORT;
}

/* Any sender can have a unicast packet arrive with a TTL of 1, so that alone proves nothing. */
static __always_inline bool is_igmp(const struct packet *packet)
{
	__u32 dst = key_get(packet, FIELD_DST4);

	return !packet->ipv6 && key_get(packet, FIELD_PROTOCOL) == PROTOCOL_IGMP &&
	       (dst >> 8 == 0xe00000 || (dst >> 28 == 0xe && key_get(packet, FIELD_TTL) == 1));
}

static __always_inline bool is_discovery_or_mld(const struct packet *packet)
{
	const __u64 *src = &packet->key[WORD_ADDRESSES];
	__u32 type = key_get(packet, FIELD_ICMP_TYPE), hops = key_get(packet, FIELD_TTL);

	if (type == ND_ROUTER_ADVERTISEMENT || type == ND_REDIRECT)
		return hops == ON_LINK_HOP_LIMIT && is_link_local(src[0]);
	if (type >= ND_ROUTER_SOLICITATION && type <= ND_REDIRECT)
		return hops == ON_LINK_HOP_LIMIT;
	if ((type >= MLD_QUERY && type <= MLD_DONE) || type == MLDV2_REPORT)
		return hops == 1 && (is_link_local(src[0]) || !(src[0] | src[1]));
	return false;
}

static __always_inline bool looks_essential(const struct packet *packet)
{
	if (unlikely(key_get(packet, FIELD_FRAGMENT)))
		return false;
	if (likely(packet->class == CLASS_UDP))
		return is_to_dhcp_client(packet);
	if (packet->class == CLASS_ICMPV6)
		return is_discovery_or_mld(packet);
	return is_igmp(packet);
}
