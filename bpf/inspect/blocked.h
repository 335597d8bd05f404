/*
 * The flows that a signature has dropped. The map is pinned, and its layout is not the flow
 * table's, so they stay dropped while the daemon is away, and through an upgrade.
 *
 * User space never bypasses such a flow, so only packets on their way there are looked up.
 */
#pragma once

#include "base/clock.h"
#include "inspect/scratch.h"
#include "parse/tcp.h"

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, MAX_BLOCKED_FLOWS);
	__type(key, struct flow_key);
	__type(value, struct blocked_flow);
} blocked_flows SEC(".maps");

/*
 * Whether a packet of interest belongs to a blocked flow. A SYN or a RST may be part of a new
 * connection between the same ports, so it only gets METADATA_BLOCKED, and user space judges it.
 */
__verified_alone bool is_blocked(const struct packet *packet)
{
	struct scratch *scratch = this_cpus_scratch();
	struct blocked_flow *blocked;
	__u32 tick;

	if (!packet || !scratch || !(key_get(packet, FIELD_HEADERS) & (HAS_TCP | HAS_UDP)))
		return false;
	blocked = bpf_map_lookup_elem(&blocked_flows, &scratch->search.key);
	tick = scratch->search.tick;
	if (likely(!blocked) || blocked->expires <= tick)
		return false;
	if (packet->class == CLASS_TCP && key_get(packet, FIELD_TCP_FLAGS) & (TCP_SYN | TCP_RST)) {
		scratch->metadata.flags |= METADATA_BLOCKED;
		return false;
	}
	blocked->expires = tick + blocked->lifetime;
	return true;
}
