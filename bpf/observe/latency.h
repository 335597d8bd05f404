/* Histograms of the time that sampled packets take. */
#pragma once

#include "base/packet.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_HISTOGRAMS);
	__type(key, __u32);
	__type(value, struct histogram);
} latencies SEC(".maps");

/* Too large for the stack. */
static const struct histogram no_samples;

__verified_alone int add_sample(__u32 key, __u64 time)
{
	struct histogram *histogram = bpf_map_lookup_elem(&latencies, &key);
	__u64 row = 0, rest = time < 16 ? 16 : time;

	if (!histogram) {
		bpf_map_update_elem(&latencies, &key, &no_samples, BPF_NOEXIST);
		histogram = bpf_map_lookup_elem(&latencies, &key);
		if (!histogram)
			return 0;
	}
	/* Halves it until it is from 16 to 31, where bits 2 and 3 tell the quarter. */
#pragma unroll
	for (int halvings = 8; halvings; halvings /= 2) {
		if (rest >> halvings >= 16) {
			rest >>= halvings;
			row += halvings;
		}
	}
	__sync_fetch_and_add(&histogram->buckets[row][rest > 31 ? 3 : bounded(rest >> 2, 3)], 1);
	__sync_fetch_and_add(&histogram->sum, time);
	if (time > histogram->max)
		histogram->max = time;
	return 0;
}

static __always_inline void add_samples(const struct packet *packet, __u32 counter, __u64 time)
{
	add_sample(FIRST_CLASS_HISTOGRAM + packet->class, time);
	if (counter != NO_COUNTER)
		add_sample(counter, time);
}
