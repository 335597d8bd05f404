/* The tracker's tc entry points. They share the XDP program's maps. */

#define AT_TC

#include "conntrack/sent.h"
#include "marks.h"

/* On the way out of an interface, where it outlives the daemon as the filter does. */
SEC("tc")
int sanitizer_track(struct __sk_buff *skb)
{
	if (!is_own_answer(skb))
		track_sent(skb);
	return TC_ACT_UNSPEC;
}

/* Never attached. The daemon runs it on each connection that only it can learn of. */
SEC("tc")
int sanitizer_adopt(struct __sk_buff *skb)
{
	struct tracker *tracker = this_cpus_tracker();
	struct adoption adoption = {};
	struct flow_place place;

	if (!tracker || bpf_skb_load_bytes(skb, 0, &adoption, sizeof(adoption)))
		return TC_ACT_SHOT;
	__builtin_memcpy(tracker->subject.key, adoption.key, sizeof(adoption.key));
	tracker->subject.ipv6 = adoption.ipv6;
	if (look_up(tracker, &tracker->subject))
		return TC_ACT_UNSPEC;
	if (tracker->flow == NO_FLOW)
		tracker->flow = add_flow(&tracker->search);
	if (!is_still_there(&tracker->search, tracker->flow, &place))
		return TC_ACT_SHOT;

	/* It may never come by a filtered interface, so it is not safe from eviction until it does.
	 */
	begin(&place.flow->connection, tracker->search.tick, tracker->search.side,
	      CONNECTION_PICKED_UP);
	place.flow->connection.phase = PHASE_ANSWERED;
	place.flow->connection.expires =
		tracker->search.tick + at_most(adoption.lifetime, ESTABLISHED_TICKS);
	refresh_flow(&place, &tracker->search, 0);
	return TC_ACT_UNSPEC;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
