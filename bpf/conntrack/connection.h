/*
 * Judges a packet by its connection, and moves the connection on.
 *
 * A segment is held only to what its receiver has said. What the host sends is always believed, so
 * whatever a stranger makes the tracker think, the host's next segment puts it right.
 */
#pragma once

#include "parse/icmp.h"
#include "parse/tcp.h"

/* How far behind a retransmission may lie, however small the window. */
#define MIN_LOOKBACK 0xffff
/* Covers a segment of unknown length, of which only the first fragment was seen. */
#define FLIGHT_SLACK (1 << 17)
#define MAX_WINDOW (1 << 30)

/* A packet, as the tracker sees it. */
struct message {
	__u32 sequence;
	__u32 acknowledgment;
	/* In sequence numbers. */
	__u32 length;
	__u16 control;
	__u16 window;
	/* The number in the seats that it has claimed, or 0. */
	__u32 claim;
	/* The origin of a flow that begins with this packet. */
	__u16 origin;
	/* The scale that a SYN offers, and how much of that `enforce_wscale` has taken off. */
	__u8 scale;
	__u8 excess;
	__u8 side;
	__u8 role;
	__u8 state;
	/* The host has made it, and does not just forward it. */
	bool is_own;
	bool sent;
	bool loose;
	/* What begins a connection is not expected to be seen on its way out. */
	bool overheard;
	/* Its flow is not tracked, but the host may know it. */
	bool is_stranger;
	/* Its connection has a handshake that no blind sender could have made. */
	bool is_proven;
	/* If it resets a handshake, that is remembered for a hook on the way out. */
	bool lingers;
	/* The connection that it begins is to have the tracker's translation. */
	bool is_translated;
	/* It is a SYN that the proxy is expected to answer, and its flow has not been looked for.
	 */
	bool is_for_proxy;
};

static __always_inline struct party *party_at(struct connection *connection, __u64 side)
{
	return &connection->parties[bounded(side, 1)];
}

static __always_inline void begin(struct connection *connection, __u32 tick, __u8 opener,
				  __u8 flags)
{
	*connection = (struct connection){
		.started = tick, .seen = tick, .opener = opener, .flags = flags};
	/* As a constant in the line above, this has clang 14 lose the stores in front of it. */
	connection->parties[0].scale = connection->parties[1].scale = MAX_SCALE;
}

/* Whether the last SYN came from `side`, and `number` acknowledges it. */
static __always_inline bool acknowledges_offer(const struct connection *connection, __u8 side,
					       __u32 number)
{
	const struct offer *offer = &connection->offer;

	return connection->offered_by == 1 + side &&
	       number - offer->first <= offer->end - offer->first;
}

/*
 * Whether what has begun a connection may be answered by this. One that was only received may have
 * been forged in the host's name, to have the "answer" let in.
 */
static __always_inline bool may_answer(const struct connection *connection,
				       const struct message *message)
{
	return connection->flags & CONNECTION_OFFER_SENT || message->sent ||
	       (message->overheard && connection->phase == PHASE_OPENING);
}

/* Whether this accepts or refuses the last SYN. */
static __always_inline bool answers_offer(const struct connection *connection,
					  const struct message *message)
{
	return message->control & (TCP_SYN | TCP_RST) && message->control & TCP_ACK &&
	       acknowledges_offer(connection, message->side ^ 1, message->acknowledgment) &&
	       may_answer(connection, message);
}

/* Whether a sequence number of `side` may be in flight. */
static __always_inline bool is_in_flight(struct connection *connection, __u32 side, __u32 number)
{
	const struct party *sender = party_at(connection, side);
	const struct party *receiver = party_at(connection, side ^ 1);

	return !sender->is_known ||
	       sender->end - number <=
		       (receiver->is_known ? receiver->window : MAX_WINDOW) + FLIGHT_SLACK;
}

static __always_inline bool is_in_window(struct connection *connection,
					 const struct message *message)
{
	const struct party *receiver = party_at(connection, message->side ^ 1);
	__s64 ahead = (__s32)(message->sequence - receiver->acknowledged);
	__s64 window = receiver->window;

	/* With nothing to hold it to, a segment is believed unless it would end the connection. */
	if (!receiver->is_known)
		return !(message->control & TCP_RST);
	if (ahead > window ||
	    ahead + message->length < -(window > MIN_LOOKBACK ? window : MIN_LOOKBACK))
		return false;
	/* Some stacks set ACK on a RST and give no number. */
	if (!(message->control & TCP_ACK) ||
	    (message->control & TCP_RST && !message->acknowledgment))
		return true;
	return is_in_flight(connection, message->side ^ 1, message->acknowledgment);
}

/* A handshake's last step has no slack, or a blind sender would soon guess it. */
static __always_inline bool misses_answer(struct connection *connection,
					  const struct message *message)
{
	return connection->phase == PHASE_ANSWERED && !(connection->flags & CONNECTION_PICKED_UP) &&
	       message->side == connection->opener && !(message->control & TCP_RST) &&
	       precedes(message->acknowledgment, party_at(connection, message->side)->acknowledged);
}

