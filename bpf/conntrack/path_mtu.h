/*
 * Keeps path MTU discovery working under a policy that drops what it does not name. "Packet too
 * big" passes if the rules would pass an answer to the packet that it quotes.
 */
#pragma once

#include "conntrack/tracker.h"
#include "flood/guard.h"

static __always_inline void swap_addresses(struct packet *packet)
{
	__u64 *words = &packet->key[WORD_ADDRESSES], high = words[0], low = words[1];

	if (!packet->ipv6) {
		words[0] = high << 32 | high >> 32;
		return;
	}
	words[0] = words[2];
	words[1] = words[3];
	words[2] = high;
	words[3] = low;
}

/* Sets the answer's transport fields from the quoted ports, or ICMP type. Returns if it has one. */
static __always_inline bool describe_transport(struct packet *answer, __u16 first, __u16 second)
{
	__u32 protocol = key_get(answer, FIELD_PROTOCOL), type = first >> 8;
	__u32 request = answer->ipv6 ? ICMPV6_ECHO_REQUEST : ICMP_ECHO_REQUEST;
	__u32 reply = answer->ipv6 ? ICMPV6_ECHO_REPLY : ICMP_ECHO_REPLY;

	if (protocol == (answer->ipv6 ? PROTOCOL_ICMPV6 : PROTOCOL_ICMP)) {
		key_set(answer, FIELD_HEADERS, HAS_ICMP);
		key_set(answer, FIELD_ICMP_TYPE, type == request ? reply : request);
		return type == request || type == reply;
	}
	if (protocol == PROTOCOL_TCP) {
		key_set(answer, FIELD_HEADERS, HAS_TCP);
		key_set(answer, FIELD_TCP_FLAGS, TCP_ACK);
		key_set(answer, FIELD_EXTENT, USUAL_VALUE);
	} else if (protocol == PROTOCOL_UDP) {
		key_set(answer, FIELD_HEADERS, HAS_UDP);
		key_set(answer, FIELD_EXTENT, USUAL_VALUE);
		key_set(answer, FIELD_UDP_CHECKSUM, USUAL_VALUE);
	} else if (protocol != PROTOCOL_SCTP) {
		return true;
	}
	key_set(answer, FIELD_HEADERS, HAS_PORTS);
	key_set(answer, FIELD_SRC_PORT, second);
	key_set(answer, FIELD_DST_PORT, first);
	return true;
}

/* Describes an answer to what an error quotes, come the same way. Returns if there can be one. */
__verified_alone int describe_answer(context *ctx, const struct packet *error,
				     struct packet *answer)
{
	__be16 words[QUOTED_BYTES / 2] = {};

	if (!error || !answer || key_get(error, FIELD_FRAGMENT) ||
	    !parse_quote(ctx, error, answer) ||
	    answer->transport_offset + QUOTED_BYTES > error->ip_end ||
	    frame_load_bytes(ctx, answer->transport_offset, words, sizeof(words)))
		return false;
	swap_addresses(answer);
	answer->key[WORD_RARE] = error->key[WORD_RARE];
	answer->key[WORD_MACS] = error->key[WORD_MACS];
	answer->key[WORD_MACS + 1] = error->key[WORD_MACS + 1];
	key_set(answer, FIELD_INTERFACE, key_get(error, FIELD_INTERFACE));
	key_set(answer, FIELD_VLAN, key_get(error, FIELD_VLAN));
	key_set(answer, FIELD_STATE, STATE_ESTABLISHED);
	return describe_transport(answer, bpf_ntohs(words[0]), bpf_ntohs(words[1]));
}

static __always_inline bool would_pass(context *ctx, const struct page *first,
				       const struct packet *packet)
{
	struct walk trial = start_walk(chain_of(first), packet);
	const struct guard *guard;

	finish_walk(ctx, first, packet, &trial);
	guard = trial.action & ACTION_GUARDED ? guard_at(first, trial.action) : NULL;
	return !((guard ? guard->then : trial.action) & ACTION_DROP);
}

/* Whether a "packet too big" is about a flow that the policy passes. */
static __always_inline bool concerns_passed_flow(context *ctx, const struct page *first,
						 const struct packet *error)
{
	struct tracker *tracker = this_cpus_tracker();
	struct packet *answer;

	if (!tracker || (header_of(first)->stages & STAGE_TRACKING &&
			 key_get(error, FIELD_STATE) != STATE_RELATED))
		return false;
	answer = &tracker->subject;
	if (!describe_answer(ctx, error, answer))
		return false;
	if (would_pass(ctx, first, answer))
		return true;
	if (!(key_get(answer, FIELD_HEADERS) & HAS_TCP))
		return false;
	/* A rule that answers SYNs need match only the SYN to admit a connection. */
	key_replace(answer, FIELD_TCP_FLAGS, TCP_SYN);
	key_replace(answer, FIELD_STATE, STATE_NEW);
	return would_pass(ctx, first, answer);
}
