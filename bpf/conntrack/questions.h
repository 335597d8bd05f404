/*
 * Questions that the host puts to a whole link: a ping or a datagram to a group, or a DHCP request.
 * Whoever answers does so from an address of its own, so no connection fits the answer.
 */
#pragma once

#include "conntrack/tracker.h"
#include "normalize/ip_screen.h"

/* In place of a VLAN, which no tag can have: keeps questions apart from connections. */
#define QUESTION_MARK 0xffff
/* A datagram from a lower port is a service's announcement, and must not open that port. */
#define FIRST_CLIENT_PORT 1024

/* Takes note of the question that `tracker->subject` stands for. */
__verified_alone int note_question(struct tracker *tracker)
{
	struct connection *connection;
	struct flow_search *search;
	struct flow_place place;
	__u32 number;

	if (!tracker)
		return 0;
	search = &tracker->question;
	describe_flow(&tracker->subject, search, QUESTION_MARK, now_in_ticks());
	number = find_flow(search);
	if (number == NO_FLOW)
		number = add_flow_by_force(search, true, 0);
	if (!is_still_there(search, number, &place))
		return 0;
	connection = &place.flow->connection;
	begin(connection, search->tick, search->side, CONNECTION_BY_HOST);
	connection->phase = PHASE_QUESTION;
	switches.asked_until = connection->expires = search->tick + QUERY_TICKS;
	refresh_flow(&place, search, 0);
	return 0;
}

static __always_inline bool was_asked(struct tracker *tracker)
{
	describe_flow(&tracker->subject, &tracker->question, QUESTION_MARK, now_in_ticks());
	return find_flow(&tracker->question) != NO_FLOW;
}

/* Makes the subject stand for the packet that was judged last, with anyone at its far end. */
static __always_inline void generalize(struct tracker *tracker, const struct packet *packet,
				       const bool sent)
{
	struct packet *subject = &tracker->subject;

	/* Judging an ICMP query has made it the subject already, with its id for a port. */
	if (packet->class == CLASS_UDP)
		*subject = *packet;
	if (packet->ipv6)
		subject->key[WORD_ADDRESSES + 2 * sent] =
			subject->key[WORD_ADDRESSES + 2 * sent + 1] = 0;
	else
		key_replace(subject, sent ? FIELD_DST4 : FIELD_SRC4, 0);
}

/* Whether the sent packet that was judged last asks a group. If so, the subject stands for it. */
__verified_alone int asks_group(context *ctx, const struct packet *packet, struct tracker *tracker)
{
	__u32 port;

	if (!packet || !tracker)
		return false;
	port = key_get(packet, FIELD_SRC_PORT);
	if (tracker->message.role != ROLE_REQUEST &&
	    (!(key_get(packet, FIELD_HEADERS) & HAS_UDP) || port < FIRST_CLIENT_PORT ||
	     port == key_get(packet, FIELD_DST_PORT)))
		return false;
	if (!is_for_group(ctx, packet))
		return false;
	generalize(tracker, packet, true);
	return true;
}

/* Whether the received packet that was judged last, and has no connection, answers such a one. */
__verified_alone int answers_for_group(const struct packet *packet, struct tracker *tracker)
{
	if (!packet || !tracker || packet->class == CLASS_TCP ||
	    likely(switches.asked_until <= tracker->search.tick))
		return false;
	generalize(tracker, packet, false);
	return was_asked(tracker);
}
