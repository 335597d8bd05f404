/* `modulate_sequence`: gives a new connection a translation by two secret numbers. */
#pragma once

#include "base/generation.h"
#include "translate/cookie.h"
#include "translate/numbers.h"

/* Whether `scrub`, or the action that a packet has passed by, has the operator. */
static __always_inline bool wants_modulation(const struct page *first, __u32 action)
{
	const struct page *page = action >> LINK_LINE_SHIFT ? page_of(first, action) : NULL;

	return (!IS_SENDING && wants(&header_of(first)->scrub, OPERATOR_MODULATE_SEQUENCE)) ||
	       (page && wants(line_at(page, action), OPERATOR_MODULATE_SEQUENCE));
}

/* Whether a SYN is the first of its connection to come by. A router has received what it sends. */
static __always_inline bool is_first_syn(const struct tracker *tracker)
{
	const struct connection *connection = connection_found(tracker);

	if (!connection || connection->phase >= PHASE_CLOSED)
		return true;
	return IS_SENDING && connection->phase == PHASE_OPENING &&
	       connection->opener == tracker->search.side &&
	       !(connection->flags & (CONNECTION_TRANSLATED | CONNECTION_OFFER_SENT));
}

/*
 * For a packet that has passed the policy, and is yet to be noted. The numbers depend on the
 * addresses and ports alone, so a port that is used again still sees them rise (RFC 6528).
 */
__verified_alone int choose_modulation(context *ctx, const struct page *first,
				       struct packet *packet, __u32 action)
{
	struct tracker *tracker = this_cpus_tracker();
	struct translation *translation;
	__u64 hash;

	if (!first || !packet || !tracker)
		return 0;
	/* `scrub` has made it match another rule. */
	if (unlikely(tracker->message.is_for_proxy) && tracker->message.role == ROLE_SEGMENT)
		look_up(tracker, packet);
	if (tracker->message.role != ROLE_SEGMENT || !is_pure_syn(tracker->message.control) ||
	    !wants_modulation(first, action) || !is_first_syn(tracker))
		return 0;
	survey_options(ctx, packet, tracker->message.control, &tracker->survey);
	if (tracker->survey.is_signed)
		return 0;
	translation = &tracker->translation;
	hash = secret_hash(packet, 0, 0, FOR_MODULATION);
	if (!packet->is_vouched_for)
		*translation = (struct translation){.to_outside = hash >> 32,
						    .outside = tracker->search.side ^ IS_SENDING};
	translation->to_inside = hash;
	translation->flags |= TRANSLATION_MODULATED;
	tracker->message.is_translated = true;
	if (IS_SENDING)
		return 0;
	tracker->message.sequence += translation->to_inside;
	packet->operators |= OPERATOR_BIT(MODULATE_SEQUENCE);
	return shift_number(ctx, TCP_FIELD(packet, sequence), translation->to_inside);
}

/* A sent SYN is translated later, with all other segments. */
static __always_inline void modulate(context *ctx, const struct page *first, struct packet *packet,
				     __u32 action)
{
	finish_rewriting(ctx, packet, choose_modulation(ctx, first, packet, action));
}
