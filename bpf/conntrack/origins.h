/*
 * Which interfaces crowd the flow table. A flow's *origin* is the interface on whose side it was
 * begun, by the low byte of its index. Unlike an address, that cannot be forged.
 */
#pragma once

#include "base/test_run.h"

#define ORIGINS 256
#define MAX_RESTRAINT 0xffff

/* The flows that each origin's newcomers have evicted lately, as one CPU has seen. */
struct evictions {
	__u32 most;
	__u32 by_origin[ORIGINS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct evictions);
} evictions SEC(".maps");

static __always_inline struct evictions *this_cpus_evictions(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&evictions, &zero);
}

/* The device that a sent packet has come in by, or 0 if it is the host's own. */
static __always_inline __u32 forwarded_from(context *ctx)
{
#ifdef AT_TC
	return ctx->ingress_ifindex;
#else
	struct test_run *control = test_run();

	return control ? control->forwarded_from : 0;
#endif
}

/* 0 for an origin that evicts about as much as any, and the higher the less it does. */
static __always_inline __u64 restraint_of(__u64 origin)
{
	const struct evictions *all = this_cpus_evictions();

	if (!all)
		return 0;
	return at_most(all->most / (2ULL * all->by_origin[bounded(origin, ORIGINS - 1)] + 1),
		       MAX_RESTRAINT);
}

/* All counts are halved when one reaches the table's size, since those flows are gone by then. */
__verified_alone int count_eviction(__u32 origin)
{
	struct evictions *all = this_cpus_evictions();
	__u32 count;

	if (!all)
		return 0;
	count = ++all->by_origin[bounded(origin, ORIGINS - 1)];
	if (all->most < count)
		all->most = count;
	if (likely(count < switches.flow_buckets * FLOW_WAYS))
		return 0;
	all->most /= 2;
	for_each_turn (other, ORIGINS)
		all->by_origin[bounded(other, ORIGINS - 1)] /= 2;
	return 0;
}
