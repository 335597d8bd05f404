/* The IDS's kernel stage: decides whether user space has to see a packet. In doubt it punts. */
#pragma once

#include "base/clock.h"
#include "base/counters.h"
#include "inspect/encapsulation.h"
#include "inspect/history.h"
#include "inspect/ledger.h"
#include "inspect/order.h"
#include "inspect/payload.h"
#include "inspect/turns.h"

/* In ticks. A flow that has expired starts again, and so starts up. */
#define SHORT_LIFETIME 60
#define UDP_LIFETIME 330
#define TCP_LIFETIME 660

/* Whether user space has bypassed the flow under these signatures, if only too late. */
static __always_inline bool has_scope(const struct scratch *scratch)
{
	return scratch->bypass >> 32 == scratch->metadata.generation;
}

static __always_inline __u32 lifetime_of(const struct flow *flow, const struct packet *packet)
{
	const struct flow_side *sides = flow->sides;

	/* User space has yet to learn how far the stream has come. */
	if (sides[0].unseen || sides[1].unseen)
		return TCP_LIFETIME;
	if (!sides[0].progress.packets || !sides[1].progress.packets ||
	    (sides[0].flags & sides[1].flags & SIDE_CLOSING))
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
	(void)flow->busy_sides;
	(void)flow->scopes_digest;
	(void)flow->tails[bounded(search->side, 1)][0];
	return 0;
}

/* Sets the metadata's owner, generation and flow. Returns the interest of a packet that has no
 * flow. */
__verified_alone int locate(const struct packet *packet, struct scratch *scratch,
			    const struct prefilter *header, const struct port *port)
{
	__u32 protocol, vlan;
	struct metadata *metadata;

	if (!packet || !scratch || !header || !port)
		return INTEREST_DOUBT;
	metadata = &scratch->metadata;
	vlan = port->flags & PORT_SEPARATES_VLANS ? key_get(packet, FIELD_VLAN) : 0;
	describe_flow(packet, &scratch->search, vlan, now_in_ticks());
	metadata->owner = scratch->search.owner;
	metadata->generation = header->generation;

	if (unlikely(is_to_tunnel(packet)))
		return INTEREST_DOUBT;
	if (likely(key_get(packet, FIELD_HEADERS) & (HAS_TCP | HAS_UDP))) {
		fetch_flow(&scratch->search);
		metadata->flow = find_flow(&scratch->search);
		if (unlikely(metadata->flow == NO_FLOW))
			metadata->flow = add_flow(&scratch->search);
		return INTEREST_NO_ROOM;
	}
	if (key_get(packet, FIELD_FRAGMENT))
		return INTEREST_DOUBT;
	protocol = key_get(packet, FIELD_PROTOCOL);
	if (header->protocols[bounded(protocol / 64, 3)] >> protocol % 64 & 1)
		return INTEREST_HEADER;
	return header->everything || metadata->flags & METADATA_OFFLOADED ? INTEREST_FORCED
									  : INTEREST_NONE;
}

static __always_inline void copy_tail(__u64 *to, const __u64 *from)
{
#pragma unroll
	for (int word = 0; word < TAIL_BYTES / sizeof(*to); word++)
		((volatile __u64 *)to)[word] = ((const volatile __u64 *)from)[word];
}

/* Counts the packet, puts the flow's state into the metadata, and starts the scan. */
__verified_alone int begin_scan(const struct packet *packet, struct scratch *scratch,
				struct flow *flow)
{
	struct flow_side *sender, *receiver;
	struct metadata *metadata;
	struct scan *scan;
	__u64 side;

	if (!packet || !scratch || !flow)
		return 0;
	metadata = &scratch->metadata;
	scan = &scratch->scan;
	side = bounded(scratch->search.side, 1);
	sender = &flow->sides[side];
	receiver = &flow->sides[bounded(side ^ 1, 1)];

	if (unlikely((__s32)(scratch->search.tick - flow->last_heartbeat) > HEARTBEAT_TICKS ||
		     !(sender->progress.packets | receiver->progress.packets))) {
		flow->last_heartbeat = scratch->search.tick;
		metadata->flags |= METADATA_HEARTBEAT;
	}
	sender->progress.packets++;
	sender->progress.bytes += packet->frame_length;
	metadata->frame_bytes = packet->frame_length;
	metadata->unseen_microseconds = 0;
	metadata->sender_segment.unseen_flags = metadata->receiver_segment.unseen_flags = 0;
	metadata->sender = sender->progress;
	metadata->receiver = receiver->progress;
	metadata->receiver_flags = receiver->flags;
	metadata->sender_unseen = sender->unseen;
	metadata->receiver_unseen = receiver->unseen;
	if (sender->tail_length)
		copy_tail((__u64 *)scratch->bytes, flow->tails[side]);

