/* Whom a received packet is for: this host, or one that the host would pass it on to. */
#pragma once

#include "bench.h"
#include "ethernet.h"

#define AF_INET 2
#define AF_INET6 10

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_MAC_ADDRESSES);
	__type(key, __u64);
	__type(value, __u8);
} mac_addresses SEC(".maps");

/* Whether a device of the host has this address. On a bench, that is the frame's addressee. */
__verified_alone int is_own_mac_address(context *ctx, __u64 address)
{
	__u64 addressee;

	if (!variant.on_bench)
		return bpf_map_lookup_elem(&mac_addresses, &address) != NULL;
	addressee = mac_address_at(ctx, 0);
	return !is_group_address(address) && (address == addressee || is_group_address(addressee));
}

/* Whether the host has a route for the packet, and forwards. The kernel's answer is never stale. */
__verified_alone int is_routed(context *ctx, const struct packet *packet)
{
	struct bench *control = bench();
	struct bpf_fib_lookup route = {};
	long result;

	if (!packet || control)
		return control && control->is_routed;
	route.ifindex = key_get(packet, FIELD_INTERFACE);
	route.family = packet->ipv6 ? AF_INET6 : AF_INET;
	route.l4_protocol = key_get(packet, FIELD_PROTOCOL);
	if (packet->ipv6) {
#pragma unroll
		for (int word = 0; word < 8; word++)
			route.addresses[word] = bpf_htonl(packet->key[WORD_ADDRESSES + word / 2] >>
							  (word % 2 ? 0 : 32));
	} else {
		route.addresses[0] = bpf_htonl(key_get(packet, FIELD_SRC4));
		route.addresses[4] = bpf_htonl(key_get(packet, FIELD_DST4));
	}
	result = bpf_fib_lookup(ctx, &route, sizeof(route), 0);
	return result == BPF_FIB_LKUP_RET_SUCCESS ||
	       (result >= BPF_FIB_LKUP_RET_UNSUPP_LWT && result <= BPF_FIB_LKUP_RET_FRAG_NEEDED);
}
