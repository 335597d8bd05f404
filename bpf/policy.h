/* The path of a parsed packet through the policy: scrub, first matching rule, its action. */
#pragma once

#include "audit.h"
#include "classify.h"
#include "guard.h"
#include "ip_normalize.h"
#include "tcp_normalize.h"
#include "track_received.h"

static __always_inline int normalize(context *ctx, struct packet *packet,
				     const struct normalization *normalization,
				     const bool before_rules)
{
	int status = normalize_ip(ctx, packet, normalization);

	if (unlikely(status != PROCEED) || !concerns_tcp(packet, normalization))
		return status;
	return normalize_tcp(ctx, packet, normalization, before_rules);
}

/* Decides on the packets that never reach the rules, or returns NOT_PLAIN to let them. */
static __always_inline int decide_early(const struct header *header, const struct packet *packet)
{
	if (packet->essential && header->essentials)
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
	if (unlikely(header->stages & STAGE_SYN_COOKIES) && walk->action == ACTION_DROP &&
	    admit_for_cookie(ctx, first, packet, walk))
		return PROCEED;
	if (unlikely(walk->action & ACTION_GUARDED)) {
		status = pass_guard(ctx, first, packet, walk);
		if (status != PROCEED || walk->action == ACTION_PASS)
			return status;
	}
	if (walk->action == ACTION_DROP)
		return walk->rank == NO_RANK ? DROP_DEFAULT_ACTION : DROP_RULE;
	page = page_of(first, walk->action);
	if (unlikely(!page))
		return DROP_INTERNAL_ERROR;
	action = line_at(page, walk->action);
	status = normalize(ctx, packet, action, false);
	return unlikely(action->offload) && status == PROCEED ? OFFLOAD : status;
}

/* Likewise, with the tracker on both sides of it if the policy has a use for that. */
static __always_inline int track_and_enforce(context *ctx, const struct page *first,
					     struct packet *packet, struct walk *walk)
{
	/* Read twice, or the verifier would check all between for both of its values. */
	const volatile __u32 *stages = &header_of(first)->stages;
	int status;

	if (*stages & STAGE_FRAGMENTS)
		recognize(ctx, packet, *stages);
	status = enforce(ctx, first, packet, walk);
	if (*stages & STAGE_FRAGMENTS)
		conclude(packet, status);
	return status;
}
