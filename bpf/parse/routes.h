/* Whom a received packet is for, and where the host's routes lead. */
#pragma once

#include "base/test_run.h"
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

/* Whether a received frame is addressed to one of the host's devices, and not to a bridge's port.
 */
static __always_inline bool is_framed_for_host(context *ctx, const struct packet *packet)
{
	return !has_ethernet(packet) || is_own_mac_address(ctx, mac_address_at(ctx, 0));
}

/* In place of a device: the kernel gives no route, since the host does not forward. */
#define NOT_FORWARDING (~0U)

/*
 * The device by which the host would send the packet on, or with `back` an answer to it; 0 if there
 * is none. `from` is the device that it is taken to have come by. The answer is never stale.
 */
__verified_alone __u32 ask_route(context *ctx, const struct packet *packet, __u32 from, bool back)
{
	struct bpf_fib_lookup route = {.ifindex = from};
	const __u64 *addresses;
	long result;

	if (!packet)
		return 0;
	addresses = &packet->key[WORD_ADDRESSES];
	route.family = packet->ipv6 ? AF_INET6 : AF_INET;
	route.l4_protocol = key_get(packet, FIELD_PROTOCOL);
	if (!packet->ipv6) {
		route.addresses[0] = bpf_htonl(addresses[0] >> (back ? 0 : 32));
		route.addresses[4] = bpf_htonl(addresses[0] >> (back ? 32 : 0));
	} else if (back) {
		put_ipv6_address(&addresses[2], route.addresses);
		put_ipv6_address(&addresses[0], &route.addresses[4]);
	} else {
		put_ipv6_addresses(packet, route.addresses);
	}
	result = bpf_fib_lookup(ctx, &route, sizeof(route), 0);
	if (result == BPF_FIB_LKUP_RET_SUCCESS ||
	    (result >= BPF_FIB_LKUP_RET_UNSUPP_LWT && result <= BPF_FIB_LKUP_RET_FRAG_NEEDED))
		return route.ifindex;
	return result == BPF_FIB_LKUP_RET_FWD_DISABLED ? NOT_FORWARDING : 0;
}

/* The device that the host would forward the packet by, or 0. */
static __always_inline __u32 forwarding_device(context *ctx, const struct packet *packet)
{
	struct test_run *control = test_run();
	__u32 device;

	if (control)
		return control->is_routed ? ~0U : 0;
	device = ask_route(ctx, packet, key_get(packet, FIELD_INTERFACE), false);
	/* IPv6 is forwarded from a device whose own switch is off, as long as that of all is on. */
	if (device == NOT_FORWARDING && packet->ipv6)
		device = ask_route(ctx, packet, LOOPBACK_DEVICE, false);
	return device == NOT_FORWARDING ? 0 : device;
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
