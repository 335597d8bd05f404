/* The tracker's two parts in the path of a received packet: before the policy, and after it. */
#pragma once

#include "conntrack/host_socket.h"
#include "conntrack/questions.h"
#include "conntrack/stages.h"
#include "normalize/segment.h"

/* The receiver was told a lower scale than the sender uses, so the field makes up for it. */
static __always_inline void rescale(context *ctx, struct packet *packet, struct tracker *tracker)
{
	const struct message *message = &tracker->message;
	__u16 window = at_most(message->window << message->excess % 16, MAX_WINDOW_FIELD);
	__u32 start = packet->transport_offset;

	survey_options(ctx, packet, message->control, &tracker->survey);
	if (window == message->window || tracker->survey.is_signed)
		return;
	packet->operators |= OPERATOR_BIT(ENFORCE_WSCALE);
	key_replace(packet, FIELD_EXTENT, window);
	frame_store16(ctx, start + offsetof(struct tcp_header, window), window);
	mend_checksum(ctx, packet, read16(ctx, start + offsetof(struct tcp_header, checksum)),
		      change(message->window, window));
}

/* Counts the packet's state, and puts it into its key. */
static __always_inline void settle(struct packet *packet, struct message *message, __u64 state)
{
	struct counters *all = this_cpus_counters();

	message->state = state = set_state(packet, state);
	if (likely(all))
		all->states[state] += packets_on_wire(packet);
}

/* Settles the packet's state, and notes what a fragment inherits; or returns that it is a stranger.
 */
__verified_alone int look_for_connection(context *ctx, struct packet *packet, __u32 stages)
{
	struct tracker *tracker = this_cpus_tracker();
	struct test_run *control = test_run();
	struct message *message;

	if (!packet || !tracker)
		return false;
	message = &tracker->message;
	start_message(message, stages);
	message->overheard = message->loose || (control && control->overhears);
	if (unlikely(key_get(packet, FIELD_FRAGMENT)))
		look_up_fragment(ctx, packet, stages, now_in_ticks());
	if (!(stages & STAGE_TRACKING))
		return false;

	message->state = likely(!packet->later_fragment) ? judge(ctx, packet, tracker)
							 : judge_later_fragment(packet);
	if (unlikely(message->is_stranger))
		return true;
	settle(packet, message, message->state);
	/* A RST need not acknowledge anything, and so has one number less to guess. */
	packet->proves_source = message->is_proven & !(message->control & TCP_RST);
	if (unlikely(message->excess) && message->state == STATE_ESTABLISHED &&
	    !(message->control & TCP_SYN))
		rescale(ctx, packet, tracker);
	return false;
}

__verified_alone int settle_stranger(context *ctx, struct packet *packet)
{
	struct tracker *tracker = this_cpus_tracker();

	if (!packet || !tracker)
		return 0;
	if (answers_for_group(packet, tracker)) {
		/* Any number may answer, and none of them begins a connection. */
		tracker->message.role = ROLE_ALONE;
		tracker->message.state = STATE_ESTABLISHED;
	} else if (tracker->message.role != ROLE_REPLY && is_known_to_host(ctx, packet)) {
		tracker->message.state = STATE_ESTABLISHED;
	}
	settle(packet, &tracker->message, tracker->message.state);
	return 0;
}

/* Gives the packet its state. Nested, the two calls would need more stack than Linux 6.1 allows. */
static __always_inline void recognize(context *ctx, struct packet *packet, __u32 stages)
{
	if (unlikely(look_for_connection(ctx, packet, stages)))
		settle_stranger(ctx, packet);
}

/* Takes note of what the policy has done with that packet. */
__verified_alone int conclude(const struct packet *packet, enum result result)
{
	struct tracker *tracker = this_cpus_tracker();
	struct message *message;

	if (!packet || !tracker || !note_result(packet, result, true))
		return 0;
	message = &tracker->message;
	message->excess = 0;
	message->origin = key_get(packet, FIELD_INTERFACE);
	message->is_translated |= packet->is_vouched_for;
	if (unlikely(packet->operators & OPERATOR_BIT(ENFORCE_WSCALE)) &&
	    message->control & TCP_SYN && message->scale > packet->window_scale)
		message->excess = message->scale - packet->window_scale;
	note_packet(tracker);
	return 0;
}