/* Whether a segment, which is no SYN, has a place in a connection that has seen only a SYN. */
static __always_inline bool fits_opening(const struct connection *connection,
					 const struct message *message)
{
	if (message->side == connection->opener)
		return message->control & TCP_RST &&
		       acknowledges_offer(connection, message->side, message->sequence);
	/* A peer that remembers an earlier connection answers with a bare ACK, and wants a RST. */
	return !message->length && !(message->control & TCP_RST) && may_answer(connection, message);
}

/* The state of a segment with valid flags, whose connection is alive. */
static __always_inline int judge_segment(struct connection *connection,
					 const struct message *message)
{
	bool fits;

	if (unlikely(is_pure_syn(message->control)))
		return connection->phase == PHASE_OPENING && message->side != connection->opener &&
				       may_answer(connection, message)
			       ? STATE_ESTABLISHED
			       : STATE_NEW;
	if (unlikely(connection->phase == PHASE_DELETED))
		return STATE_INVALID;
	if (message->loose || unlikely(answers_offer(connection, message)))
		return STATE_ESTABLISHED;
	fits = connection->phase == PHASE_OPENING
		       ? fits_opening(connection, message)
		       : is_in_window(connection, message) && !misses_answer(connection, message);
	return fits ? STATE_ESTABLISHED : STATE_INVALID;
}

/* The state of any other packet whose connection is alive. */
static __always_inline int judge_datagram(const struct connection *connection,
					  const struct message *message)
{
	if (connection->phase == PHASE_DELETED ||
	    (connection->phase == PHASE_OPENING && !may_answer(connection, message)))
		return message->role == ROLE_REPLY ? STATE_INVALID : STATE_NEW;
	if (message->side != connection->opener)
		return message->role == ROLE_REQUEST ? STATE_NEW : STATE_ESTABLISHED;
	if (message->role == ROLE_REPLY)
		return STATE_INVALID;
	return connection->phase == PHASE_OPENING ? STATE_NEW : STATE_ESTABLISHED;
}

static __always_inline void note_offer(struct connection *connection, const struct message *message)
{
	/* A router sends the SYN that it has received, and by then operators have changed it. */
	bool is_forwarded = message->sent && connection->offered_by == 1 + message->side &&
			    connection->offer.first == message->sequence + 1;

	if (!is_forwarded)
		connection->offer =
			(struct offer){message->sequence + 1, message->sequence + message->length,
				       message->window, message->scale, message->excess};
	connection->offered_by = 1 + message->side;
	connection->flags &= ~CONNECTION_OFFER_SENT;
	connection->flags |= message->sent * CONNECTION_OFFER_SENT;
}

static __always_inline void accept_offer(struct connection *connection,
					 const struct message *message)
{
	const struct offer *offer = &connection->offer;
	bool scales = offer->scale != NO_SCALE && message->scale != NO_SCALE;

	*party_at(connection, message->side) = (struct party){
		.end = message->sequence + message->length,
		.acknowledged = message->acknowledgment,
		.window = message->window,
		.scale = scales * message->scale,
		.excess = scales * message->excess,
		.is_known = true,
	};
	*party_at(connection, message->side ^ 1) = (struct party){
		.end = offer->end,
		.acknowledged = message->sequence + 1,
		.window = offer->window,
		.scale = scales * offer->scale,
		.excess = scales * offer->excess,
		.is_known = true,
	};
	connection->phase = PHASE_ANSWERED;
	connection->opener = message->side ^ 1;
	connection->offered_by = 0;
	connection->ending = ENDING_NONE;
	connection->flags &= ~CONNECTION_PICKED_UP;
}

/* Notes what a segment with ACK says of its sender. */
static __always_inline void note_numbers(struct party *sender, const struct message *message)
{
	__u32 end = message->sequence + message->length;
	__u32 window = message->window << (message->control & TCP_SYN ? 0 : sender->scale % 16);

	if (!sender->is_known || precedes(sender->end, end))
		sender->end = end;
	if (!sender->is_known || precedes(sender->acknowledged, message->acknowledgment))
		sender->acknowledged = message->acknowledgment;
	if (sender->window < window)
		sender->window = window;
	sender->is_known = true;
}

/* Moves a connection past a segment that neither opens nor resets it. */
static __always_inline void follow_stream(struct connection *connection,
					  const struct message *message)
{
	struct party *sender = party_at(connection, message->side);
	struct party *receiver = party_at(connection, message->side ^ 1);

	/* The host has sent it, so it is the tracker that has lost its place. */
	if (unlikely(message->state == STATE_INVALID)) {
		sender->is_known = receiver->is_known = false;
		connection->flags |= CONNECTION_PICKED_UP;
	}
	if (likely(message->sent || receiver->is_known))
		note_numbers(sender, message);
	if (unlikely(message->control & TCP_FIN))
		sender->has_finished = true;
}

