/* The path of a sent packet: the policy, the tracker, the IDS, and last its translation. */
#pragma once

#include "conntrack/sent.h"
#include "inspect/steer.h"
#include "normalize/sent_mss.h"
#include "observe/observe.h"
#include "parse/parse.h"
#include "parse/wire.h"
#include "policy.h"
#include "translate/modulate.h"
#include "translate/sent.h"

static __always_inline enum result decide_sent(context *ctx, const struct page *first,
					       struct packet *packet, struct walk *walk)
{
	/* Read each time, or the verifier would check all between for each of its values. */
	const volatile __u32 *stages = &header_of(first)->stages;
	enum result result;

	if (unlikely(leaves_untracked(packet, *stages)))
		return RESULT_PASS;
	if (unlikely(packet->class == CLASS_NON_IP))
		return enforce_on_non_ip(ctx, first, packet, walk);
	if (unlikely(hides_header(first, packet)))
		return drop(DROP_TINY_FRAGMENT);
	if (unlikely(key_get(packet, FIELD_TCP_FLAGS) & TCP_SYN) &&
	    clamp_sent_mss(ctx, packet, &header_of(first)->scrub))
		packet->operators |= OPERATOR_BIT(CLAMP_SENT_MSS);
	if (unlikely(*stages & STAGE_MACS))
		read_mac_addresses(ctx, packet);
	if (needs_memory(packet, *stages))
		recognize_sent(ctx, packet, *stages);
	/* The tracker has to see a request, to know its reply. */
	if (*stages & STAGE_ESSENTIALS && unlikely(is_from_own_dhcp_client(ctx, packet)))
		packet->inherited = RESULT_PASS;

	result = enforce(ctx, first, packet, walk);
	if (needs_memory(packet, *stages)) {
		if (unlikely(*stages & STAGE_TRANSLATION) && result == RESULT_PASS)
			modulate(ctx, first, packet, walk->action);
		conclude_sent(ctx, packet, *stages, result);
	}
	return result;
}

/* Fills in the packet. `inlet` is that of the device, if it has one. */
static __always_inline enum result parse_sent(context *ctx, const struct inlet *inlet,
					      struct packet *packet)
{
	enum result result = parse_any(ctx, packet, inlet ? inlet->interface : hooked_device(ctx));

	if (result != RESULT_PASS)
		return result;
	describe_wire(ctx, packet);
	if (inlet && inlet->vlan)
		key_replace(packet, FIELD_VLAN, inlet->vlan);
	return RESULT_PASS;
}

/* While the device's flag is clear, a program of its own shows the IDS what is sent. */
static __always_inline bool inspects_here(const struct inlet *inlet)
{
	return variant.is_test_run || (inlet && inlet->flags & INLET_FILTERS_SENT);
}

/* Decides on a packet and counts it. One that user space has returned is only translated. */
static __always_inline enum result send(context *ctx, const struct inlet *inlet, bool is_returned)
{
	const struct page *first = page_in_slot(SELECTOR_SLOT);
	struct counters *all = this_cpus_counters();
	struct walk walk = {.rank = NO_RANK};
	const volatile __u32 *stages;
	struct packet packet = {};
	enum result result;

	if (unlikely(!first || !all))
		return drop(DROP_INTERNAL_ERROR);
	stages = &header_of(first)->stages;
	if (!is_returned && *stages & STAGE_SENT_RULES)
		maybe_observe(ctx, all);
	result = parse_sent(ctx, inlet, &packet);
	if (unlikely(result != RESULT_PASS)) {
		if (is_returned || !(*stages & STAGE_SENT_ENFORCED))
			result = RESULT_PASS;
	} else if (likely(!is_returned)) {
		result = decide_sent(ctx, first, &packet, &walk);
		if (unlikely(switches.inspecting) && result == RESULT_PASS &&
		    inspects_here(inlet) &&
		    is_due_on_way_out(ctx, &packet, port_of(key_get(&packet, FIELD_INTERFACE))))
			result = steer(ctx, &packet, false);
	}
	finish_observing(ctx, all, &packet, result, &walk);

	if (unlikely(*stages & STAGE_TRANSLATION) && result == RESULT_PASS)
		result = translate_sent(ctx, &packet, *stages);
	if (walk.rank != NO_RANK)
		count_rule(walk.counter, &packet);
	if (!is_returned)
		count_sent(all, &packet, result);
	report_to_test_run(&packet, result, walk.rank);
	return result;
}
