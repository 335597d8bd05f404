/* The IDS's kernel stage: decides whether user space has to see a packet. Doubt always goes up. */
#pragma once

#include "cargo.h"
#include "clock.h"
#include "counters.h"
#include "encapsulation.h"
#include "order.h"

/* In ticks. A flow that has expired starts again, and so starts up. */
#define SHORT_LIFETIME 60
#define UDP_LIFETIME 330
#define TCP_LIFETIME 660
/* User space hears of a busy flow this often, or else it would forget it. */
#define HEARTBEAT 28

/* Whether user space has handed the flow back under these signatures, if only too late. */
static __always_inline bool has_scope(const struct scratch *scratch)
{
	return scratch->hand_back >> 32 == scratch->hint.generation;
}

static __always_inline __u32 lifetime_of(const struct flow *flow, const struct packet *packet)
{
	const struct watch *sides = flow->sides;

	if (!sides[0].progress.packets || !sides[1].progress.packets ||
	    (sides[0].flags & sides[1].flags & WATCH_CLOSING))
		return SHORT_LIFETIME;
	return packet->class == CLASS_TCP ? TCP_LIFETIME : UDP_LIFETIME;
}

/*
 * The steps of a watch are functions that are called one after another, because Linux 6.1 allows a
 * chain of calls only 512 bytes of stack.
 */

/* Starts to fetch all of the flow at once, from the place that it most likely has. */
__verified_alone int fetch_flow(const struct flow_search *search)
{
	const volatile struct flow_bucket *bucket = search ? bucket_at(search->buckets[0]) : NULL;
	const volatile struct flow *flow;

	if (!bucket)
		return 0;
	flow = &bucket->flows[preferred_way(search, 0)];
	(void)bucket->labels[0];
	(void)flow->serial;
	(void)flow->connection.expires;
	(void)flow->sides[0].needed;
	(void)flow->scopes_digest;
	(void)flow->tails[bounded(search->side, 1)][0];
	return 0;
}

/* Sets the hint's owner, generation and flow. Returns the interest of a packet that has no flow. */
__verified_alone int locate(const struct packet *packet, struct scratch *scratch,
			    const struct prefilter *header, const struct port *port)
{
	__u32 protocol, vlan;
	struct hint *hint;

	if (!packet || !scratch || !header || !port)
		return INTEREST_DOUBT;
	hint = &scratch->hint;
	vlan = port->flags & PORT_SEPARATES_VLANS ? key_get(packet, FIELD_VLAN) : 0;
	describe_flow(packet, &scratch->search, vlan, now_in_ticks());
	hint->owner = scratch->search.owner;
	hint->generation = header->generation;

	if (unlikely(is_to_tunnel(packet)))
		return INTEREST_DOUBT;
	if (likely(key_get(packet, FIELD_HEADERS) & (HAS_TCP | HAS_UDP))) {
		fetch_flow(&scratch->search);
		hint->flow = find_flow(&scratch->search);
		if (unlikely(hint->flow == NO_FLOW))
			hint->flow = add_flow(&scratch->search);
		return INTEREST_NO_ROOM;
	}
	if (key_get(packet, FIELD_FRAGMENT))
		return INTEREST_DOUBT;
	protocol = key_get(packet, FIELD_PROTOCOL);
	if (header->protocols[bounded(protocol / 64, 3)] >> protocol % 64 & 1)
		return INTEREST_HEADER;
	return header->everything || hint->flags & HINT_OFFLOADED ? INTEREST_FORCED : INTEREST_NONE;
}

static __always_inline void copy_tail(__u64 *to, const __u64 *from)
{
#pragma unroll
	for (int word = 0; word < TAIL_BYTES / sizeof(*to); word++)
		((volatile __u64 *)to)[word] = ((const volatile __u64 *)from)[word];
}

/* Counts the packet, puts the flow's state into the hint, and starts the scan. */
__verified_alone int open_watch(const struct packet *packet, struct scratch *scratch,
				struct flow *flow)
{
	struct watch *sender, *receiver;
	struct hint *hint;
	struct scan *scan;
	__u64 side;

	if (!packet || !scratch || !flow)
		return 0;
	hint = &scratch->hint;
	scan = &scratch->scan;
	side = bounded(scratch->search.side, 1);
	sender = &flow->sides[side];
	receiver = &flow->sides[bounded(side ^ 1, 1)];

	sender->progress.packets++;
	sender->progress.bytes += packet->frame_length;
	hint->sender = sender->progress;
	hint->receiver = receiver->progress;
	hint->sender_flags = sender->flags;
	hint->receiver_flags = receiver->flags;
	hint->tail_length = sender->tail_length;
	if (sender->tail_length)
		copy_tail(hint->tail, flow->tails[side]);

	scratch->hand_back = *(volatile __u64 *)&flow->hand_back;
	scan->scope = flow->scopes[side];
	scan->first = TAIL_BYTES - hint->tail_length;
	scan->interest = INTEREST_NONE;
	scan->lasts = scan->reads_stream = false;
	return 0;
}

static __always_inline void search_packet(struct scratch *scratch,
					  const struct search_tables *tables)
{
	__u32 begun;

	search_heads(scratch, tables, TAIL_BYTES);
	if (!scratch->cargo.length)
		return;
	begun = scratch->hint.sender.message_bytes;
	if (unlikely(begun && begun < HEAD_BYTES))
		search_heads(scratch, tables, TAIL_BYTES - begun);
	search_payload(scratch, tables, begun);
}

