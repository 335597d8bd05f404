/* The time. In a test run it is what the runner says. */
#pragma once

#include "base/test_run.h"

static __always_inline __u64 now(void)
{
	struct test_run *control = test_run();

	return control ? control->time : bpf_ktime_get_ns();
}

/* The time to a few milliseconds, from a clock that costs a tenth as much. */
static __always_inline __u64 coarse_now(void)
{
	struct test_run *control = test_run();

	return control ? control->time : bpf_ktime_get_coarse_ns();
}

static __always_inline __u32 now_in_ticks(void)
{
	return coarse_now() >> TICK_SHIFT;
}
