/* How long a connection may be idle after a packet, which it has been moved past. */
#pragma once

#include "conntrack/connection.h"
#include "conntrack/flows.h"
#include "parse/ip.h"

/* Whether one side waits for the other: for an acknowledgment, a window, or a probe's answer. */
static __always_inline bool is_waiting(struct connection *connection, const struct message *message)
{
	const struct party *sender = party_at(connection, message->side);
	const struct party *receiver = party_at(connection, message->side ^ 1);

	/* Of a connection that is seen one way, there is no telling. */
	if (unlikely(!(sender->is_known & receiver->is_known)))
		return message->loose;
	if (unlikely(connection->flags & CONNECTION_FRAGMENTED))
		return false;
	/* A negative difference is a number that lags. This way there is no branch to guess wrong.
	 */
	return (__s32)((receiver->acknowledged - sender->end) |
		       (sender->acknowledged - receiver->end) |
		       (message->sequence - receiver->acknowledged) | (message->window - 1)) < 0;
}

static __always_inline __u32 open_tcp_timeout(struct connection *connection,
					      const struct message *message)
{
	return is_waiting(connection, message) ? UNACKNOWLEDGED_TICKS : ESTABLISHED_TICKS;
}

static __always_inline __u32 tcp_timeout(struct connection *connection,
					 const struct message *message)
{
	if (message->control & TCP_RST)
		return RESET_TICKS;
	switch (connection->ending) {
	case ENDING_FIN_WAIT:
		return FIN_WAIT_TICKS;
	case ENDING_CLOSE_WAIT:
		return CLOSE_WAIT_TICKS;
	case ENDING_LAST_ACK:
		return LAST_ACK_TICKS;
	case ENDING_TIME_WAIT:
		return TIME_WAIT_TICKS;
	case ENDING_RESET:
		return RESET_TICKS;
	}
	if (connection->phase == PHASE_OPENING)
		return SYN_SENT_TICKS;
	if (connection->phase != PHASE_ANSWERED)
		return open_tcp_timeout(connection, message);
	return connection->flags & CONNECTION_PICKED_UP ? UNACKNOWLEDGED_TICKS : SYN_RECEIVED_TICKS;
}

/* `earlier` is the phase that the packet has found. */
__verified_alone __u32 timeout_of(struct connection *connection, const struct message *message,
				  const struct flow_search *search, __u32 earlier)
{
	bool is_stream = earlier >= PHASE_ANSWERED;

	if (!connection || !message || !search)
		return 0;
	if (message->role == ROLE_SEGMENT)
		return tcp_timeout(connection, message);
	if (message->role != ROLE_DATAGRAM)
		return QUERY_TICKS;
	switch (search->key.rest >> KEY_PROTOCOL_SHIFT & 0xff) {
	case PROTOCOL_UDP:
		is_stream &= connection->flags & CONNECTION_PICKED_UP ||
			     search->tick - connection->started >= UDP_STREAM_AGE;
		return is_stream ? UDP_STREAM_TICKS : QUERY_TICKS;
	case PROTOCOL_GRE:
		return is_stream ? GRE_STREAM_TICKS : QUERY_TICKS;
	case PROTOCOL_SCTP:
		return connection->phase >= PHASE_ANSWERED ? SCTP_TICKS : QUERY_TICKS;
	}
	return OTHER_PROTOCOL_TICKS;
}
