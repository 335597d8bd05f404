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

/*
 * A rule that answers SYNs must let their connections complete, whatever would drop the rest. So a
 * segment on its way to being dropped is tried again as its connection's SYN. If a `syn_cookie`
 * rule would take that, the rule admits the ACK with the cookie; and, in the place of the default
 * action, any segment that the host has a socket for.
 */
static __always_inline bool admit_for_cookie(context *ctx, const struct page *first,
					     struct packet *packet, struct walk *walk)
{
	__u64 traits = packet->key[WORD_TRAITS];
	const struct guard *guard;
	struct long_walk as_syn;
	int standing;

	if (!(key_get(packet, FIELD_HEADERS) & HAS_TCP) ||
	    key_get(packet, FIELD_TCP_FLAGS) & TCP_SYN)
		return false;
	as_syn = (struct long_walk){first, packet, start_walk(chain_of(first), packet)};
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
