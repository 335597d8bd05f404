/* The path of a received packet, the same at both hooks. */
#pragma once

#include "base/counters.h"
#include "base/test_run.h"
#include "conntrack/essentials.h"
#include "conntrack/received.h"
#include "inspect/join.h"
#include "inspect/malformed.h"
#include "inspect/returned.h"
#include "inspect/steer.h"
#include "observe/observe.h"
#include "parse/parse.h"
#include "parse/wire.h"
#include "policy.h"
#include "translate/modulate.h"
#include "translate/received.h"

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
	inlet = inlet_for(ctx, hooked_device(ctx));
#endif
	device = hooked_device(ctx);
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

/* Decides on the IP packets that never reach the rules, and on all other frames. */
static __always_inline enum result decide_early(context *ctx, const struct page *first,
						struct packet *packet, struct walk *walk)
{
	const struct header *header = header_of(first);

	if (packet->essential && header->stages & STAGE_ESSENTIALS &&
	    admit_essential(ctx, packet, header->stages))
		return RESULT_PASS;
	if (packet->class == CLASS_NON_IP)
		return enforce_on_non_ip(ctx, first, packet, walk);
	if (key_get(packet, FIELD_FRAGMENT) && header->stages & STAGE_REASSEMBLY)
		packet->may_join = can_join(ctx, packet);
	if (hides_header(first, packet) &&
	    !(packet->may_join && wants(&header->scrub, OPERATOR_REASSEMBLE)))
		return excuse(first, drop(DROP_TINY_FRAGMENT));
	return RESULT_UNDECIDED;
}

/* As `enforce`, with the tracker on both sides of it if the policy has a use for that. */
static __always_inline enum result track_and_enforce(context *ctx, const struct page *first,
						     struct packet *packet, struct walk *walk)
{
	/* Read each time, or the verifier would check all between for each of its values. */
	const volatile __u32 *stages = &header_of(first)->stages;
	enum result result;

	if (unlikely(*stages & (STAGE_FRAGMENTS | STAGE_MACS | STAGE_BANS))) {
		__u32 shortcut = 0;

		if (*stages & STAGE_BANS && is_from_banned_source(packet))
			return drop(DROP_BANNED);
		if (unlikely(*stages & STAGE_MACS))
			read_mac_addresses(ctx, packet);
		if (unlikely(*stages & STAGE_TRANSLATION)) {
			if (*stages & STAGE_SYN_PROXY && is_syn_for_proxy(ctx, first, packet))
				shortcut = SYN_FOR_PROXY;
			else
				translate_received(ctx, packet, *stages);
		}
		if (needs_memory(packet, *stages))
			recognize(ctx, packet, *stages | shortcut);
		if (unlikely(*stages & STAGE_MITIGATION))
			assess(first, packet);
	}
	result = enforce(ctx, first, packet, walk);
	if (needs_memory(packet, *stages)) {
		if (unlikely(packet->suspicion & SUSPICION_CHALLENGED) && result == RESULT_PASS)
			result = answer_for_server(ctx, first, packet);
		if (unlikely(*stages & STAGE_TRANSLATION) &&
		    (result == RESULT_PASS || result == RESULT_HOLD))
			modulate(ctx, first, packet, walk->action);
		conclude(packet, result);
	}
	return result;
}

static __always_inline enum result decide(context *ctx, const struct inlet *inlet, __u16 datagram,
					  struct packet *packet, struct walk *walk, __u32 *slot)
{
	const struct page *first = page_in_slot(SELECTOR_SLOT);
	struct arrival arrival;

	if (unlikely(!arrive(ctx, inlet, &arrival, slot))) {
		unwrap_returned(ctx);
		return RESULT_PASS_UNCOUNTED;
	}
	if (unlikely(datagram || !arrival.is_plain || !is_as_on_wire(ctx) ||
		     !parse_plain(ctx, packet, arrival.interface))) {
		enum result result;

		*packet = (struct packet){.fragment_bytes = datagram};
		if (unlikely(unwrap_returned(ctx)))
			return RESULT_PASS_UNCOUNTED;
		result = parse_any(ctx, packet, arrival.interface);
		if (result != RESULT_PASS)
			return excuse(first, result);
		describe_wire(ctx, packet);
		if (arrival.vlan)
			key_replace(packet, FIELD_VLAN, arrival.vlan);
		result = first ? decide_early(ctx, first, packet, walk) : RESULT_UNDECIDED;
		if (result != RESULT_UNDECIDED)
			return result;
	}
	return likely(first) ? track_and_enforce(ctx, first, packet, walk)
			     : drop(DROP_INTERNAL_ERROR);
}

/*
 * Decides on a packet and counts it. `inlet` is for tc, which has looked it up already. `datagram`
 * is the word with which user space has returned a reassembled datagram, or 0.
 */
static __always_inline enum result receive(context *ctx, const struct inlet *inlet, __u16 datagram)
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
	result = decide(ctx, inlet, datagram, &packet, &walk, &slot);
	if (unlikely(!is_pass_or_drop(result))) {
		if (result == RESULT_PASS_UNCOUNTED) {
			all->timing_since = 0;
			return RESULT_PASS;
		}
		if (result == RESULT_HOLD)
			result = steer(ctx, &packet, true);
		else if (result == RESULT_JOIN)
			result = hold_for(ctx, &packet, purpose_of_joining(walk.action));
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
	finish_observing(ctx, all, &packet, result, &walk);
	report_to_test_run(&packet, result, walk.rank);
	if (unlikely(datagram > RETURN_DATAGRAM) && result == RESULT_PASS)
		return hold_for(ctx, &packet, 0);
	return result;
}
