/* Timing and capture. They share one branch before a packet's work and one after it. */
#pragma once

#include "observe/capture.h"
#include "observe/latency.h"

/* In `timing_since`, above any time. */
#define BEING_CAPTURED (1ULL << 63)

/* What has begun is kept in the map: in a register it would make the verifier check everything
 * twice. */
static __always_inline void maybe_observe(context *ctx, struct counters *all)
{
	all->sampling_phase += SAMPLING_STRIDE;
	if (likely((__u32)all->sampling_phase >=
		   (switches.sampling_threshold | switches.capturing)))
		return;
	if (switches.capturing && begin_capture(ctx, all->sampling_phase))
		all->timing_since = BEING_CAPTURED;
	if (!IS_SENDING && (__u32)all->sampling_phase < switches.sampling_threshold)
		all->timing_since |= now() & ~BEING_CAPTURED;
}

static __always_inline void finish_observing(context *ctx, struct counters *all,
					     const struct packet *packet, enum result result,
					     bool matched, __u32 counter)
{
	__u64 since = all->timing_since;

	if (likely(!since))
		return;
	all->timing_since = 0;
	if (!IS_SENDING && since & ~BEING_CAPTURED)
		add_samples(packet, matched, counter, (now() - since) & ~BEING_CAPTURED);
	if (since & BEING_CAPTURED)
		finish_capture(ctx, packet, result, matched, counter);
}
