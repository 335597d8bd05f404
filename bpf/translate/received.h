/*
 * `syn_proxy` towards the client, and the translation of what is received.
 *
 *   client                proxy                   server
 *   SYN              ->   answer_for_server
 *                    <-   SYN-ACK, window 0
 *   ACK              ->   becomes the SYN     ->
 *                         translate/sent.h    <-  SYN-ACK
 *   the real window  <-                       ->  ACK
 *
 * The window stays shut until the server has answered, so no data is lost. If the SYN is lost, the
 * client's next segment becomes another. The daemon prods a client that has none to send.
 */
#pragma once

#include "answer/reject.h"
#include "base/generation.h"
#include "translate/cookie.h"
#include "translate/numbers.h"
#include "translate/servers.h"
#include "translate/strays.h"

/* Sets the terms to what the client offers, and the server is not known to lack. */
__verified_alone int agree_terms(context *ctx, const struct packet *packet, struct tracker *tracker,
				 struct outline *answer)
{
	__u32 server = recall_server(packet), lacks = server >> 16;
	const struct survey *survey;

	if (!packet || !tracker || !answer)
		return 0;
	survey = &tracker->survey;
	answer->terms.mss =
		(survey->mss_offset ? read16(ctx, survey->mss_offset) : 0) ?: DEFAULT_MSS;
	/* The scale from before `scrub`, which will lower it again in the SYN for the server. */
	answer->terms.scale = survey->scale == NO_SCALE || lacks & LACKS_SCALE
				      ? NO_SCALE
				      : tracker->message.scale;
	answer->terms.permits_sack = survey->permits_sack && !(lacks & LACKS_SACK);
	answer->has_timestamps = survey->timestamps_offset && !(lacks & LACKS_TIMESTAMPS);
	answer->echo = answer->has_timestamps ? read32(ctx, survey->timestamps_offset) : 0;
	return (__u16)server;
}

/* Turns a SYN that has been judged into its answer. None goes on, not even one that is signed. */
__verified_alone enum result answer_for_server(context *ctx, const struct page *first,
					       const struct packet *packet)
{
	struct outline answer = {.flags = TCP_SYN | TCP_ACK, .goes_back = true};
	struct tracker *tracker = this_cpus_tracker();
	const struct normalization *scrub;
	struct cookie cookie;
	__u32 mss;

	if (!first || !packet || !tracker || !deserves_answer(ctx, packet))
		return drop(DROP_SYN_PROXY);
	if (unlikely(packet->operators))
		survey_options(ctx, packet, read_control(ctx, packet), &tracker->survey);
	if (unlikely(tracker->survey.is_signed))
		return drop(DROP_SYN_PROXY);
	mss = agree_terms(ctx, packet, tracker, &answer);
	cookie = make_proxy_cookie(packet, tracker->message.sequence, &answer.terms,
				   answer.has_timestamps);
	answer.sequence = cookie.sequence;
	answer.timestamp = cookie.timestamp;
	answer.acknowledgment = tracker->message.sequence + 1;

	scrub = &header_of(first)->scrub;
	if (wants(scrub, OPERATOR_CLAMP_SENT_MSS))
		mss = at_most(mss, scrub->mss_clamp);
	answer.terms.mss = at_most(mss, device_mtu(ctx) - ip_header_length(packet) -
						sizeof(struct tcp_header));
	if (answer.terms.scale != NO_SCALE)
		answer.terms.scale = PROXY_SCALE;
	return write_segment(ctx, packet, &answer) ? transmit(DROP_SYN_PROXY)
						   : drop(DROP_SYN_PROXY);
}

/* What a `syn_proxy` rule does with a packet. */
static __always_inline enum result proxy(context *ctx, const struct page *first,
					 const struct packet *packet)
{
	__u32 state = key_get(packet, FIELD_STATE);

	if (!(key_get(packet, FIELD_HEADERS) & HAS_TCP) || state == STATE_ESTABLISHED ||
	    packet->is_vouched_for)
		return RESULT_PASS;
	if (state == STATE_NEW && is_pure_syn(key_get(packet, FIELD_TCP_FLAGS)))
		return answer_for_server(ctx, first, packet);
	return is_patient_stray() ? RESULT_PASS : drop(DROP_BAD_COOKIE);
}

