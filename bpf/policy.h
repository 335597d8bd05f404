/* The path of a parsed packet through its chain: scrub, first matching rule, its action. */
#pragma once

#include "answer/reject.h"
#include "classify/classify.h"
#include "conntrack/path_mtu.h"
#include "conntrack/seats.h"
#include "flood/guard.h"
#include "flood/mitigation.h"
#include "normalize/ip.h"
#include "normalize/tcp.h"
#include "observe/audit.h"
#include "translate/received.h"

static __always_inline enum result normalize(context *ctx, struct packet *packet,
					     const struct normalization *normalization,
					     const bool before_rules)
{
	enum result result = normalize_ip(ctx, packet, normalization);

	if (unlikely(result != RESULT_PASS) || !concerns_tcp(packet, normalization))
		return result;
	return normalize_tcp(ctx, packet, normalization, before_rules);
}

/* A proxied SYN pays its rate as it comes, and takes its seat once its client has answered. */
static __always_inline enum result apply_limits(const struct page *first, const struct guard *guard,
						const struct packet *packet, __u32 counter)
{
	enum result result = drop(DROP_RATE_LIMIT);
	__u32 bucket = WITHIN_LIMIT;

	if (guard->flags & GUARD_LIMITS) {
		if (likely(!packet->is_vouched_for))
			bucket = apply_limit(first, guard, packet, counter);
		if (unlikely(bucket == NO_BUCKET))
			return drop(DROP_INTERNAL_ERROR);
	} else if (guard->flags & GUARD_COUNTS_CONNECTIONS &&
		   !is_within_connections(guard, packet,
					  !(guard->flags & GUARD_SYN_PROXY) ||
						  packet->class != CLASS_TCP ||
						  packet->is_vouched_for)) {
		result = drop(DROP_CONNECTION_LIMIT);
		bucket = NO_BUCKET;
	}
	if (bucket == WITHIN_LIMIT)
		return RESULT_PASS;
	count_excess(guard, packet);
	if (guard->ban_seconds)
		ban_source(first, guard, packet, bucket, counter);
	return result;
}

/* If the packet goes on, leaves the action for it in `*walk`. */
static __always_inline enum result pass_guard(context *ctx, const struct page *first,
					      const struct packet *packet, struct walk *walk)
{
	const struct guard *guard = guard_at(first, walk->action);
	enum result result;

	if (unlikely(!guard))
		return drop(DROP_INTERNAL_ERROR);
	result = apply_limits(first, guard, packet, walk->counter);
	if (!IS_SENDING && result == RESULT_PASS) {
		if (guard->flags & GUARD_SYN_COOKIE)
			result = offer_cookie(ctx, packet);
		else if (guard->flags & GUARD_SYN_PROXY)
			result = proxy(ctx, first, packet);
	}
	if (result == RESULT_PASS)
		walk->action = guard->then;
	return result;
}

/* Ends a walk whose action drops, unless the packet is one of those that it spares. */
static __always_inline enum result refuse(context *ctx, const struct page *first,
					  struct packet *packet, struct walk *walk)
{
	if (unlikely(is_too_big(packet)) && walk->action & ACTION_SPARES_PATH_MTU &&
	    concerns_passed_flow(ctx, first, packet)) {
		walk->rank = NO_RANK;
		return RESULT_PASS;
	}
	/* Without its first, which the rules do judge, a later fragment makes no datagram. */
	if (unlikely(packet->leeway) && walk->action & ACTION_UNSURE) {
		packet->leeway = LEEWAY_TAKEN;
		walk->rank = NO_RANK;
		return RESULT_PASS;
	}
	if (walk->rank != NO_RANK)
		return unlikely(walk->action & ACTION_REJECTS) ? reject(ctx, packet)
							       : drop(DROP_RULE);
	/* So a `syn_proxy` rule may match SYNs alone. */
	if (!IS_SENDING && unlikely(packet->is_proxied) &&
	    key_get(packet, FIELD_STATE) == STATE_ESTABLISHED)
		return RESULT_PASS;
	return drop(DROP_DEFAULT_ACTION);
}

/* Scrubs, classifies and runs the action. Leaves the rule that decided in `*walk`. */
static __always_inline enum result enforce(context *ctx, const struct page *first,
					   struct packet *packet, struct walk *walk)
{
	const struct header *header = header_of(first);
	const struct normalization *action;
	const struct page *page;
	enum result result;

