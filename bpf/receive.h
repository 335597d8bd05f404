/* The path of a received packet, the same at both hooks. */
#pragma once

#include "base/counters.h"
#include "base/test_run.h"
#include "inspect/malformed.h"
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

static __always_inline enum result decide(context *ctx, const struct inlet *inlet,
					  struct packet *packet, struct walk *walk, __u32 *slot)
{
	const struct page *first = page_in_slot(SELECTOR_SLOT);
	struct arrival arrival;

	if (unlikely(!arrive(ctx, inlet, &arrival, slot))) {
		unwrap_returned(ctx);
		return RESULT_PASS_UNCOUNTED;
	}
	if (unlikely(!arrival.is_plain || !is_as_on_wire(ctx) ||
		     !parse_plain(ctx, packet, arrival.interface))) {
		enum result result;

		*packet = (struct packet){};
		if (unlikely(unwrap_returned(ctx)))
			return RESULT_PASS_UNCOUNTED;
		result = parse_any(ctx, packet, arrival.interface);
		if (result == RESULT_PASS) {
			describe_wire(ctx, packet);
			if (arrival.vlan)
				key_replace(packet, FIELD_VLAN, arrival.vlan);
			result = first ? decide_early(ctx, header_of(first), packet)
				       : RESULT_UNDECIDED;
		}
		if (result != RESULT_UNDECIDED)
			return excuse(first, result);
	}
	return likely(first) ? track_and_enforce(ctx, first, packet, walk)
			     : drop(DROP_INTERNAL_ERROR);
}

/* Decides on a packet and counts it. `inlet` is for tc, which has looked it up already. */
static __always_inline enum result receive(context *ctx, const struct inlet *inlet)
{
	struct counters *all = this_cpus_counters();
	struct walk walk = {.rank = NO_RANK};
	struct packet packet;
	enum result result;
	__u32 slot;
	bool matched;

	if (unlikely(!all))
		return drop(DROP_INTERNAL_ERROR);
	maybe_observe(ctx, all);
	result = decide(ctx, inlet, &packet, &walk, &slot);
	if (unlikely(!is_pass_or_drop(result))) {
		if (result == RESULT_PASS_UNCOUNTED) {
			all->timing_since = 0;
			return RESULT_PASS;
		}
		if (result == RESULT_HOLD)
			result = steer(ctx, &packet, true);
	} else if (unlikely(switches.inspecting)) {
		if (result == RESULT_PASS)
			result = steer(ctx, &packet, false);
		else if (unlikely(is_malformed(result)))
			copy_malformed(ctx, &packet);
	}

	matched = walk.rank != NO_RANK;
	if (matched)
		count_rule(walk.counter, &packet);
	count_packet(all, slot, &packet, result, matched);
	finish_observing(ctx, all, &packet, result, matched, walk.counter);
	report_to_test_run(&packet, result, walk.rank);
	return result;
}