/* Moves the sender's stream past the segment that has been searched. */
__verified_alone int advance_watch(struct scratch *scratch, struct flow *flow)
{
	int interest;
	__u32 before;
	__u64 side;

	if (!scratch || !flow)
		return 0;
	side = bounded(scratch->search.side, 1);
	before = flow->sides[side].progress.next_sequence;
	interest = follow_segment(&flow->sides[side], &flow->sides[bounded(side ^ 1, 1)],
				  &scratch->cargo);
	if (flow->sides[side].progress.next_sequence != before)
		copy_tail(flow->tails[side],
			  (const __u64 *)text_at(scratch, scratch->cargo.length));
	if (scratch->scan.lasts)
		flow->sides[side].keep = KEEP_BYTES;
	if (!scratch->scan.reads_stream &&
	    (interest == INTEREST_HEADER || interest == INTEREST_AFTER_HIT))
		interest = INTEREST_NONE;
	if (scratch->scan.interest == INTEREST_NONE)
		scratch->scan.interest = interest;
	return 0;
}

/* Returns the interest that the packet has, of its own or for its flow's sake, and numbers it. */
__verified_alone int close_watch(struct scratch *scratch, struct flow *flow, bool forced)
{
	struct watch *sender;
	struct hint *hint;
	int interest;
	__u64 side;

	if (!scratch || !flow)
		return INTEREST_DOUBT;
	hint = &scratch->hint;
	side = bounded(scratch->search.side, 1);
	sender = &flow->sides[side];
	interest = scratch->scan.interest;
	if (interest == INTEREST_NONE) {
		if (forced)
			interest = INTEREST_FORCED;
		else if (sender->progress.packets == 1 ||
			 (__s32)(scratch->search.tick - flow->last_shown) > HEARTBEAT)
			interest = INTEREST_CONTROL;
		else if (!has_scope(scratch) ||
			 precedes(scratch->hand_back, flow->sides[0].needed) ||
			 precedes(scratch->hand_back, flow->sides[1].needed))
			interest = INTEREST_FLOW_UP;
	}
	if (likely(interest == INTEREST_NONE)) {
		if (sender->progress.next_sequence != hint->sender.next_sequence)
			sender->flags |= WATCH_UNSEEN;
		return interest;
	}
	hint->serial = __sync_fetch_and_add(&flow->serial, 1) + 1;
	hint->first_serial = flow->first_serial;
	hint->sequence_after = sender->progress.next_sequence;
	hint->flags |= side * HINT_SECOND_SIDE;
	if (sender->flags & WATCH_IN_SEQUENCE)
		hint->flags |= HINT_IN_SEQUENCE;
	if (interest != INTEREST_FLOW_UP || !has_scope(scratch))
		sender->needed = hint->serial;
	sender->flags &= ~WATCH_UNSEEN;
	flow->last_shown = scratch->search.tick;
	return interest;
}

/* Watches a packet of the flow that the hint names, and returns its interest. */
__verified_alone int watch_flow(context *ctx, const struct packet *packet, struct scratch *scratch,
				const struct search_tables *tables)
{
	const struct prefilter *header = (const void *)tables;
	struct flow_place place;

	if (!packet || !scratch || !tables || !flow_at(scratch->hint.flow, &place))
		return INTEREST_DOUBT;
	open_watch(packet, scratch, place.flow);
	if (likely(!key_get(packet, FIELD_FRAGMENT) && unload(ctx, packet, scratch))) {
		/* Without a scope nothing can be ruled out, so the packet counts as a hit. */
		if (has_scope(scratch))
			search_packet(scratch, tables);
		else
			scratch->scan.lasts = scratch->cargo.length != 0;
		if (packet->class == CLASS_TCP)
			advance_watch(scratch, place.flow);
	} else {
		scratch->scan.interest = INTEREST_DOUBT;
	}
	refresh_flow(&place, &scratch->search, lifetime_of(place.flow, packet));
	return close_watch(scratch, place.flow,
			   header->everything | (scratch->hint.flags & HINT_OFFLOADED));
}

/* Adds what the IDS needs to the scratch's hint, and HINT_INSPECT if it has to see the packet. */
static __always_inline void watch(context *ctx, const struct packet *packet,
				  struct scratch *scratch, const struct port *port)
{
	const struct search_tables *tables = prefilter_in_force();
	struct counters *all;
	__u64 interest;

	if (!tables)
		return;
	if (likely(packet->class != CLASS_NON_IP))
		interest = (__u32)locate(packet, scratch, (const struct prefilter *)tables, port);
	else if (has_ethernet(packet) && wraps_ip(ctx, packet->ip_offset))
		interest = INTEREST_DOUBT;
	else
		return;
	if (likely(scratch->hint.flow != NO_FLOW))
		interest = (__u32)watch_flow(ctx, packet, scratch, tables);
	if (interest != INTEREST_NONE) {
		scratch->hint.flags |= HINT_INSPECT;
	} else if (port->placement == PLACEMENT_INLINE && !(scratch->hint.flags & HINT_SENT) &&
		   unlikely(is_behind_held(scratch))) {
		join_queue(scratch);
		interest = INTEREST_ORDER;
	}
	all = this_cpus_counters();
	interest = opaque(interest);
	if (all && interest < INTEREST_COUNT)
		all->interests[interest] += packets_on_wire(packet);
}

/* Accounts for a packet that could not be sent to user space. */
__verified_alone int note_uninspected(const struct hint *hint)
{
	struct counters *all = this_cpus_counters();

	if (hint && all && hint->flags & HINT_INSPECT)
		all->uninspected++;
	return withdraw(hint);
}
