/* A rate's whole state is one time, at which the packets so far are paid for. All CPUs share it. */
#pragma once

#include "base/clock.h"

/* How long it will take until the packets so far are paid for. */
static __always_inline __u64 debt_of(__u64 paid_at, __u64 time)
{
	return paid_at && paid_at - time < MAX_DEBT ? paid_at - time : 0;
}

/* A packet over the limit writes nothing, so a flood does not send the line from CPU to CPU. */
static __always_inline bool charge(struct bucket *bucket, __u64 cost, __u64 depth, __u64 time)
{
	__u64 paid_at = *(volatile __u64 *)&bucket->paid_at, debt = debt_of(paid_at, time);

	if (debt && debt + cost > depth)
		return false;
	if (debt || __sync_val_compare_and_swap(&bucket->paid_at, paid_at, time + cost) != paid_at)
		__sync_fetch_and_add(&bucket->paid_at, cost);
	return true;
}
