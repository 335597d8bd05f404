/*
 * What stands in front of the policy's rules under an attack: operators' bans, and the rules that
 * the daemon has made against a flood. Those can only take packets away. What they leave goes on to
 * the policy, so they never pass what it would drop.
 */
#pragma once

#include "conntrack/tracker.h"
#include "flood/guard.h"

__verified_alone bool is_from_banned_source(const struct packet *packet)
{
	struct address source;

	if (!packet)
		return false;
	source = address_in(packet, false);
	return membership(SLOT_BANNED, &source);
}

/* The SUSPICION_ bits of an established packet. No blind sender has a part in most of those. */
static __always_inline __u8 suspicion_of_established(const struct packet *packet,
						     const struct tracker *tracker)
{
	const struct connection *connection;

	if (packet->later_fragment)
		return 0;
	if (tracker->message.is_stranger || !(connection = connection_found(tracker)))
		return SUSPICION_BY_SOCKET;
	if (connection->opener != tracker->message.side)
		return 0;
	if (packet->class != CLASS_TCP)
		return SUSPICION_SUSPECT;
	if (connection->flags & CONNECTION_PICKED_UP ||
	    (connection->phase != PHASE_OPENING && connection->phase != PHASE_ANSWERED))
		return 0;
	/* A SYN that comes again proves nothing, nor does the RST with which its victim answers. */
	return (tracker->message.control & (TCP_SYN | TCP_RST | TCP_ACK)) == TCP_ACK
		       ? SUSPICION_COMPLETES
		       : SUSPICION_SUSPECT;
}

/* Says whether a packet, which the tracker has judged, may be part of a flood. */
__verified_alone int assess(const struct page *first, struct packet *packet)
{
	const struct tracker *tracker = this_cpus_tracker();
	struct address source;
	__u32 state;

	if (!first || !packet || !tracker || packet->inherited)
		return 0;
	state = key_get(packet, FIELD_STATE);
	if (packet->is_vouched_for)
		packet->suspicion = SUSPICION_COMPLETES;
	else if (state == STATE_ESTABLISHED)
		packet->suspicion = suspicion_of_established(packet, tracker);
	else if (state != STATE_RELATED)
		packet->suspicion = SUSPICION_SUSPECT;
	source = address_in(packet, false);
	if (packet->suspicion & SUSPICION_SUSPECT &&
	    membership(header_of(first)->never_ban, &source))
		packet->suspicion = 0;
	return 0;
}

/* Does what one of the mitigation's rules says. A packet that goes on is counted for it here. */
__verified_alone enum result take_measure(const struct page *first, struct packet *packet,
					  const struct walk *walk)
{
	const struct guard *guard;

	if (!first || !packet || !walk)
		return drop(DROP_INTERNAL_ERROR);
	packet->suspicion |= SUSPICION_MATCHED;
	if (walk->action & ACTION_DROP)
		return drop(DROP_RULE);
	guard = walk->action & ACTION_GUARDED ? guard_at(first, walk->action) : NULL;
	if (guard && guard->flags & GUARD_LIMITS &&
	    apply_limit(first, guard, packet, walk->counter) != WITHIN_LIMIT) {
		count_excess(guard, packet);
		return drop(DROP_RATE_LIMIT);
	}
	if (guard && guard->flags & GUARD_SYN_PROXY && key_get(packet, FIELD_STATE) == STATE_NEW &&
	    is_pure_syn(key_get(packet, FIELD_TCP_FLAGS)))
		packet->suspicion |= SUSPICION_CHALLENGED;
	count_rule(walk->counter, packet);
	return RESULT_PASS;
}

/* If a rule drops the packet, leaves that rule in `*walk`. */
static __always_inline enum result mitigate(context *ctx, const struct page *first,
					    struct packet *packet, struct walk *walk)
{
	const __u32 *roots = header_of(first)->mitigation_roots;
	struct walk found = {roots[bounded(packet->ipv6, 1)], NO_RANK};
	enum result result;

	if (likely(found.link == LINK_END))
		return RESULT_PASS;
	finish_walk(ctx, first, packet, &found);
	if (found.rank == NO_RANK)
		return RESULT_PASS;
	result = take_measure(first, packet, &found);
	if (result != RESULT_PASS)
		*walk = found;
	return result;
}
