/* The tracker's two parts in the path of a sent packet: before the policy, and after it. */
#pragma once

#include "conntrack/dhcp.h"
#include "conntrack/stages.h"

/* Whether it keeps the host on the network, and is of no concern to the tracker. */
static __always_inline bool leaves_untracked(const struct packet *packet, __u32 stages)
{
	return packet->essential && stages & STAGE_ESSENTIALS && packet->class != CLASS_UDP;
}

static __always_inline bool is_from_own_dhcp_client(context *ctx, const struct packet *packet)
{
	return is_to_dhcp_server(packet) && !key_get(packet, FIELD_FRAGMENT) &&
	       key_get(packet, FIELD_SRC_PORT) ==
		       (packet->ipv6 ? DHCPV6_CLIENT_PORT : DHCP_CLIENT_PORT) &&
	       !forwarded_from(ctx);
}

/* Whether a socket of the host's has sent the segment, as part of a connection. */
static __always_inline bool is_from_own_socket(context *ctx)
{
	struct test_run *control = test_run();

	if (forwarded_from(ctx))
		return false;
	if (control)
		return control->has_socket;
#ifdef AT_TC
	const struct bpf_sock *socket = ctx->sk;

	return socket && socket->state != BPF_TCP_CLOSE;
#else
	/* Clang would not pass on an argument that is unused, and the verifier asks for it. */
	barrier_var(ctx);
	return false;
#endif
}

/* What the rules take a segment for that fits no connection, although the tracker believes it. */
__verified_alone int judge_sent_stray(context *ctx, const struct tracker *tracker)
{
	const struct connection *connection;

	if (!tracker)
		return STATE_INVALID;
	connection = connection_found(tracker);
	if (connection && connection->phase == PHASE_DELETED)
		return STATE_INVALID;
	if (tracker->message.control & TCP_RST)
		return refused_connection(tracker) ? STATE_ESTABLISHED : STATE_INVALID;
	if (is_from_own_socket(ctx))
		return STATE_ESTABLISHED;
	if (tracker->message.state != STATE_INVALID)
		return tracker->message.state;
	/* As in netfilter, a connection from before is new to the rules, and is then picked up. */
	return !connection && !(tracker->message.control & TCP_SYN) ? STATE_NEW : STATE_INVALID;
}

/* Gives the packet its state. Only rules have a use for what a later fragment inherits. */
__verified_alone int recognize_sent(context *ctx, struct packet *packet, __u32 stages)
{
	struct tracker *tracker = this_cpus_tracker();
	struct message *message;
	int state;

	if (!packet || !tracker)
		return 0;
	message = &tracker->message;
	start_message(message, stages);
	if (unlikely(key_get(packet, FIELD_FRAGMENT)) && stages & STAGE_SENT_RULES)
		look_up_fragment(ctx, packet, stages, now_in_ticks());
	if (!(stages & STAGE_TRACKING))
		return 0;
	message->state = state = likely(!packet->later_fragment) ? judge(ctx, packet, tracker)
								 : judge_later_fragment(packet);
	if (!(stages & STAGE_SENT_RULES))
		return 0;
	if (message->role == ROLE_SEGMENT &&
	    unlikely(state == STATE_INVALID || message->is_stranger))
		state = judge_sent_stray(ctx, tracker);
	set_state(packet, state);
	packet->proves_source = message->is_proven & !(message->control & TCP_RST);
	return 0;
}

/* Takes note of what the policy has done. Returns whether the packet may be a question. */
__verified_alone bool note_sent(context *ctx, const struct packet *packet, __u32 stages,
				enum result result)
{
	struct tracker *tracker = this_cpus_tracker();
	struct message *message;

	if (!packet || !tracker || !note_result(packet, result, stages & STAGE_SENT_RULES) ||
	    !(stages & STAGE_TRACKING))
		return false;
	message = &tracker->message;
	message->excess = 0;
	message->is_own = !forwarded_from(ctx);
	/* What is picked up may answer a flood, so it counts as begun at the far end. */
	message->origin = opens(message) ? forwarded_from(ctx) : hooked_device(ctx);
	note_packet(tracker);
	return packet->class != CLASS_TCP && !packet->later_fragment;
}

static __always_inline void conclude_sent(context *ctx, const struct packet *packet, __u32 stages,
					  enum result result)
{
	struct tracker *tracker;

	if (likely(!note_sent(ctx, packet, stages, result)) || !(tracker = this_cpus_tracker()))
		return;
	if (unlikely(is_to_dhcp_server(packet))) {
		if (!tracker->message.is_own)
			return;
		describe_transaction(ctx, packet, tracker, true);
	} else if (likely(!asks_group(ctx, packet, tracker))) {
		return;
	}
	note_question(tracker);
}
