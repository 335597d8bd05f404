/* The path of a received packet, the same at both hooks. */
#pragma once

#include "bench.h"
#include "counters.h"
#include "observe.h"
#include "parse.h"
#include "policy.h"
#include "returned.h"
#include "steer.h"
#include "wire.h"

/* What the packet's inlet says of it. */
struct arrival {
	__u32 interface;
	__u32 slot;
	/* As in the key. */
	__u32 vlan;
	/* The fast path may try it. */
	bool is_plain;
};

static __always_inline struct arrival arrival_by(const struct inlet *inlet, __u32 device)
{
	if (unlikely(!inlet))
		return (struct arrival){.interface = device, .is_plain = true};
	return (struct arrival){inlet->interface, inlet->slot, inlet->vlan,
				!(inlet->vlan | (inlet->flags & INLET_LACKS_ETHERNET))};
}

static __always_inline int decide(context *ctx, const struct arrival arrival, struct packet *packet,
				  struct walk *walk)
{
	const struct page *first = page_in_slot(SELECTOR_SLOT);

	if (unlikely(!arrival.is_plain || !is_as_on_wire(ctx) ||
		     !parse_plain(ctx, packet, arrival.interface))) {
		int status;

		*packet = (struct packet){};
		if (unlikely(unwrap_returned(ctx)))
			return RETURNED;
		status = parse_any(ctx, packet, arrival.interface);
		if (status == PROCEED) {
			describe_wire(ctx, packet);
			if (!key_get(packet, FIELD_VLAN))
				key_set(packet, FIELD_VLAN, arrival.vlan);
			status = first ? decide_early(header_of(first), packet) : NOT_PLAIN;
		}
		if (status != NOT_PLAIN)
			return excuse(first, status);
	}
	return likely(first) ? track_and_enforce(ctx, first, packet, walk) : DROP_INTERNAL_ERROR;
}

/* Decides on a packet and counts it. Returns PROCEED, how it is held, or a drop reason. */
static __always_inline __u32 receive(context *ctx, const struct arrival arrival)
{
	struct counters *all = this_cpus_counters();
	struct walk walk = {.rank = NO_RANK};
	struct packet packet;
	__u32 status;
	bool matched;

	if (unlikely(!all))
		return DROP_INTERNAL_ERROR;
	maybe_observe(ctx, all, arrival.interface);
	status = decide(ctx, arrival, &packet, &walk);
	if (unlikely(status > PROCEED)) {
		if (status == RETURNED) {
			all->timing_since = 0;
			return PROCEED;
		}
		status = steer(ctx, &packet, true);
	} else if (unlikely(switches.inspecting) && status == PROCEED) {
		status = steer(ctx, &packet, false);
	}

	matched = walk.rank != NO_RANK;
	if (matched)
		count_rule(walk.counter, &packet);
	count_packet(all, arrival.slot, &packet, status, matched);
	finish_observing(ctx, all, &packet, status, matched, walk.counter);
	report_to_bench(&packet, status, walk.rank);
	return status;
}
