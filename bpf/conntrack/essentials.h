/* Which of the packets that look essential are. None may use that to reach a host behind. */
#pragma once

#include "classify/sets.h"
#include "conntrack/dhcp.h"
#include "parse/routes.h"

__verified_alone int is_to_own_ipv6_address(const struct packet *packet)
{
	struct member member = {host_set(SLOT_OWN) | PART_LOW, 1};

	if (!packet)
		return false;
	member.address[0] = packet->key[WORD_ADDRESSES + 2];
	member.address[1] = packet->key[WORD_ADDRESSES + 3];
	return bpf_map_lookup_elem(&added, &member) != NULL;
}

/*
 * Whether the host would route an IPv6 packet to another link. What a bridge passes on has
 * another's MAC address, an ipvlan's address is on the same link, and the routes that are asked
 * do not know the host's addresses in a VRF.
 */
static __always_inline bool would_leave_link(context *ctx, const struct packet *packet)
{
	__u32 device;

	if (!is_framed_for_host(ctx, packet) || is_to_own_ipv6_address(packet))
		return false;
	device = forwarding_device(ctx, packet);
	return device && !leads_back(device, packet);
}

__verified_alone int admit_essential(context *ctx, const struct packet *packet, __u32 stages)
{
	if (!packet)
		return false;
	if (packet->class == CLASS_UDP)
		return admit_dhcp_reply(ctx, packet, stages);
	return packet->class != CLASS_ICMPV6 || !would_leave_link(ctx, packet);
}
