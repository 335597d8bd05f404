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

static __always_inline int normalize(context *ctx, struct packet *packet,
				     const struct normalization *normalization,
				     const bool before_rules)
{
	int status = normalize_ip(ctx, packet, normalization);

	if (unlikely(status != PROCEED) || !concerns_tcp(packet, normalization))
		return status;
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

/* Decides on the packets that never reach the rules, or returns NOT_PLAIN to let them. */
static __always_inline int decide_early(context *ctx, const struct header *header,
					const struct packet *packet)
{
	if (packet->essential && header->essentials && admit_essential(ctx, packet, header->stages))
		return PROCEED;
	if (packet->class == CLASS_NON_IP)
		return header->non_ip_action == ACTION_DROP ? DROP_NON_IP : PROCEED;
	if (packet->tiny_fragment && header->inspected & BIT(packet->class))
		return DROP_TINY_FRAGMENT;
	return NOT_PLAIN;
}

/* Returns PROCEED, OFFLOAD or a drop reason, and leaves the rule that decided in `*walk`. */
static __always_inline int enforce(context *ctx, const struct page *first, struct packet *packet,
				   struct walk *walk)
{
	const struct header *header = header_of(first);
	const struct normalization *action;
	const struct page *page;
	int status;

	if (header->scrub.operators) {
		status = normalize(ctx, packet, &header->scrub, true);
		if (unlikely(status != PROCEED))
			return status;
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
		return DROP_INTERNAL_ERROR;
	if (unlikely(header->stages & STAGE_AUDIT))
		audit(ctx, first, packet, walk->rank);

	if (walk->action == ACTION_PASS)
		return PROCEED;
	if (unlikely(header->stages & STAGE_SYN_COOKIES) && walk->action & ACTION_DROP &&
	    admit_for_cookie(ctx, first, packet, walk))
		return PROCEED;
	if (unlikely(walk->action & ACTION_GUARDED)) {
		status = pass_guard(ctx, first, packet, walk);
		if (status != PROCEED || walk->action == ACTION_PASS)
			return status;
	}
	if (walk->action & ACTION_DROP) {
		if (unlikely(is_too_big(packet)) && walk->action & ACTION_SPARES_PATH_MTU &&
		    concerns_passed_flow(ctx, first, packet)) {
			walk->rank = NO_RANK;
			return PROCEED;
		}
		if (likely(!packet->leeway) || !(walk->action & ACTION_UNSURE))
			return walk->rank == NO_RANK ? DROP_DEFAULT_ACTION : DROP_RULE;
		/* Without its first, which the rules do judge, a later fragment makes no datagram.
		 */
		packet->leeway = LEEWAY_TAKEN;
		walk->rank = NO_RANK;
		return PROCEED;
	}
	page = page_of(first, walk->action);
	if (unlikely(!page))
		return DROP_INTERNAL_ERROR;
	action = line_at(page, walk->action);
	status = normalize(ctx, packet, action, false);
	return unlikely(action->offload) && status == PROCEED ? OFFLOAD : status;
}

static __always_inline bool needs_memory(const struct packet *packet, __u32 stages)
{
	return unlikely(stages & STAGE_FRAGMENTS) &&
	       opaque(stages & STAGE_TRACKING) | key_get(packet, FIELD_FRAGMENT);
}

/* As `enforce`, with the tracker on both sides of it if the policy has a use for that. */
static __always_inline int track_and_enforce(context *ctx, const struct page *first,
					     struct packet *packet, struct walk *walk)
{
	/* Read twice, or the verifier would check all between for both of its values. */
	const volatile __u32 *stages = &header_of(first)->stages;
	int status;

	if (needs_memory(packet, *stages))
		recognize(ctx, packet, *stages);
	status = enforce(ctx, first, packet, walk);
	if (needs_memory(packet, *stages))
		conclude(packet, status);
	return status;
}
