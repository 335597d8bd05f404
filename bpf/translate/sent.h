/* `syn_proxy` towards the server, and the translation of what is sent. */
#pragma once

#include "answer/reject.h"
#include "base/token.h"
#include "translate/cookie.h"
#include "translate/numbers.h"
#include "translate/servers.h"

enum sending {
	SEND_AS_IS,
	SEND_TRANSLATED,
	/* It is the server's SYN-ACK, which the client has had from the proxy. */
	SEND_HANDSHAKE,
	/* The server takes the SYN for part of an earlier connection, which a RST will end. */
	SEND_RESET_BACK,
	SEND_NOTHING,
};

/* Completes a translation with the server's SYN-ACK, which has been surveyed. */
__verified_alone int meet_server(context *ctx, const struct packet *packet,
				 const struct tracker *tracker, struct translation *translation)
{
	const struct survey *survey;
	__u32 lacks = 0;
	struct terms offered;

	if (!packet || !tracker || !translation)
		return 0;
	survey = &tracker->survey;
	offered = terms_in_cookie(translation->cookie);
	translation->to_outside = translation->cookie - read32(ctx, TCP_FIELD(packet, sequence));
	if (offered.scale != NO_SCALE) {
		translation->told_scale = PROXY_SCALE;
		if (survey->scale != NO_SCALE) {
			translation->inside_scale = survey->scale;
		} else {
			translation->unheeded_scale = offered.scale;
			lacks |= LACKS_SCALE;
		}
	}
	if (offered.permits_sack && !survey->permits_sack) {
		translation->flags |= TRANSLATION_BLANKS_SACK;
		lacks |= LACKS_SACK;
	}
	if (survey->timestamps_offset) {
		translation->timestamps -= read32(ctx, survey->timestamps_offset);
	} else if (translation->timestamps) {
		translation->timestamps = 0;
		lacks |= LACKS_TIMESTAMPS;
	}
	translation->flags &= ~TRANSLATION_CONNECTING;
	return learn_server(
		packet, (survey->mss_offset ? read16(ctx, survey->mss_offset) : 0) ?: DEFAULT_MSS,
		lacks);
}

/* What becomes of the server's segment while its SYN-ACK is awaited. */
static __always_inline enum sending await_server(context *ctx, const struct packet *packet,
						 struct tracker *tracker,
						 const struct connection *connection,
						 struct translation *translation)
{
	__u16 control = read_control(ctx, packet);

	if (control & TCP_RST) {
		if (connection->expires)
			return SEND_NOTHING;
		/* The client is past its handshake, and takes only a RST with the next number. */
		translation->to_outside =
			translation->cookie + 1 - read32(ctx, TCP_FIELD(packet, sequence));
		return SEND_TRANSLATED;
	}
	if (!(control & TCP_SYN) || connection->phase != PHASE_ANSWERED ||
	    connection->flags & CONNECTION_PICKED_UP)
		return SEND_RESET_BACK;
	survey_options(ctx, packet, control, &tracker->survey);
	meet_server(ctx, packet, tracker, translation);
	return SEND_HANDSHAKE;
}

__verified_alone enum sending plan_sending(context *ctx, const struct packet *packet,
					   struct tracker *tracker)
{
	const struct connection *connection;
	struct translation *translation;
	__u32 flags;

	if (!packet || !tracker)
		return SEND_AS_IS;
	flags = key_get(packet, FIELD_TCP_FLAGS);
	connection = look_up(tracker, packet);
	if (!connection && flags & TCP_RST)
		connection = refused_connection(tracker);
	translation = translation_of(tracker, connection);
	if (!translation || !is_for_this_hook(translation, tracker->search.side))
		return SEND_AS_IS;
	if (unlikely(translation->flags & TRANSLATION_CONNECTING))
		return await_server(ctx, packet, tracker, connection, translation);
	if (likely(!(flags & TCP_SYN)) || !(translation->flags & TRANSLATION_PROXIED))
		return SEND_TRANSLATED;
	/* The server has missed the ACK. */
	return read32(ctx, TCP_FIELD(packet, sequence)) + translation->to_outside ==
			       translation->cookie
		       ? SEND_HANDSHAKE
		       : SEND_NOTHING;
}

