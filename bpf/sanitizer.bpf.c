/* The XDP entry point. One program serves every policy: the rules are data. */

#include "bench.h"
#include "counters.h"
#include "observe.h"
#include "parse.h"
#include "policy.h"
#include "returned.h"
#include "sent.h"
#include "steer.h"
#include "track_sent.h"

static __always_inline int decide(struct xdp_md *ctx, struct packet *packet, struct walk *walk)
{
	const struct page *first = page_in_slot(SELECTOR_SLOT);
	__u32 interface = receiving_interface(ctx);

	if (unlikely(!parse_plain(ctx, packet, interface))) {
		int status;

		*packet = (struct packet){};
		if (unlikely(unwrap_returned(ctx)))
			return RETURNED;
		status = parse_any(ctx, packet, interface);
		if (status == PROCEED)
			status = first ? decide_early(header_of(first), packet) : NOT_PLAIN;
		if (status != NOT_PLAIN)
			return excuse(first, status);
	}
	return likely(first) ? track_and_enforce(ctx, first, packet, walk) : DROP_INTERNAL_ERROR;
}

SEC("xdp.frags")
int sanitizer(struct xdp_md *ctx)
{
	struct counters *all = this_cpus_counters();
	struct walk walk = {.rank = NO_RANK};
	struct packet packet;
	__u32 status;
	bool matched;

	if (unlikely(!all))
		return XDP_DROP;
	maybe_observe(ctx, all);
	status = decide(ctx, &packet, &walk);
	if (unlikely(status > PROCEED)) {
		if (status == RETURNED) {
			all->timing_since = 0;
			return XDP_PASS;
		}
		status = steer(ctx, &packet, true);
	} else if (unlikely(switches.inspecting) && status == PROCEED) {
		status = steer(ctx, &packet, false);
	}

	matched = walk.rank != NO_RANK;
	if (matched)
		count_rule(walk.counter, &packet);
	count_packet(all, &packet, status, matched);
	finish_observing(ctx, all, &packet, status, matched, walk.counter);
	report_to_bench(&packet, status, walk.rank);
	if (status == PROCEED)
		return XDP_PASS;
	if (unlikely(status == DROP_SYN_COOKIE))
		return XDP_TX;
	return unlikely(status == HELD_IN_SOCKET) ? XDP_REDIRECT : XDP_DROP;
}

/* Stands in for the tc hooks on a bench, where a tc test run would refuse long frames. */
SEC("xdp.frags")
int sent_on_bench(struct xdp_md *ctx)
{
	track_sent(ctx);
	watch_sent(ctx, receiving_interface(ctx));
	return XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