	if (!IS_SENDING && header->scrub.operators) {
		result = normalize(ctx, packet, &header->scrub, true);
		if (unlikely(result != RESULT_PASS))
			return result;
	}

	if (unlikely(packet->inherited | (!IS_SENDING * packet->suspicion & SUSPICION_SUSPECT))) {
		if (IS_SENDING || packet->inherited) {
			if (header->stages & STAGE_AUDIT)
				audit(ctx, first, packet, 0);
			return packet->inherited;
		}
		result = mitigate(ctx, first, packet, walk);
		if (result != RESULT_PASS)
			return result;
	}

	*walk = start_walk(chain_of(first), packet);
	classify(ctx, first, packet, walk);
	if (unlikely(walk->link != LINK_END))
		return drop(DROP_INTERNAL_ERROR);
	if (unlikely(header->stages & STAGE_AUDIT))
		audit(ctx, first, packet, walk->rank);

	if (walk->action == ACTION_PASS)
		return RESULT_PASS;
	if (!IS_SENDING && unlikely(header->stages & STAGE_SYN_COOKIES) &&
	    walk->action & ACTION_DROP && admit_for_cookie(ctx, first, packet, walk))
		return RESULT_PASS;
	if (unlikely(walk->action & ACTION_GUARDED)) {
		result = pass_guard(ctx, first, packet, walk);
		if (result != RESULT_PASS || walk->action == ACTION_PASS)
			return result;
	}
	if (walk->action & ACTION_DROP)
		return refuse(ctx, first, packet, walk);
	page = page_of(first, walk->action);
	if (unlikely(!page))
		return drop(DROP_INTERNAL_ERROR);
	action = line_at(page, walk->action);
	result = normalize(ctx, packet, action, false);
	return unlikely(action->offload) && result == RESULT_PASS ? RESULT_HOLD : result;
}

/* The result of a walk that a frame which is not IP has finished. It has no operators to run. */
static __always_inline enum result act_on_non_ip(const struct page *first,
						 const struct packet *packet, struct walk *walk)
{
	const struct guard *guard;
	const struct page *page;

	if (walk->action & ACTION_GUARDED) {
		guard = guard_at(first, walk->action);
		if (!guard)
			return drop(DROP_INTERNAL_ERROR);
		if (guard->flags & GUARD_LIMITS &&
		    apply_limit(first, guard, packet, walk->counter) != WITHIN_LIMIT) {
			count_excess(guard, packet);
			return drop(DROP_RATE_LIMIT);
		}
		walk->action = guard->then;
	}
	if (walk->action & ACTION_DROP) {
		if (walk->rank == NO_RANK)
			return drop(DROP_NON_IP);
		return walk->action & ACTION_REJECTS ? drop(DROP_REJECT) : drop(DROP_RULE);
	}
	page = walk->action == ACTION_PASS ? NULL : page_of(first, walk->action);
	return page && ((const struct normalization *)line_at(page, walk->action))->offload
		       ? RESULT_HOLD
		       : RESULT_PASS;
}

/* As `enforce`, for a frame that is not IP. */
static __always_inline enum result enforce_on_non_ip(context *ctx, const struct page *first,
						     struct packet *packet, struct walk *walk)
{
	const struct chain *chain = chain_of(first);
	struct walk rest = {chain->roots[ROOT_NON_IP], NO_RANK, 0, chain->non_ip_action};

	if (header_of(first)->stages & STAGE_MACS)
		read_mac_addresses(ctx, packet);
	finish_walk(ctx, first, packet, &rest);
	*walk = rest;
	if (walk->link != LINK_END)
		return drop(DROP_INTERNAL_ERROR);
	if (header_of(first)->stages & STAGE_AUDIT)
		audit(ctx, first, packet, walk->rank);
	return act_on_non_ip(first, packet, walk);
}

/* Whether it is a first fragment that ends inside a header which the chain looks at. */
static __always_inline bool hides_header(const struct page *first, const struct packet *packet)
{
	return packet->tiny_fragment && chain_of(first)->inspected & BIT(packet->class);
}

static __always_inline bool needs_memory(const struct packet *packet, __u32 stages)
{
	return unlikely(stages & STAGE_FRAGMENTS) &&
	       opaque(stages & STAGE_TRACKING) | key_get(packet, FIELD_FRAGMENT);
}