	scratch->bypass = *(volatile __u64 *)&flow->bypass;
	scan->scope = flow->scopes[side];
	scan->first = TAIL_BYTES - sender->tail_length;
	scan->interest = INTEREST_NONE;
	return 0;
}

static __always_inline void search_packet(struct scratch *scratch,
					  const struct search_tables *tables)
{
	__u32 begun;

	search_heads(scratch, tables, TAIL_BYTES);
	if (!scratch->payload.length)
		return;
	begun = scratch->metadata.sender.message_bytes;
	if (unlikely(begun && begun < HEAD_BYTES))
		search_heads(scratch, tables, TAIL_BYTES - begun);
	search_payload(scratch, tables, begun);
}

/* The interest of a segment's payload, by what user space has said that it waits for. */
static __always_inline int awaited(const struct scope *scope, const struct payload *payload)
{
	if (scope->flags & SCOPE_AWAITED)
		return INTEREST_AFTER_HIT;
	if (scope->flags & SCOPE_LIMITED &&
	    precedes(scope->limit, payload->sequence + payload->length))
		return INTEREST_FLOW_UP;
	return INTEREST_NONE;
}

/* Moves the sender's stream past the segment that has been searched. */
__verified_alone int advance_stream(struct scratch *scratch, struct flow *flow)
{
	int interest;
	__u32 before;
	__u64 side;

	if (!scratch || !flow)
		return 0;
	side = bounded(scratch->search.side, 1);
	before = flow->sides[side].progress.next_sequence;
	interest = follow_segment(&flow->sides[side], &flow->sides[bounded(side ^ 1, 1)],
				  &scratch->payload);
	if (flow->sides[side].progress.next_sequence != before)
		copy_tail(flow->tails[side],
			  (const __u64 *)text_at(scratch, scratch->payload.length));
	if (interest == INTEREST_HEADER &&
	    !(has_scope(scratch) && scratch->scan.scope.flags & SCOPE_READS_STREAM))
		interest = INTEREST_NONE;
	if (interest == INTEREST_NONE && scratch->payload.length && has_scope(scratch))
		interest = awaited(&scratch->scan.scope, &scratch->payload);
	if (scratch->scan.interest == INTEREST_NONE)
		scratch->scan.interest = interest;
	return 0;
}

/*
 * Gives the scan the interest that the packet has for its flow's sake, if it has none of its own.
 * Returns whether user space has to answer it before anything passes unseen again.
 */
__verified_alone bool consider_flow(struct scratch *scratch, const struct flow *flow, bool forced)
{
	__u8 *interest;

	if (!scratch || !flow)
		return true;
	interest = &scratch->scan.interest;
	if (*interest != INTEREST_NONE)
		return true;
	if (forced) {
		*interest = INTEREST_FORCED;
	} else if (scratch->metadata.sender.packets == 1 ||
		   scratch->metadata.flags & METADATA_HEARTBEAT) {
		*interest = INTEREST_CONTROL;
	} else if (!has_scope(scratch)) {
		*interest = INTEREST_FLOW_UP;
	} else if (precedes(scratch->bypass, flow->sides[0].needed) ||
		   precedes(scratch->bypass, flow->sides[1].needed)) {
		*interest = INTEREST_FLOW_UP;
		/* The history must stay as it is until it has been read. */
		return scratch->metadata.sender_unseen;
	}
	return true;
}

/* Notes a packet that passes unseen, or numbers one that is punted. */
__verified_alone int end_scan(struct scratch *scratch, struct flow *flow, bool is_needed)
{
	struct flow_side *sender;
	struct metadata *metadata;
	__u64 side;

	if (!scratch || !flow)
		return 0;
	metadata = &scratch->metadata;
	side = bounded(scratch->search.side, 1);
	sender = &flow->sides[side];
	if (likely(scratch->scan.interest == INTEREST_NONE)) {
		__u32 gain = sender->progress.next_sequence - metadata->sender.next_sequence;

		sender->unseen = at_most((__u64)sender->unseen + gain, 0xffff);
		return 0;
	}
	metadata->serial = __sync_fetch_and_add(&flow->serial, 1) + 1;
	metadata->first_serial = flow->first_serial;
	metadata->sequence_after = sender->progress.next_sequence;
	metadata->message_after = sender->progress.message_bytes;
	metadata->flags |= side * METADATA_SECOND_SIDE;
	metadata->sender_flags = sender->flags;
	if (is_needed) {
		sender->needed = metadata->serial;
		metadata->flags |= METADATA_NEEDED;
	}
	sender->unseen = 0;
	return 0;
}

