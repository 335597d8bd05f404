/* The path of a received packet, the same at both hooks. */
#pragma once

#include "base/counters.h"
#include "base/test_run.h"
#include "inspect/returned.h"
#include "inspect/steer.h"
#include "observe/observe.h"
#include "parse/parse.h"
#include "parse/wire.h"
#include "policy.h"

/* What the packet's inlet says of it. */
struct arrival {
	__u32 interface;
	/* As in the key. */
	__u32 vlan;
	/* The fast path may try it. */
	bool is_plain;
};

/* Sets the slot that the packet counts under, too. Returns false if it is left to a hook above. */
static __always_inline bool arrive(context *ctx, const struct inlet *inlet, struct arrival *arrival,
				   __u32 *slot)
{
	__u64 device;

#ifndef AT_TC
	/* A variant has no shortcuts, so this path need not ask whether it is one. */
	device = opaque(device_of(ctx));
	if (likely(device < SHORTCUTS)) {
		*slot = switches.shortcuts[device];
		*arrival = (struct arrival){.interface = device, .is_plain = true};
		if (likely(*slot != NO_SHORTCUT))
			return true;
	}
	inlet = inlet_for(ctx, receiving_device(ctx));
#endif
	device = receiving_device(ctx);
	*slot = 0;
	*arrival = (struct arrival){.interface = device, .is_plain = !variant.empty_first_buffer};
	if (unlikely(!inlet))
		return true;
	*slot = inlet->slot;
	arrival->interface = inlet->interface;
	arrival->vlan = inlet->vlan;
	arrival->is_plain &= !(inlet->vlan | (inlet->flags & INLET_LACKS_ETHERNET));
	return !inlet->left_to || !device_exists(ctx, inlet->left_to);
}

static __always_inline int decide(context *ctx, const struct inlet *inlet, struct packet *packet,
				  struct walk *walk, __u32 *slot)
{
	const struct page *first = page_in_slot(SELECTOR_SLOT);
	struct arrival arrival;

	if (unlikely(!arrive(ctx, inlet, &arrival, slot))) {
		unwrap_returned(ctx);
		return PASS_UNCOUNTED;
	}
	if (unlikely(!arrival.is_plain || !is_as_on_wire(ctx) ||
		     !parse_plain(ctx, packet, arrival.interface))) {
		int status;

		*packet = (struct packet){};
		if (unlikely(unwrap_returned(ctx)))
			return PASS_UNCOUNTED;
		status = parse_any(ctx, packet, arrival.interface);
		if (status == PROCEED) {
			describe_wire(ctx, packet);
			if (arrival.vlan)
				key_replace(packet, FIELD_VLAN, arrival.vlan);
			status = first ? decide_early(ctx, header_of(first), packet) : NOT_PLAIN;
		}
		if (status != NOT_PLAIN)
			return excuse(first, status);
	}
	return likely(first) ? track_and_enforce(ctx, first, packet, walk) : DROP_INTERNAL_ERROR;
}

/*
 * Decides on a packet and counts it. Returns PROCEED, how it is held, or a drop reason. `inlet` is
 * for tc, which has looked it up already.
 */
static __always_inline __u32 receive(context *ctx, const struct inlet *inlet)
{
	struct counters *all = this_cpus_counters();
	struct walk walk = {.rank = NO_RANK};
	struct packet packet;
	__u32 status, slot;
	bool matched;

	if (unlikely(!all))
		return DROP_INTERNAL_ERROR;
	maybe_observe(ctx, all);
	status = decide(ctx, inlet, &packet, &walk, &slot);
	if (unlikely(status > PROCEED)) {
		if (status == PASS_UNCOUNTED) {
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
	count_packet(all, slot, &packet, status, matched);
	finish_observing(ctx, all, &packet, status, matched, walk.counter);
	report_to_test_run(&packet, status, walk.rank);
	return status;
}
