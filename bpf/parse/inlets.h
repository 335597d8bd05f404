/* The ways by which packets come in: which interface a device's packets belong to. */
#pragma once

#include "parse/ethernet.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_INLETS);
	__type(key, struct inlet_key);
	__type(value, struct inlet);
} inlets SEC(".maps");

static __called bool device_exists(context *ctx, __u32 device)
{
	__u32 mtu = 0;

	return device && bpf_check_mtu(ctx, device, &mtu, 0, 0) >= 0;
}

/* What holds for a device as a whole. */
static __called const struct inlet *inlet_of(__u32 device)
{
	struct inlet_key key = {.device = device};

	return bpf_map_lookup_elem(&inlets, &key);
}

/* What holds for this frame, whose tag or address on the host's side may be a device's above. */
static __called const struct inlet *inlet_for(context *ctx, __u32 device)
{
	struct inlet_key key = {.device = device};
	const struct inlet *own = bpf_map_lookup_elem(&inlets, &key), *diverted;
	struct vlan_tag tag = {};

	if (likely(!own || !(own->flags & INLET_DIVERTS)) ||
	    frame_load_bytes(ctx, IS_SENDING * MAC_ADDRESS_BYTES, key.address, sizeof(key.address)))
		return own;
	if (!take_lifted_tag(ctx, &tag))
		frame_load_bytes(ctx, ETHERTYPE_OFFSET, &tag, sizeof(tag));
	if (is_vlan(tag.protocol)) {
		key.vlan_protocol = bpf_ntohs(tag.protocol);
		key.vlan = bpf_ntohs(tag.control) & VLAN_ID_MASK;
	}
	diverted = bpf_map_lookup_elem(&inlets, &key);
	if (diverted)
		return diverted;
	__builtin_memset(key.address, 0, sizeof(key.address));
	diverted = bpf_map_lookup_elem(&inlets, &key);
	return diverted ? diverted : own;
}