/* Gives the scan an interest if the packet may raise an event that some signature asks for. */
__verified_alone int check_packet(context *ctx, const struct packet *packet,
				  struct scratch *scratch, const struct flow *flow, __u32 checks)
{
	if (!packet || !scratch)
		return 0;
	copy_header(ctx, packet, scratch);
	if (scratch->scan.interest != INTEREST_NONE || !has_scope(scratch))
		return 0;
	if (checks & CHECK_SEGMENTS && packet->class == CLASS_TCP &&
	    !follows_plainly(packet, scratch, flow))
		scratch->scan.interest = INTEREST_DOUBT;
	else if (checks & CHECK_HEADERS &&
		 (has_unusual_ip_header(ctx, packet, checks) ||
		  (packet->class == CLASS_TCP && has_unusual_options(packet, scratch)) ||
		  (checks & CHECK_CHECKSUMS && !segment_bytes_of(ctx) &&
		   has_wrong_checksum(packet, scratch))))
		scratch->scan.interest = INTEREST_HEADER;
	return 0;
}

/* Watches a packet of the flow that the metadata names, and returns its interest. */
__verified_alone int prefilter_flow(context *ctx, const struct packet *packet,
				    struct scratch *scratch, const struct search_tables *tables)
{
	const struct prefilter *header = (const void *)tables;
	struct flow_place place;
	bool is_needed, is_segment = false;

	if (!packet || !scratch || !tables || !flow_at(scratch->metadata.flow, &place))
		return INTEREST_DOUBT;
	if (packet->class == CLASS_TCP)
		await_turn();
	begin_scan(packet, scratch, place.flow);
	if (likely(!key_get(packet, FIELD_FRAGMENT) && copy_payload(ctx, packet, scratch))) {
		if (has_scope(scratch))
			search_packet(scratch, tables);
		is_segment = packet->class == CLASS_TCP;
		if (is_segment)
			advance_stream(scratch, place.flow);
		if (header->checks & (CHECK_HEADERS | CHECK_SEGMENTS))
			check_packet(ctx, packet, scratch, place.flow, header->checks);
	} else {
		scratch->scan.interest = INTEREST_DOUBT;
	}
	is_needed =
		consider_flow(scratch, place.flow,
			      header->everything | (scratch->metadata.flags & METADATA_OFFLOADED));
	if (scratch->scan.interest == INTEREST_NONE && scratch->payload.length &&
	    scratch->scan.scope.flags & SCOPE_READS_STREAM && !add_to_history(ctx, scratch))
		scratch->scan.interest = INTEREST_FLOW_UP;
	if (header->checks & CHECK_SEGMENTS)
		add_to_ledger(packet, scratch, place.flow, is_segment);
	end_scan(scratch, place.flow, is_needed);
	if (packet->class == CLASS_TCP)
		end_turn(scratch, place.flow);
	refresh_flow(&place, &scratch->search, lifetime_of(place.flow, packet));
	return scratch->scan.interest;
}

/* The interest that a frame without a flow has for the sake of decoder events. */
__verified_alone int check_lone_frame(context *ctx, const struct packet *packet,
				      struct scratch *scratch, const struct prefilter *header)
{
	if (!packet || !scratch || !header || !(header->checks & CHECK_HEADERS))
		return INTEREST_NONE;
	if (packet->class != CLASS_NON_IP)
		return has_unusual_ip_header(ctx, packet, header->checks) ? INTEREST_HEADER
									  : INTEREST_NONE;
	if (!has_ethernet(packet))
		return INTEREST_NONE;
	/* The link must stay up while user space is away. */
	if (packet->essential || !(header->checks & CHECK_HOLDS_NON_IP))
		scratch->metadata.purpose = COPY_OF_PASSED;
	return INTEREST_HEADER;
}

/* Adds what the IDS needs to the scratch's metadata, and METADATA_INSPECT if it has to see the
 * packet. */
static __always_inline void run_prefilter(context *ctx, const struct packet *packet,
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
		interest = INTEREST_NONE;
	if (likely(scratch->metadata.flow != NO_FLOW)) {
		interest = (__u32)prefilter_flow(ctx, packet, scratch, tables);
	} else if (interest == INTEREST_NONE) {
		interest = (__u32)check_lone_frame(ctx, packet, scratch, (const void *)tables);
		if (interest == INTEREST_NONE && packet->class == CLASS_NON_IP)
			return;
	}
	if (interest != INTEREST_NONE) {
		scratch->metadata.flags |= METADATA_INSPECT;
	} else if (port->placement == PLACEMENT_INLINE && unlikely(is_behind_held(scratch))) {
		join_queue(scratch);
		interest = INTEREST_ORDER;
	}
	all = this_cpus_counters();
	interest = opaque(interest);
	if (all && interest < INTEREST_COUNT)
		all->interests[interest] += packets_on_wire(packet);
}

/* Accounts for a packet that could not be sent to user space. */
__verified_alone int note_uninspected(const struct metadata *metadata)
{
	struct counters *all = this_cpus_counters();

	if (metadata && all && metadata->flags & METADATA_INSPECT)
		all->uninspected++;
	return withdraw(metadata);
}
