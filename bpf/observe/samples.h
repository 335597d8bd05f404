/* Describes sampled packets and logged drops to user space. That polls, and so needs no waking. */
#pragma once

#include "base/counters.h"
#include "base/hash.h"
#include "base/rate.h"
#include "parse/payload.h"

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, SAMPLE_RING_BYTES);
} samples SEC(".maps");

struct log_rates {
	struct bucket all;
	struct bucket groups[LOG_GROUPS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct log_rates);
} log_rates SEC(".maps");

static __always_inline void describe(struct sample *sample, const struct packet *packet,
				     enum result result)
{
	__builtin_memcpy(sample->key, packet->key, sizeof(sample->key));
	sample->threshold = sample->time = sample->rule = sample->left_out = 0;
	sample->bytes = bytes_on_wire(packet);
	sample->packets = packets_on_wire(packet);
	sample->payload_bytes = 0;
	sample->verdict = verdict_of(result);
	sample->drop_reason = reason_of(result);
	sample->ip_version = packet->class == CLASS_NON_IP ? 0 : 4 + 2 * packet->ipv6;
	sample->direction = IS_SENDING;
	sample->suspicion = packet->suspicion;
}

/*
 * User space sets the threshold by the load. This lowers it while the ring fills: as a flood
 * begins, and down to nothing when the daemon is away.
 */
__verified_alone int take_sample(context *ctx, const struct packet *packet, enum result result,
				 __u64 threshold)
{
	struct extent payload = {};
	struct sample *sample;
	__u64 last;

	if (!packet)
		return 0;
	/* An answer has taken its packet's place in the frame. */
	if (packet->suspicion & SUSPICION_SUSPECT && !is_transmit(result))
		payload = payload_of(ctx, packet,
				     result == RESULT_HELD_IN_SOCKET ? sizeof(struct metadata) : 0);
	last = opaque((__u64)at_most(payload.length, SAMPLED_PAYLOAD_BYTES) - 1);
	if (last < SAMPLED_PAYLOAD_BYTES) {
		sample = bpf_ringbuf_reserve(&samples, sizeof(*sample) + SAMPLED_PAYLOAD_BYTES, 0);
		if (sample && frame_load_bytes(ctx, payload.start, sample + 1, last + 1))
			last = -1;
	} else {
		sample = bpf_ringbuf_reserve(&samples, sizeof(*sample), 0);
	}
	if (sample) {
		describe(sample, packet, result);
		sample->threshold = threshold;
		sample->payload_bytes = last + 1;
		bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
		if (likely(bpf_ringbuf_query(&samples, BPF_RB_AVAIL_DATA) <=
			   switches.sample_ring_mark))
			return 0;
	}
	switches.sample_ring_mark += SAMPLE_RING_STEP;
	switches.sample_threshold = threshold / 2;
	return 0;
}

/* A flood uses up its own rule's share of the rate, and leaves the rest to others. */
static __always_inline __u64 log_group(enum result result, __u32 counter)
{
	return bounded(counter + result * 37, LOG_GROUPS - 1);
}

/* Jiffies take no call to read, as a clock does. */
static __always_inline __u64 group_in_this_jiffy(enum result result, __u32 counter)
{
	return bpf_jiffies64() * LOG_GROUPS + log_group(result, counter);
}

__verified_alone int log_drop(struct counters *all, const struct packet *packet, enum result result,
			      __u32 counter)
{
	const __u64 cost = (__u64)LOG_NANOSECONDS << TIME_SHIFT, depth = LOG_BURST * cost;
	struct log_rates *rates = bpf_map_lookup_elem(&log_rates, &(__u32){0});
	__u64 time = coarse_now() << TIME_SHIFT;
	struct sample *sample;

	if (!all || !packet || !rates)
		return 0;
	if (!charge(&rates->groups[log_group(result, counter)], LOG_SHARE * cost, depth, time) ||
	    !charge(&rates->all, cost, depth, time) ||
	    !(sample = bpf_ringbuf_reserve(&samples, sizeof(*sample), 0))) {
		all->unlogged_drops += packets_on_wire(packet);
		all->muted_drops = test_run() ? 0 : group_in_this_jiffy(result, counter);
		return 0;
	}
	describe(sample, packet, result);
	sample->time = now();
	sample->rule = identity_of(counter);
	sample->left_out = at_most(all->unlogged_drops - all->unlogged_drops_told, ~0U);
	all->unlogged_drops_told += sample->left_out;
	bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
	return 0;
}
