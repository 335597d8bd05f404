/* The time. On a bench it is what the bench says. */
#pragma once

#include "bench.h"

static __always_inline __u64 now(void)
{
	struct bench *control = bench();

	return control ? control->time : bpf_ktime_get_ns();
}

/* The time in ticks, from a clock that costs a tenth as much. */
static __always_inline __u32 now_in_ticks(void)
{
	struct bench *control = bench();

	return (control ? control->time : bpf_ktime_get_coarse_ns()) >> TICK_SHIFT;
}
