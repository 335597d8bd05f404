/* What stands between a rule's match and its action: its limit, and its SYN cookies. */
#pragma once

#include "classify/classify.h"
#include "flood/limit.h"
#include "flood/syn_cookie.h"

static __always_inline const struct guard *guard_at(const struct page *first, __u32 action)
{
	const struct page *page = page_of(first, action);

	return likely(page) ? line_at(page, action) : NULL;
}

/* If the packet goes on, leaves the action for it in `*walk`. */
static __always_inline enum result pass_guard(context *ctx, const struct page *first,
					      const struct packet *packet, struct walk *walk)
{
	const struct guard *guard = guard_at(first, walk->action);
	enum result result = RESULT_PASS;

	if (unlikely(!guard))
		return drop(DROP_INTERNAL_ERROR);
	if (guard->flags & GUARD_LIMITS) {
		__u32 bucket = apply_limit(first, guard, packet, walk->counter);

		if (bucket != WITHIN_LIMIT) {
			if (unlikely(bucket == NO_BUCKET))
				return drop(DROP_INTERNAL_ERROR);
			result = drop(DROP_RATE_LIMIT);
			if (guard->ban_seconds)
				ban_source(first, guard, packet, bucket);
		}
	}
	if (guard->flags & GUARD_SYN_COOKIE && result == RESULT_PASS &&
	    (key_get(packet, FIELD_TCP_FLAGS) & HANDSHAKE_FLAGS) == TCP_SYN &&
	    is_for_this_host(packet))
		result = offer_cookie(ctx, packet);
	walk->action = guard->then;
	return result;
}

/*
 * A rule that answers SYNs must let their connections complete, whatever would drop the rest. So a
 * segment on its way to being dropped is tried again as its connection's SYN. If a `syn_cookie`
 * rule would take that, the rule admits the ACK with the cookie; and, in the place of the default
 * action, any segment that the host has a socket for.
 */
static __always_inline bool admit_for_cookie(context *ctx, const struct page *first,
					     struct packet *packet, struct walk *walk)
{
	const struct header *header = header_of(first);
	__u64 traits = packet->key[WORD_TRAITS];
	const struct guard *guard;
	struct long_walk as_syn;
	int standing;

	if (!(key_get(packet, FIELD_HEADERS) & HAS_TCP) ||
	    key_get(packet, FIELD_TCP_FLAGS) & TCP_SYN)
		return false;
	as_syn = (struct long_walk){
		first, packet, {packet->ipv6 ? header->roots[1] : header->roots[0], NO_RANK}};
	key_replace(packet, FIELD_TCP_FLAGS, TCP_SYN);
	key_replace(packet, FIELD_STATE, STATE_NEW);
	finish_walk(&as_syn);
	packet->key[WORD_TRAITS] = traits;

	guard = as_syn.walk.action & ACTION_GUARDED ? guard_at(first, as_syn.walk.action) : NULL;
	if (!guard || !(guard->flags & GUARD_SYN_COOKIE) || !is_for_this_host(packet))
		return false;
	standing = standing_of(ctx, packet);
	if (standing != HAS_COOKIE && (standing != HAS_SOCKET || walk->rank != NO_RANK))
		return false;
	*walk = as_syn.walk;
	return true;
}