/* Whether an ACK is no segment of the connection that its flow has, and so may end a handshake. */
static __always_inline bool may_bring_cookie(context *ctx, const struct packet *packet,
					     struct connection *connection,
					     const struct translation *translation, __u32 side)
{
	__u32 acknowledgment;

	if ((key_get(packet, FIELD_TCP_FLAGS) & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK ||
	    key_get(packet, FIELD_FRAGMENT))
		return false;
	if (!connection)
		return true;
	acknowledgment = read32(ctx, TCP_FIELD(packet, acknowledgment));
	if (translation) {
		if (translation->flags & TRANSLATION_CONNECTING)
			return true;
		/* A late copy of the ACK must not begin its connection again. */
		if (translation->flags & TRANSLATION_PROXIED &&
		    acknowledgment == translation->cookie + 1)
			return false;
		acknowledgment -= translation->to_outside;
	}
	return connection->phase == PHASE_OPENING || connection->phase >= PHASE_CLOSED ||
	       !is_in_flight(connection, side ^ 1, acknowledgment);
}

/* Reads an ACK as `open_cookie` takes it. */
__verified_alone int read_ack(context *ctx, const struct packet *packet, struct survey *survey,
			      struct outline *ack)
{
	if (!packet || !survey || !ack)
		return 0;
	survey_options(ctx, packet, read_control(ctx, packet), survey);
	ack->sequence = read32(ctx, TCP_FIELD(packet, sequence));
	ack->acknowledgment = read32(ctx, TCP_FIELD(packet, acknowledgment)) - 1;
	ack->has_timestamps = survey->timestamps_offset;
	if (ack->has_timestamps) {
		ack->timestamp = read32(ctx, survey->timestamps_offset);
		ack->echo = read32(ctx, survey->timestamps_offset + sizeof(__be32));
	}
	return 0;
}

/* Has the packet describe the SYN that its frame has become. */
static __always_inline void describe_syn(context *ctx, struct packet *packet, __u16 window)
{
	packet->transport_offset = packet->ip_offset + ip_header_length(packet);
	packet->ip_end = frame_size(ctx);
	packet->route = 0;
	packet->is_vouched_for = true;
	key_replace(packet, FIELD_IP_LENGTH, packet->ip_end - packet->ip_offset);
	key_replace(packet, FIELD_TCP_FLAGS, TCP_SYN);
	key_replace(packet, FIELD_EXTENT, window);
}

__verified_alone int note_way_back(context *ctx, const struct packet *packet, struct way_back *way)
{
	if (!packet || !way)
		return 0;
	way->device = device_of(ctx);
	way->link_bytes = has_ethernet(packet) * packet->ip_offset;
	frame_load_bytes(ctx, 0, way->start, sizeof(way->start));
#ifdef AT_TC
	if (ctx->vlan_present) {
		way->lifted_tag[0] = ctx->vlan_proto;
		way->lifted_tag[1] = bpf_htons(ctx->vlan_tci);
	}
#endif
	return 0;
}

/* If an ACK has a valid cookie, turns it into the SYN for the server, and ends its flow's past. */
__verified_alone bool redeem_cookie(context *ctx, struct packet *packet, struct tracker *tracker)
{
	struct outline syn = {.flags = TCP_SYN};
	struct connection *connection;
	__u32 scale;

	if (!packet || !tracker)
		return false;
	read_ack(ctx, packet, &tracker->survey, &syn);
	if (likely(!open_cookie(packet, &syn)) || tracker->survey.is_signed)
		return false;
	tracker->translation = (struct translation){
		.timestamps = syn.echo,
		.cookie = syn.acknowledgment,
		.outside = tracker->search.side,
		.flags = TRANSLATION_PROXIED | TRANSLATION_CONNECTING,
	};
	note_way_back(ctx, packet, &tracker->translation.way_back);
	scale = syn.terms.scale == NO_SCALE ? 0 : syn.terms.scale % 16;
	syn.window = at_most(key_get(packet, FIELD_EXTENT) << scale, MAX_WINDOW_FIELD);
	syn.acknowledgment = syn.echo = 0;
	syn.is_partial =
		!is_checksum_pending(ctx, packet->ip_offset) && has_partial_checksum(ctx, packet);
	if (!write_segment(ctx, packet, &syn))
		return false;
	describe_syn(ctx, packet, syn.window);
	connection = connection_found(tracker);
	if (connection)
		connection->expires = connection->ending = 0;
	return true;
}

enum translating {
	TRANSLATING_NOTHING = 0,
	/* These two may come together. */
	TRANSLATING_COOKIE = 1,
	TRANSLATING_SEGMENT = 2,
};

/* Looks the segment's connection up, and says what is to be tried. */
__verified_alone int plan_translation(context *ctx, const struct packet *packet,
				      struct tracker *tracker, __u32 stages)
{
	const struct translation *translation;
	struct connection *connection;
	int plan = TRANSLATING_NOTHING;

	if (!packet || !tracker)
		return plan;
	connection = look_up(tracker, packet);
	translation = translation_of(tracker, connection);
	if (translation && !is_for_this_hook(translation, tracker->search.side))
		return plan;
	/* Such a SYN begins another connection. */
	if (translation &&
	    !(connection->phase >= PHASE_CLOSED && is_pure_syn(key_get(packet, FIELD_TCP_FLAGS))))
		plan = TRANSLATING_SEGMENT;
	if (stages & STAGE_SYN_PROXY &&
	    may_bring_cookie(ctx, packet, connection, translation, tracker->search.side))
		plan |= TRANSLATING_COOKIE;
	return plan;
}

/* Comes ahead of the tracker. Its calls follow each other, for the sake of Linux 6.1's stack. */
static __always_inline void translate_received(context *ctx, struct packet *packet, __u32 stages)
{
	struct tracker *tracker = this_cpus_tracker();
	const struct translation *translation;
	int plan;

	if (!tracker)
		return;
	if (unlikely(key_get(packet, FIELD_HEADERS) & HAS_ICMP))
		translate_quote(ctx, packet, tracker);
	if (!(key_get(packet, FIELD_HEADERS) & HAS_TCP))
		return;
	plan = plan_translation(ctx, packet, tracker, stages);
	if ((plan & TRANSLATING_COOKIE && redeem_cookie(ctx, packet, tracker)) ||
	    !(plan & TRANSLATING_SEGMENT) || !(translation = translation_at(tracker->flow)))
		return;
	packet->is_proxied = translation->flags & TRANSLATION_PROXIED;
	translate_segment(ctx, packet, tracker, translation);
}
