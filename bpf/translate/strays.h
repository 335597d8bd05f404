/*
 * A forwarded connection from before the proxy's rule is in no table, and its segments look like
 * those of a flood. But a client repeats a segment that gets no answer, after a pause. Such a
 * repeat is let through, and the server's answer has the connection picked up.
 */
#pragma once

#include "base/rate.h"
#include "conntrack/tracker.h"
#include "normalize/segment.h"

#define STRAYS 4096
/* Times here are in nanoseconds shifted down by this, or about milliseconds. */
#define STRAY_TIME_SHIFT 20
/* Less than any stack waits before it sends data again, and before its next keep-alive probe. */
#define RETRANSMISSION_PAUSE 150
#define PROBE_PAUSE 4500

struct strays {
	struct bucket rate;
	/* By a hash of the connection and the sequence number. */
	struct {
		__u32 hash;
		__u32 time;
	} latest[STRAYS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct strays);
} strays SEC(".maps");

/* For a segment that has been judged. A forger gets as many through as `reject` would answer. */
__verified_alone bool is_patient_stray(void)
{
	const __u64 cost = (__u64)ANSWER_NANOSECONDS << TIME_SHIFT;
	struct strays *all = bpf_map_lookup_elem(&strays, &(__u32){0});
	const struct tracker *tracker = this_cpus_tracker();
	__u32 hash, time, pause;
	__u64 index;

	if (!all || !tracker || variant.is_test_run || !tracker->message.is_stranger ||
	    tracker->message.control & TCP_SYN || connection_found(tracker))
		return false;
	hash = mix(tracker->search.tag, (__u64)tracker->message.sequence << 32, switches.seeds[0]);
	index = bounded(hash, STRAYS - 1);
	time = coarse_now() >> STRAY_TIME_SHIFT;
	pause = all->latest[index].hash == hash ? time - all->latest[index].time : 0;
	all->latest[index].hash = hash;
	all->latest[index].time = time;
	return pause >= (tracker->message.length ? RETRANSMISSION_PAUSE : PROBE_PAUSE) &&
	       charge(&all->rate, cost, ANSWER_BURST * cost, now() << TIME_SHIFT);
}
