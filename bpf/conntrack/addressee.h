/* Whom a received packet is for: this host, or one that the host would pass it on to. */
#pragma once

#include "base/test_run.h"
#include "classify/sets.h"
#include "parse/inlets.h"

#define AF_INET 2
#define AF_INET6 10
#define LOOPBACK_DEVICE 1

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_MAC_ADDRESSES);
	__type(key, __u64);
	__type(value, __u8);
} mac_addresses SEC(".maps");

/* Whether a device of the host has this address. In a test run, that is the frame's addressee. */
__verified_alone int is_own_mac_address(context *ctx, __u64 address)
{
	__u64 addressee;

	if (!variant.is_test_run)
		return bpf_map_lookup_elem(&mac_addresses, &address) != NULL;
	addressee = mac_address_at(ctx, 0);
	return !is_group_address(address) && (address == addressee || is_group_address(addressee));
}

/* The device that the host would forward the packet by, or 0. The kernel's answer is never stale.
 */
__verified_alone __u32 forwarding_device(context *ctx, const struct packet *packet)
{
	struct test_run *control = test_run();
	struct bpf_fib_lookup route = {};
	long result;

	if (!packet || control)
		return control && control->is_routed ? ~0U : 0;
	route.ifindex = key_get(packet, FIELD_INTERFACE);
	route.family = packet->ipv6 ? AF_INET6 : AF_INET;
	route.l4_protocol = key_get(packet, FIELD_PROTOCOL);
	if (packet->ipv6) {
		put_ipv6_addresses(packet, route.addresses);
	} else {
		route.addresses[0] = bpf_htonl(key_get(packet, FIELD_SRC4));
		route.addresses[4] = bpf_htonl(key_get(packet, FIELD_DST4));
	}
	result = bpf_fib_lookup(ctx, &route, sizeof(route), 0);
	/* IPv6 is forwarded from a device whose own switch is off, as long as that of all is on. */
	if (result == BPF_FIB_LKUP_RET_FWD_DISABLED && packet->ipv6) {
		route.ifindex = LOOPBACK_DEVICE;
		result = bpf_fib_lookup(ctx, &route, sizeof(route), 0);
	}
	if (result == BPF_FIB_LKUP_RET_SUCCESS ||
	    (result >= BPF_FIB_LKUP_RET_UNSUPP_LWT && result <= BPF_FIB_LKUP_RET_FRAG_NEEDED))
		return route.ifindex;
	return 0;
}

/* Whether a device leads back to the link and the VLAN that a packet has come by. */
__verified_alone int leads_back(__u32 device, const struct packet *packet)
{
	const struct inlet *out = inlet_of(device), *in;

	if (!packet || !out || (out->vlan ^ key_get(packet, FIELD_VLAN)) & VLAN_ID_MASK)
		return false;
	in = inlet_of(key_get(packet, FIELD_INTERFACE));
	return in && in->named == out->named;
}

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

	if ((has_ethernet(packet) && !is_own_mac_address(ctx, mac_address_at(ctx, 0))) ||
	    is_to_own_ipv6_address(packet))
		return false;
	device = forwarding_device(ctx, packet);
	return device && !leads_back(device, packet);
}
