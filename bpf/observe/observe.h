/* Timing, capture, samples and the log. They share one branch before a packet's work and one after.
 */
#pragma once

#include "classify/classify.h"
#include "observe/capture.h"
#include "observe/latency.h"
#include "observe/samples.h"

/* In `timing_since`, above any time. */
#define BEING_LOGGED (1ULL << 61)
#define BEING_OBSERVED (1ULL << 62)
#define BEING_CAPTURED (1ULL << 63)
#define TIME_BITS (BEING_LOGGED - 1)

/* What has begun is kept in the map: in a register it would make the verifier check everything
 * twice. */
static __always_inline void maybe_observe(context *ctx, struct counters *all)
{
	all->sampling_phase += SAMPLING_STRIDE;
	if (likely((__u32)all->sampling_phase >=
		   (switches.sampling_threshold | switches.watching | switches.sample_threshold)))
		return;
	all->timing_since = BEING_LOGGED;
	if ((__u32)all->sampling_phase >= (switches.sampling_threshold | switches.sample_threshold |
					   (switches.watching & WATCHING_CAPTURE)))
		return;
	all->timing_since = BEING_OBSERVED;
	if (switches.watching & WATCHING_CAPTURE && begin_capture(ctx, all->sampling_phase))
		all->timing_since |= BEING_CAPTURED;
	if (!IS_SENDING && (__u32)all->sampling_phase < switches.sampling_threshold)
		all->timing_since |= now() & TIME_BITS;
}

/* A rule that only passes has no say in what becomes of the packet later. */
static __always_inline bool is_logged(enum result result, __u32 counter, __u32 action)
{
	if (verdict_of(result) != VERDICT_DROP || result == drop(DROP_MIRROR))
		return false;
	return counter != NO_COUNTER && action != ACTION_PASS
		       ? action & ACTION_LOGS
		       : switches.watching & WATCHING_OTHER_DROPS;
}

__verified_alone int observe(context *ctx, const struct packet *packet, enum result result,
			     __u32 counter)
{
	struct counters *all = this_cpus_counters();
	__u64 since, threshold;

	if (!packet || !all)
		return 0;
	since = all->timing_since;
	if (!IS_SENDING && since & TIME_BITS)
		add_samples(packet, counter, (now() - since) & TIME_BITS);
	if (since & BEING_CAPTURED)
		finish_capture(ctx, packet, result, counter);
	threshold = switches.sample_threshold;
	if (!IS_SENDING && (__u32)all->sampling_phase < threshold)
		take_sample(ctx, packet, result, threshold);
	return 0;
}

/* Most drops of a logged flood are only counted, and for that nothing is called. */
static __always_inline void finish_observing(context *ctx, struct counters *all,
					     const struct packet *packet, enum result result,
					     const struct walk *walk)
{
	__u32 counter;

	if (likely(!all->timing_since))
		return;
	counter = opaque(walk->rank != NO_RANK ? walk->counter : NO_COUNTER);
	if (all->timing_since != BEING_LOGGED)
		observe(ctx, packet, result, counter);
	all->timing_since = 0;
	if (!is_logged(result, counter, walk->action))
		return;
	if (all->muted_drops == group_in_this_jiffy(result, counter))
		all->unlogged_drops += packets_on_wire(packet);
	else
		log_drop(all, packet, result, counter);
}
