/* `drop_spoofed`: whether the host's best route to a packet's source leads out the way it came. */
#pragma once

#include "parse/essentials.h"
#include "parse/routes.h"

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	/* The copy that is replaced, and the next. */
	__uint(max_entries, 4 * MAX_ROUTES);
	__type(key, struct route_key);
	__type(value, struct route_devices);
} routes SEC(".maps");

/*
 * Whether the daemon's copy has a route to the source that leads back. `known` is the device of the
 * kernel's own route. If it has told one, the copy only adds that route's other paths.
 */
__verified_alone int has_copied_route(const struct packet *packet, __u32 known)
{
	const struct route_devices *route;
	struct route_key key = {};
	__u64 found = 0;

	if (!packet)
		return false;
	key.ipv6 = packet->ipv6;
	key.bits = ROUTE_FAMILY_BITS + (packet->ipv6 ? 128 : 32);
	put_ipv6_address(&packet->key[WORD_ADDRESSES], key.address);
	route = bpf_map_lookup_elem(&routes, &key);
	if (!route)
		return false;
	for_each_turn (turn, MAX_ROUTE_DEVICES) {
		__u32 device = route->devices[turn];

		if (!device || (known != NOT_FORWARDING && turn >= route->multipath))
			break;
		found |= (device == known) | 2 * !!leads_back(device, packet);
	}
	return found & 2 && (found & 1 || known == NOT_FORWARDING);
}

/* No route says anything of a source without an address, or of what a bridge passes on. */
__verified_alone int has_reverse_path_check(context *ctx, const struct packet *packet)
{
	const struct inlet *inlet;
	const __u64 *source;

	if (!packet)
		return false;
	source = &packet->key[WORD_ADDRESSES];
	if (packet->ipv6 ? is_link_local(source[0]) || !(source[0] | source[1])
			 : !key_get(packet, FIELD_SRC4))
		return false;
	inlet = inlet_of(key_get(packet, FIELD_INTERFACE));
	return !inlet || !(inlet->flags & INLET_IS_BRIDGED) || is_framed_for_host(ctx, packet);
}

static __always_inline bool is_spoofed(context *ctx, const struct packet *packet)
{
	struct test_run *control = test_run();
	__u32 device;

	if (!has_reverse_path_check(ctx, packet))
		return false;
	if (control)
		return control->is_spoofed;
	device = ask_route(ctx, packet, LOOPBACK_DEVICE, true);
	return !leads_back(device, packet) && !has_copied_route(packet, device);
}
