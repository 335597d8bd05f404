/* Keeps a bypassed flow's counts for its record, once another flow has its place. */
#pragma once

#include "base/base.h"

/* By the flow's first serial, above its number. Made only if flows have records. */
struct final_counts_map {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u64));
	__uint(value_size, sizeof(struct final_counts));
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct final_counts_map);
} final_counts SEC(".maps");

static __always_inline void save_final_counts(const struct flow *flow, __u32 number)
{
	__u64 key = 0;
	void *map;

	if (!(flow->sides[0].progress.packets | flow->sides[1].progress.packets))
		return;
	map = bpf_map_lookup_elem(&final_counts, &key);
	/* Unless packets have passed unseen, the last that was punted has told the counts. */
	if (!map || !flow->ledger.unseen_at)
		return;
	key = (__u64)flow->first_serial << 32 | number;
	bpf_map_update_elem(map, &key, flow->sides, BPF_ANY);
}