/* A receiver answers any other RST with an ACK (RFC 5961), and that revives the connection. */
static __always_inline bool is_exact_reset(struct connection *connection,
					   const struct message *message)
{
	const struct party *sender = party_at(connection, message->side);
	const struct party *receiver = party_at(connection, message->side ^ 1);

	return !receiver->is_known || message->sequence == receiver->acknowledged ||
	       (sender->is_known && message->sequence == sender->end);
}

/* Like netfilter, this does not ask which side has sent the FIN or the ACK. */
static __always_inline void note_ending(struct connection *connection,
					const struct message *message)
{
	__u8 ending = connection->ending, received = CONNECTION_FIN_RECEIVED << (message->side & 1);
	bool is_forwarded = message->sent && connection->flags & received;

	if (!(message->control & TCP_FIN)) {
		connection->ending += ending == ENDING_FIN_WAIT || ending == ENDING_LAST_ACK;
		return;
	}
	connection->flags = (connection->flags & ~received) | !message->sent * received;
	if (!is_forwarded && ending < ENDING_LAST_ACK)
		connection->ending = ending == ENDING_NONE ? ENDING_FIN_WAIT : ENDING_LAST_ACK;
}

/* Moves a connection past a segment that is valid, or that the host has sent and is no RST. */
__verified_alone int advance_by_segment(struct connection *connection,
					const struct message *message)
{
	bool confirms;
	__u8 phase;

	if (!connection || !message)
		return 0;
	if (unlikely(is_pure_syn(message->control))) {
		if (connection->phase == PHASE_NONE)
			connection->phase = PHASE_OPENING;
		if (connection->phase != PHASE_OPENING || message->side == connection->opener)
			note_offer(connection, message);
		return 0;
	}
	if (unlikely(message->control & TCP_RST)) {
		connection->phase = PHASE_CLOSED;
		if (is_exact_reset(connection, message))
			connection->ending = ENDING_RESET;
		return 0;
	}
	if (unlikely(answers_offer(connection, message))) {
		accept_offer(connection, message);
		return 0;
	}
	if (unlikely(connection->phase == PHASE_OPENING && !message->sent && !message->loose))
		return 0;
	/* What crosses a RST leaves it closed. */
	if (unlikely(connection->ending == ENDING_RESET)) {
		follow_stream(connection, message);
		return 0;
	}
	note_ending(connection, message);

	/* A connection that is picked up is not safe from eviction until its other side speaks. */
	if (unlikely(connection->phase == PHASE_NONE ||
		     (connection->phase == PHASE_OPENING && !message->loose))) {
		connection->phase = PHASE_ANSWERED;
		connection->opener = message->side ^ 1;
		connection->flags |= CONNECTION_PICKED_UP;
		follow_stream(connection, message);
		return 0;
	}
	follow_stream(connection, message);
	confirms = !(message->control & TCP_SYN) &&
		   (message->loose || message->side == connection->opener);
	phase = PHASE_OPEN + connection->parties[0].has_finished +
		connection->parties[1].has_finished;
	/* User space may be deleting it at this moment. */
	if (likely(connection->phase == phase) ||
	    *(volatile __u8 *)&connection->phase == PHASE_DELETED)
		return 0;
	if (connection->phase > PHASE_ANSWERED || confirms)
		connection->phase = phase;
	return 0;
}

/* The same, without a call for what nearly every segment is. */
static __always_inline void advance(struct connection *connection, const struct message *message)
{
	if (likely(connection->phase == PHASE_OPEN &&
		   !(message->control & (TCP_SYN | TCP_RST | TCP_FIN))))
		follow_stream(connection, message);
	else
		advance_by_segment(connection, message);
}

static __always_inline void advance_by_datagram(struct connection *connection,
						const struct message *message)
{
	bool is_opener = message->side == connection->opener;

	if (connection->phase == PHASE_NONE && message->state == STATE_ESTABLISHED) {
		connection->phase = PHASE_ANSWERED;
		connection->opener = message->side ^ 1;
		connection->flags |= CONNECTION_PICKED_UP;
	} else if (connection->phase == PHASE_NONE) {
		connection->phase = PHASE_OPENING;
	} else if (connection->phase == PHASE_OPENING && message->state == STATE_ESTABLISHED) {
		connection->phase = PHASE_ANSWERED;
	} else if (connection->phase == PHASE_ANSWERED && is_opener) {
		connection->phase = PHASE_OPEN;
	}
	if (connection->phase == PHASE_OPENING && is_opener && message->sent)
		connection->flags |= CONNECTION_OFFER_SENT;
}

/* Whether both sides have taken part, and it is not over. */
static __always_inline bool is_established(__u8 phase)
{
	return phase == PHASE_OPEN || phase == PHASE_CLOSING;
}

/* Whether a blind sender could not have established it. */
static __always_inline bool has_proof(const struct connection *connection,
				      const struct message *message)
{
	return message->role == ROLE_SEGMENT && !message->loose &&
	       !(connection->flags & CONNECTION_PICKED_UP);
}
