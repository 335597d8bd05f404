/* The tracker's two parts in the path of a received packet: before the policy, and after it. */
#pragma once

#include "segment.h"
#include "tracker.h"

#define MAX_WINDOW_FIELD 0xffff

/* The receiver was told a lower scale than the sender uses, so the field makes up for it. */
static __always_inline void rescale(struct xdp_md *ctx, struct packet *packet,
				    struct tracker *tracker)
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

/* Puts the packet's state into its key, and notes what a fragment inherits. */
__verified_alone int recognize(struct xdp_md *ctx, struct packet *packet, __u32 stages)
{
	struct tracker *tracker = this_cpus_tracker();
	struct counters *all = this_cpus_counters();
	struct bench *control = bench();
	struct message *message;
	__u64 state;

	if (!packet || !tracker || !all)
		return 0;
	message = &tracker->message;
	*message = (struct message){.loose = stages & STAGE_LOOSE};
	if (unlikely(key_get(packet, FIELD_FRAGMENT)))
		look_up_fragment(ctx, packet, &tracker->piece, &tracker->subject, now_in_ticks());
	if (!(stages & STAGE_TRACKING)) {
		packet->inherited = 0;
		return 0;
	}

	if (likely(!packet->later_fragment))
		state = judge(ctx, packet, tracker);
	else if (packet->inherited)
		state = packet->inherited < DROP_COUNT ? STATE_INVALID : STATE_ESTABLISHED;
	else
		state = packet->overlaps ? STATE_INVALID : STATE_NEW;
	if (control && control->assumed_state)
		state = control->assumed_state - 1;
	state = bounded(state, STATE_COUNT - 1);
	message->state = state;
	key_set(packet, FIELD_STATE, state);
	all->states[state]++;
	if (control)
		control->state = 1 + state;
	if (unlikely(message->excess) && state == STATE_ESTABLISHED &&
	    !(message->control & TCP_SYN))
		rescale(ctx, packet, tracker);
	return 0;
}

/* Takes note of what the policy has done with that packet. */
__verified_alone int conclude(const struct packet *packet, __u32 status)
{
	struct tracker *tracker = this_cpus_tracker();
	struct bench *control = bench();
	struct message *message;

	if (!packet || !tracker || (control && control->leaves_no_trace))
		return 0;
	if (unlikely(key_get(packet, FIELD_FRAGMENT)))
		remember_fragment(packet, &tracker->piece, status);
	if (status != PROCEED && status != OFFLOAD)
		return 0;
	message = &tracker->message;
	message->excess = 0;
	if (unlikely(packet->operators & OPERATOR_BIT(ENFORCE_WSCALE)) &&
	    message->control & TCP_SYN && message->scale > packet->window_scale)
		message->excess = message->scale - packet->window_scale;
	remember(tracker);
	return 0;
}
