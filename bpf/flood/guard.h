/* A rule's guard stands between its match and its action: a limit, or an answer to SYNs. */
#pragma once

#include "classify/classify.h"
#include "flood/limit.h"
#include "flood/syn_cookie.h"

static __always_inline const struct guard *guard_at(const struct page *first, __u32 action)
{
	const struct page *page = page_of(first, action);

	return likely(page) ? line_at(page, action) : NULL;
}

/* The guard of the rule that would take a segment as its connection's SYN, or NULL. */
static __always_inline const struct guard *guard_of_syn(context *ctx, const struct page *first,
							struct packet *packet, __u32 flags,
							struct walk *as_syn)
{
	__u64 traits = packet->key[WORD_TRAITS];

	*as_syn = start_walk(chain_of(first), packet);
	key_replace(packet, FIELD_TCP_FLAGS, flags);
	key_replace(packet, FIELD_STATE, STATE_NEW);
	finish_walk(ctx, first, packet, as_syn);
	packet->key[WORD_TRAITS] = traits;
	return as_syn->action & ACTION_GUARDED ? guard_at(first, as_syn->action) : NULL;
}

/* Such a SYN is new whatever its flow, and the look-up would be half of a flood's cost. */
static __always_inline bool is_syn_for_proxy(context *ctx, const struct page *first,
					     struct packet *packet)
{
	__u32 flags = key_get(packet, FIELD_TCP_FLAGS);
	const struct guard *guard;
	struct walk as_syn;

	if (!is_pure_syn(flags) || key_get(packet, FIELD_FRAGMENT))
		return false;
	guard = guard_of_syn(ctx, first, packet, flags, &as_syn);
	return guard && guard->flags & GUARD_SYN_PROXY;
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
	const struct guard *guard;
	struct walk as_syn;
	int standing;

	if (!(key_get(packet, FIELD_HEADERS) & HAS_TCP) ||
	    key_get(packet, FIELD_TCP_FLAGS) & TCP_SYN)
		return false;
	guard = guard_of_syn(ctx, first, packet, TCP_SYN, &as_syn);
	if (!guard || !(guard->flags & GUARD_SYN_COOKIE) || !is_for_this_host(packet))
		return false;
	standing = standing_of(ctx, packet);
	if (standing != HAS_COOKIE && (standing != HAS_SOCKET || walk->rank != NO_RANK))
		return false;
	*walk = as_syn;
	return true;
}
