/* The IP packets that keep a host on the network. */
#pragma once

#include "icmp.h"
#include "ip.h"

#define DHCP_SERVER_PORT 67
#define DHCP_CLIENT_PORT 68
#define DHCPV6_CLIENT_PORT 546
#define DHCPV6_SERVER_PORT 547

#define MLD_QUERY 130
#define MLD_DONE 132
#define MLDV2_REPORT 143
#define ND_ROUTER_SOLICITATION 133
#define ND_REDIRECT 137

/* No router has forwarded a packet that still has this hop limit. */
#define ON_LINK_HOP_LIMIT 255

static __always_inline bool is_dhcp_reply(const struct packet *packet)
{
	__u32 src = key_get(packet, FIELD_SRC_PORT), dst = key_get(packet, FIELD_DST_PORT);

	if (packet->ipv6)
		return src == DHCPV6_SERVER_PORT && dst == DHCPV6_CLIENT_PORT;
	return src == DHCP_SERVER_PORT && dst == DHCP_CLIENT_PORT;
}

static __always_inline bool is_igmp(const struct packet *packet)
{
	bool multicast = key_get(packet, FIELD_DST4) >> 28 == 0xe;

	return !packet->ipv6 && key_get(packet, FIELD_PROTOCOL) == PROTOCOL_IGMP &&
	       (multicast || key_get(packet, FIELD_TTL) == 1);
}

static __always_inline bool is_discovery_or_mld(const struct packet *packet)
{
	const __u64 *src = &packet->key[WORD_ADDRESSES];
	__u32 type = key_get(packet, FIELD_ICMP_TYPE);

	if (type >= ND_ROUTER_SOLICITATION && type <= ND_REDIRECT)
		return key_get(packet, FIELD_TTL) == ON_LINK_HOP_LIMIT;
	if ((type >= MLD_QUERY && type <= MLD_DONE) || type == MLDV2_REPORT)
		return src[0] >> 54 == 0xfe80 >> 6 || !(src[0] | src[1]);
	return false;
}

static __always_inline bool is_essential(const struct packet *packet)
{
	if (unlikely(key_get(packet, FIELD_FRAGMENT)))
		return false;
	if (likely(packet->class == CLASS_UDP))
		return is_dhcp_reply(packet);
	if (packet->class == CLASS_ICMPV6)
		return is_discovery_or_mld(packet);
	return is_igmp(packet);
}