/* Tells the tracker of the ACK with which the client would have answered the SYN-ACK. */
__verified_alone int note_ack(context *ctx, const struct packet *packet, struct tracker *tracker,
			      __u32 stages)
{
	struct connection *connection;
	const struct party *client;
	struct message *message;

	if (!packet || !tracker || !(connection = connection_found(tracker)))
		return 0;
	message = &tracker->message;
	start_message(message, stages);
	message->sent = false;
	message->side = tracker->search.side ^ 1;
	message->role = ROLE_SEGMENT;
	message->state = STATE_ESTABLISHED;
	message->control = TCP_ACK;
	client = party_at(connection, message->side);
	message->window = connection->offer.window >> (client->scale - client->excess) % 16 ?: 1;
	message->sequence = read32(ctx, TCP_FIELD(packet, acknowledgment));
	message->acknowledgment = read32(ctx, TCP_FIELD(packet, sequence)) + 1;
	remember(tracker);
	return 0;
}

/* Outlines that ACK. */
__verified_alone int outline_ack(context *ctx, const struct packet *packet, struct tracker *tracker,
				 struct outline *ack)
{
	struct survey *survey;

	if (!packet || !tracker || !ack)
		return 0;
	survey = &tracker->survey;
	survey_options(ctx, packet, read_control(ctx, packet), survey);
	ack->sequence = tracker->message.sequence;
	ack->acknowledgment = tracker->message.acknowledgment;
	ack->window = tracker->message.window;
	ack->has_timestamps = survey->timestamps_offset;
	if (ack->has_timestamps) {
		ack->echo = read32(ctx, survey->timestamps_offset);
		ack->timestamp = read32(ctx, survey->timestamps_offset + sizeof(__be32));
	}
	return 0;
}

/* Turns the SYN-ACK into the segment that opens the client's window. */
__verified_alone bool write_window_update(context *ctx, const struct packet *packet,
					  const struct outline *ack,
					  const struct translation *translation)
{
	struct outline update = {.flags = TCP_ACK};
	__u32 window;

	if (!packet || !ack || !translation)
		return false;
	window = read16(ctx, TCP_FIELD(packet, window));
	update.window = window >> translation->told_scale % 16 ?: window != 0;
	update.sequence = translation->cookie + 1;
	update.acknowledgment = ack->sequence - translation->to_inside;
	update.has_timestamps = ack->has_timestamps;
	update.timestamp = ack->echo + translation->timestamps;
	update.echo = ack->timestamp;
	return write_segment(ctx, packet, &update);
}

/* Sends a copy of the frame on its way. Hooks further down run at once, on this CPU's scratch. */
__verified_alone int send_extra_frame(context *ctx)
{
	struct test_run *control = test_run();

	if (control) {
		__u64 last = opaque((__u64)frame_size(ctx) - 1);

		if (last < sizeof(control->extra_frame) &&
		    !frame_load_bytes(ctx, 0, control->extra_frame, last + 1))
			control->extra_bytes = last + 1;
		return 0;
	}
#ifdef AT_TC
	give_token(ctx, RETURN_COPY);
	bpf_clone_redirect(ctx, ctx->ifindex, 0);
	take_token(ctx);
#endif
	return 0;
}

__verified_alone enum result finish_handshake(context *ctx, const struct packet *packet,
					      struct tracker *tracker)
{
	struct outline ack = {.flags = TCP_ACK, .goes_back = true};

	if (!tracker)
		return drop(DROP_INTERNAL_ERROR);
	outline_ack(ctx, packet, tracker, &ack);
	if (!write_window_update(ctx, packet, &ack, translation_at(tracker->flow)))
		return drop(DROP_SYN_PROXY);
	send_extra_frame(ctx);
	return write_segment(ctx, packet, &ack) ? transmit(DROP_SYN_PROXY) : drop(DROP_SYN_PROXY);
}

/* The last thing that happens to a packet that leaves. */
static __always_inline enum result translate_sent(context *ctx, struct packet *packet, __u32 stages)
{
	struct tracker *tracker = this_cpus_tracker();

	if (!tracker)
		return drop(DROP_INTERNAL_ERROR);
	if (unlikely(key_get(packet, FIELD_HEADERS) & HAS_ICMP))
		translate_quote(ctx, packet, tracker);
	if (!(key_get(packet, FIELD_HEADERS) & HAS_TCP))
		return RESULT_PASS;
	switch (plan_sending(ctx, packet, tracker)) {
	case SEND_AS_IS:
		return RESULT_PASS;
	case SEND_TRANSLATED:
		translate_segment(ctx, packet, tracker, translation_at(tracker->flow));
		return RESULT_PASS;
	case SEND_HANDSHAKE:
		note_ack(ctx, packet, tracker, stages);
		return finish_handshake(ctx, packet, tracker);
	case SEND_RESET_BACK:
		return write_reset(ctx, packet) ? transmit(DROP_SYN_PROXY) : drop(DROP_SYN_PROXY);
	default:
		return drop(DROP_SYN_PROXY);
	}
}
