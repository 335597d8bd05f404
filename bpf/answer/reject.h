/* `reject`: answers TCP with a reset, and the rest with "port unreachable". */
#pragma once

#include "answer/segment.h"
#include "base/counters.h"
#include "base/rate.h"
#include "classify/sets.h"
#include "normalize/ip_screen.h"

#define ICMP_PORT_UNREACHABLE 3
#define ICMPV6_PORT_UNREACHABLE 4

struct answer_rates {
	struct bucket all;
	struct bucket groups[ANSWER_GROUPS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct answer_rates);
} answer_rates SEC(".maps");

/* A source that floods uses up its group's half of the rate, and leaves the rest to others. */
__verified_alone bool is_within_answer_rate(const struct packet *packet)
{
	const __u64 cost = (__u64)ANSWER_NANOSECONDS << TIME_SHIFT, depth = ANSWER_BURST * cost;
	struct answer_rates *rates = bpf_map_lookup_elem(&answer_rates, &(__u32){0});
	struct counters *all = this_cpus_counters();
	__u64 time = now() << TIME_SHIFT, source;

	if (!packet || !rates || !all)
		return false;
	source = packet->ipv6 ? packet->key[WORD_ADDRESSES] ^ packet->key[WORD_ADDRESSES + 1]
			      : key_get(packet, FIELD_SRC4);
	if (charge(&rates->groups[bounded(fold64(source), ANSWER_GROUPS - 1)], 2 * cost, depth,
		   time) &&
	    charge(&rates->all, cost, depth, time))
		return true;
	all->unanswered_rejects++;
	return false;
}

/* No error is answered, and nothing that many hosts would answer, or that names no one sender. */
__verified_alone bool deserves_answer(context *ctx, const struct packet *packet)
{
	const __u64 *source;

	if (!packet || packet->later_fragment || packet->tiny_fragment || goes_to_many(packet) ||
	    source_is_impossible(packet))
		return false;
	source = &packet->key[WORD_ADDRESSES];
	if (packet->ipv6 ? !(source[0] | source[1]) : !key_get(packet, FIELD_SRC4))
		return false;
	if (key_get(packet, FIELD_HEADERS) & HAS_ICMP &&
	    role_of_icmp(packet->ipv6, key_get(packet, FIELD_ICMP_TYPE)) != ROLE_REQUEST)
		return false;
	return !(key_get(packet, FIELD_TCP_FLAGS) & TCP_RST) && is_answerable(ctx, packet);
}

/* The reset that RFC 9293 gives for a segment of no connection. */
__verified_alone bool write_reset(context *ctx, const struct packet *packet)
{
	struct outline reset = {.flags = TCP_RST, .goes_back = true};
	__u16 control;

	if (!packet)
		return false;
	control = read_control(ctx, packet);
	if (control & TCP_ACK) {
		reset.sequence = read32(ctx, TCP_FIELD(packet, acknowledgment)) +
				 packet->acknowledgment_shift;
	} else {
		reset.acknowledgment =
			read32(ctx, TCP_FIELD(packet, sequence)) + segment_length(packet, control);
		reset.flags |= TCP_ACK;
	}
	return write_segment(ctx, packet, &reset);
}

/* It comes in the name of the packet's destination, since a bridge has no address. */
__verified_alone bool write_unreachable(context *ctx, const struct packet *packet)
{
	struct composition *made = this_cpus_composition();
	enum checksum_form form = checksum_form_of(ctx, packet);
	__u32 start, pseudo_header;
	__u64 last;

	if (!packet || !made || form == CHECKSUM_ASTRAY)
		return false;
	__builtin_memset(made->words, 0, sizeof(made->words));
	last = opaque((__u64)at_most(packet->ip_end - packet->ip_offset, MAX_QUOTE_BYTES) - 1);
	if (last >= MAX_QUOTE_BYTES ||
	    frame_load_bytes(ctx, packet->ip_offset, &made->words[2], last + 1))
		return false;
	made->length = sizeof(struct icmp_header) + last + 1;
	made->protocol = packet->ipv6 ? PROTOCOL_ICMPV6 : PROTOCOL_ICMP;
	made->goes_back = true;
	pseudo_header = (__u16)compose_ip_header(packet, made) * packet->ipv6;
	start = packet->ipv6 ? ICMPV6_UNREACHABLE << 8 | ICMPV6_PORT_UNREACHABLE
			     : ICMP_UNREACHABLE << 8 | ICMP_PORT_UNREACHABLE;
	made->words[0] =
		bpf_htonl(start << 16 | (__u16)~fold(pseudo_header + start +
						     sum_of(made->words, sizeof(made->words))));
	/* UDP's checksum would be completed in these unused bytes, and then comes out as a zero. */
	if (form == CHECKSUM_PENDING)
		made->words[1] = bpf_htonl(pseudo_header);
	return store_composition(ctx, packet);
}

/* From another link, a subnet's broadcast comes in a frame for the router alone. */
__verified_alone bool is_directed_broadcast(const struct packet *packet)
{
	struct member member = {host_set(SET_OF_BROADCASTS) | PART_IPV4, 1};

	if (!packet || packet->ipv6)
		return false;
	member.address[0] = key_get(packet, FIELD_DST4);
	return bpf_map_lookup_elem(&added, &member);
}

static __always_inline enum result reject(context *ctx, const struct packet *packet)
{
	if (!deserves_answer(ctx, packet) || is_directed_broadcast(packet) ||
	    !is_within_answer_rate(packet) || !checksums_pass(ctx, packet, route_of(ctx, packet)))
		return drop(DROP_REJECT);
	if (packet->class == CLASS_TCP ? write_reset(ctx, packet) : write_unreachable(ctx, packet))
		return transmit(DROP_REJECT);
	return drop(DROP_REJECT);
}
