/* The path of a parsed packet through the policy: scrub, first matching rule, its action. */
#pragma once

#include "classify/classify.h"
#include "conntrack/dhcp.h"
#include "conntrack/path_mtu.h"
#include "conntrack/received.h"
#include "flood/guard.h"
#include "normalize/ip.h"
#include "normalize/tcp.h"
#include "observe/audit.h"

static __always_inline enum result normalize(context *ctx, struct packet *packet,
					     const struct normalization *normalization,
					     const bool before_rules)
{
	enum result result = normalize_ip(ctx, packet, normalization);

	if (unlikely(result != RESULT_PASS) || !concerns_tcp(packet, normalization))
		return result;
	return normalize_tcp(ctx, packet, normalization, before_rules);
}

/* Whether a packet that looks essential is: none may use that to reach a host behind this one. */
__verified_alone int admit_essential(context *ctx, const struct packet *packet, __u32 stages)
{
	if (!packet)
		return false;
	if (packet->class == CLASS_UDP)
		return admit_dhcp_reply(ctx, packet, stages);
	return packet->class != CLASS_ICMPV6 || !would_leave_link(ctx, packet);
}

/* Decides on the packets that never reach the rules. The others are RESULT_UNDECIDED. */
static __always_inline enum result decide_early(context *ctx, const struct header *header,
						const struct packet *packet)
{
	if (packet->essential && header->essentials && admit_essential(ctx, packet, header->stages))
		return RESULT_PASS;
	if (packet->class == CLASS_NON_IP)
		return header->non_ip_action == ACTION_DROP ? drop(DROP_NON_IP) : RESULT_PASS;
	if (packet->tiny_fragment && header->inspected & BIT(packet->class))
		return drop(DROP_TINY_FRAGMENT);
	return RESULT_UNDECIDED;
}

/* Scrubs, classifies and runs the action. Leaves the rule that decided in `*walk`. */
static __always_inline enum result enforce(context *ctx, const struct page *first,
					   struct packet *packet, struct walk *walk)
{
	const struct header *header = header_of(first);
	const struct normalization *action;
	const struct page *page;
	enum result result;

	if (header->scrub.operators) {
		result = normalize(ctx, packet, &header->scrub, true);
		if (unlikely(result != RESULT_PASS))
			return result;
	}

	if (unlikely(packet->inherited)) {
		if (header->stages & STAGE_AUDIT)
			audit(ctx, first, packet, 0);
		return packet->inherited;
	}

	walk->action = header->default_action;
	walk->link = packet->ipv6 ? header->roots[1] : header->roots[0];
	classify(first, packet, walk);
	if (unlikely(walk->link != LINK_END))
		return drop(DROP_INTERNAL_ERROR);
	if (unlikely(header->stages & STAGE_AUDIT))
		audit(ctx, first, packet, walk->rank);

	if (walk->action == ACTION_PASS)
		return RESULT_PASS;
	if (unlikely(header->stages & STAGE_SYN_COOKIES) && walk->action & ACTION_DROP &&
	    admit_for_cookie(ctx, first, packet, walk))
		return RESULT_PASS;
	if (unlikely(walk->action & ACTION_GUARDED)) {
		result = pass_guard(ctx, first, packet, walk);
		if (result != RESULT_PASS || walk->action == ACTION_PASS)
			return result;
	}
	if (walk->action & ACTION_DROP) {
		if (unlikely(is_too_big(packet)) && walk->action & ACTION_SPARES_PATH_MTU &&
		    concerns_passed_flow(ctx, first, packet)) {
			walk->rank = NO_RANK;
			return RESULT_PASS;
		}
		if (likely(!packet->leeway) || !(walk->action & ACTION_UNSURE))
			return walk->rank == NO_RANK ? drop(DROP_DEFAULT_ACTION) : drop(DROP_RULE);
		/* Without its first, which the rules do judge, a later fragment makes no datagram.
		 */
		packet->leeway = LEEWAY_TAKEN;
		walk->rank = NO_RANK;
		return RESULT_PASS;
	}
	page = page_of(first, walk->action);
	if (unlikely(!page))
		return drop(DROP_INTERNAL_ERROR);
	action = line_at(page, walk->action);
	result = normalize(ctx, packet, action, false);
	return unlikely(action->offload) && result == RESULT_PASS ? RESULT_HOLD : result;
}

static __always_inline bool needs_memory(const struct packet *packet, __u32 stages)
{
	return unlikely(stages & STAGE_FRAGMENTS) &&
	       opaque(stages & STAGE_TRACKING) | key_get(packet, FIELD_FRAGMENT);
}

/* As `enforce`, with the tracker on both sides of it if the policy has a use for that. */
static __always_inline enum result track_and_enforce(context *ctx, const struct page *first,
						     struct packet *packet, struct walk *walk)
{
	/* Read twice, or the verifier would check all between for both of its values. */
	const volatile __u32 *stages = &header_of(first)->stages;
	enum result result;

	if (needs_memory(packet, *stages))
		recognize(ctx, packet, *stages);
	result = enforce(ctx, first, packet, walk);
	if (needs_memory(packet, *stages))
		conclude(packet, result);
	return result;
}
