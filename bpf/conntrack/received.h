/* The tracker's two parts in the path of a received packet: before the policy, and after it. */
#pragma once

#include "conntrack/datagram.h"
#include "conntrack/host_socket.h"
#include "conntrack/questions.h"
#include "conntrack/tracker.h"
#include "normalize/segment.h"

#define MAX_WINDOW_FIELD 0xffff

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
	struct test_run *control = test_run();

	if (control && control->assumed_state)
		state = control->assumed_state - 1;
	state = bounded(state, STATE_COUNT - 1);
	message->state = state;
	key_set(packet, FIELD_STATE, state);
	if (likely(all))
		all->states[state] += packets_on_wire(packet);
	if (control)
		control->state = 1 + state;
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
	*message = (struct message){.loose = stages & STAGE_LOOSE};
	message->overheard = message->loose || (control && control->overhears);
	if (unlikely(key_get(packet, FIELD_FRAGMENT)))
		look_up_fragment(ctx, packet, stages, now_in_ticks());
	if (!(stages & STAGE_TRACKING))
		return false;

	if (likely(!packet->later_fragment))
		message->state = judge(ctx, packet, tracker);
	else if (packet->inherited)
		message->state = is_drop(packet->inherited) ? STATE_INVALID : STATE_ESTABLISHED;
	else
		message->state = packet->overlaps ? STATE_INVALID : STATE_NEW;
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
	struct test_run *control = test_run();
	struct message *message;

	if (!packet || !tracker || (control && control->leaves_no_trace))
		return 0;
	if (result != RESULT_PASS && result != RESULT_HOLD)
		return unlikely(key_get(packet, FIELD_FRAGMENT)) ? note_dropped_fragment(packet)
								 : 0;
	if (unlikely(key_get(packet, FIELD_FRAGMENT)))
		note_passed_fragment(packet, result);
	message = &tracker->message;
	message->excess = 0;
	message->origin = key_get(packet, FIELD_INTERFACE);
	if (unlikely(packet->operators & OPERATOR_BIT(ENFORCE_WSCALE)) &&
	    message->control & TCP_SYN && message->scale > packet->window_scale)
		message->excess = message->scale - packet->window_scale;
	remember(tracker);
	return 0;
}
