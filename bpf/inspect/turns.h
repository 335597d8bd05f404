/*
 * Has the segments of one side scanned one at a time. A socket sends from several CPUs, and two
 * scans at once would tell user space of unseen bytes that are in no history.
 */
#pragma once

#include "inspect/scratch.h"

/* Tens of milliseconds. A scan takes microseconds, unless its virtual CPU is paused. */
#define MAX_TRIES_FOR_TURN (1 << 22)

static __always_inline __u32 bit_of_side(const struct scratch *scratch)
{
	return BIT(bounded(scratch->search.side, 1));
}

__verified_alone int try_for_turn(void)
{
	struct scratch *scratch = this_cpus_scratch();
	struct flow_place place;

	if (!scratch || !flow_at(scratch->metadata.flow, &place))
		return true;
	return !(*(volatile __u32 *)&place.flow->busy_sides & bit_of_side(scratch)) &&
	       !(__sync_fetch_and_or(&place.flow->busy_sides, bit_of_side(scratch)) &
		 bit_of_side(scratch));
}

static long try_again_for_turn(__u32 index, void *unused)
{
	return bounded(try_for_turn(), 1);
}

static __always_inline void await_turn(void)
{
	if (unlikely(!try_for_turn()))
		bpf_loop(MAX_TRIES_FOR_TURN, try_again_for_turn, NULL, 0);
}

static __always_inline void end_turn(const struct scratch *scratch, struct flow *flow)
{
	__sync_fetch_and_and(&flow->busy_sides, ~bit_of_side(scratch));
}
