/*
 * Which interfaces crowd the flow table. A flow's *origin* is the interface on whose side it was
 * begun, by the low half of its index. Unlike an address, that cannot be forged.
 */
#pragma once

#include "base/test_run.h"

#define ORIGINS 0x10000
#define MAX_RESTRAINT 0xffff
/* All CPUs write the same counts, so a large table's evictions are only sampled. */
#define SAMPLES_TO_A_TABLE 4096

struct evicted {
	__u16 count;
	/* The halvings of all counts that this one has had. */
	__u16 halvings;
};

/* The flows that each origin's newcomers have evicted lately. A race only loses a sample. */
struct evictions {
	__u16 most;
	__u16 halvings;
	struct evicted by_origin[ORIGINS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct evictions);
} evictions SEC(".maps");

static __always_inline struct evictions *all_evictions(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&evictions, &zero);
}

static __always_inline __u32 evicted_by(const struct evictions *all, __u64 origin)
{
	struct evicted own = all->by_origin[bounded(origin, ORIGINS - 1)];

	return own.count >> at_most((__u16)(all->halvings - own.halvings), 16);
}

/* 0 for an origin that evicts about as much as any, and the higher the less it does. */
static __always_inline __u64 restraint_of(__u64 origin)
{
	const struct evictions *all = all_evictions();

	return all ? all->most / (2 * evicted_by(all, origin) + 1) : 0;
}

/* All counts are halved when one reaches the table's size, since those flows are gone by then. */
__verified_alone int count_eviction(__u32 origin)
{
	__u32 places = switches.flow_buckets * FLOW_WAYS, step = 1 + places / SAMPLES_TO_A_TABLE;
	struct evictions *all = all_evictions();
	__u16 count;

	if (!all || bpf_get_prandom_u32() % step)
		return 0;
	count = evicted_by(all, origin) + 1;
	all->by_origin[bounded(origin, ORIGINS - 1)] = (struct evicted){count, all->halvings};
	if (all->most < count)
		all->most = count;
	if (unlikely(count >= places / step)) {
		all->most = count / 2;
		all->halvings++;
	}
	return 0;
}
