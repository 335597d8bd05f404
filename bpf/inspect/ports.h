/* What happens on each interface. */
#pragma once

#include "base/base.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_PORTS);
	__type(key, __u32);
	__type(value, struct port);
} ports SEC(".maps");

static __always_inline const struct port *port_of(__u32 interface)
{
	return bpf_map_lookup_elem(&ports, &interface);
}
