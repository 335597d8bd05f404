/* Remembers which fragments of a datagram have passed, and what became of its first. */
#pragma once

#include "eviction.h"
#include "fragment.h"

/* In place of a VLAN, which no tag can have: keeps datagrams apart from connections. */
#define DATAGRAM_MARK 0xffff

/* The fragment in hand. */
struct piece {
	struct flow_search search;
	struct fragment fragment;
	__u32 flow;
	/* Its bounds, in units. */
	__u16 first;
	__u16 end;
	bool is_placed;
};

_Static_assert(sizeof(struct datagram) == sizeof(struct connection), "they share their place");

static __always_inline struct datagram *datagram_of(struct flow *flow)
{
	return (struct datagram *)&flow->connection;
}

/* A datagram in too many runs is taken to overlap, since there is no telling. */
__verified_alone int overlaps(const struct datagram *datagram, const struct piece *piece)
{
	if (!datagram || !piece || datagram->run_count >= DATAGRAM_RUNS)
		return true;
#pragma unroll
	for (int run = 0; run < DATAGRAM_RUNS; run++)
		if (piece->first < datagram->runs[run][1] && datagram->runs[run][0] < piece->end)
			return true;
	return false;
}

/* Notes in the packet whether it overlaps, and any verdict of its first. `spare` is scratch. */
__verified_alone int look_up_fragment(context *ctx, struct packet *packet, struct piece *piece,
				      struct packet *spare, __u32 tick)
{
	struct flow_place place;
	struct datagram *datagram;

	if (!packet || !piece || !spare)
		return 0;
	describe_fragment(ctx, packet, &piece->fragment);
	piece->first = piece->fragment.offset / FRAGMENT_UNIT;
	piece->end = piece->first +
		     (at_most(piece->fragment.length, MAX_IP_LENGTH) + FRAGMENT_UNIT - 1) /
			     FRAGMENT_UNIT;

	*spare = *packet;
	key_replace(spare, FIELD_SRC_PORT, piece->fragment.id >> 16);
	key_replace(spare, FIELD_DST_PORT, piece->fragment.id & 0xffff);
	/* In IPv6 only the first fragment shows what lies behind the extension headers. */
	if (packet->ipv6)
		key_replace(spare, FIELD_PROTOCOL, 0);
	describe_flow(spare, &piece->search, DATAGRAM_MARK, tick);
	/* Each direction numbers its own datagrams. */
	piece->search.key.rest |= (__u64)piece->search.side << (KEY_IPV6_SHIFT + 1);

	piece->flow = find_flow(&piece->search);
	packet->overlaps = piece->first == piece->end;
	if (piece->flow == NO_FLOW || !flow_at(piece->flow, &place))
		return 0;
	datagram = datagram_of(place.flow);
	if (overlaps(datagram, piece))
		packet->overlaps = true;
	if (packet->later_fragment && !packet->overlaps)
		packet->inherited = datagram->verdict;
	return 0;
}

/* Lengthens a run, if the piece lies right behind it or in front of it. */
__verified_alone int join_run(struct datagram *datagram, struct piece *piece, __u32 index)
{
	__u64 number = opaque(index);
	__u16 *run;

	if (!datagram || !piece || number >= DATAGRAM_RUNS || piece->is_placed)
		return 0;
	run = datagram->runs[number];
	if (!run[1]) {
		run[0] = piece->first;
		run[1] = piece->end;
		datagram->run_count++;
	} else if (run[1] == piece->first) {
		run[1] = piece->end;
	} else if (run[0] == piece->end) {
		run[0] = piece->first;
	} else {
		return 0;
	}
	piece->is_placed = true;
	return 0;
}

/* Takes note of a fragment whose fate is now known. */
__verified_alone int remember_fragment(const struct packet *packet, struct piece *piece,
				       __u32 status)
{
	bool passes = status == PROCEED || status == OFFLOAD;
	struct datagram *datagram;
	struct flow_place place;

	if (!packet || !piece || (!passes && packet->later_fragment))
		return 0;
	if (piece->flow == NO_FLOW) {
		/* What is dropped takes nobody's room. */
		piece->flow = passes ? add_flow_by_force(&piece->search) : add_flow(&piece->search);
		if (!is_still_there(&piece->search, piece->flow, &place))
			return 0;
		*datagram_of(place.flow) = (struct datagram){
			.expires = piece->search.tick + FRAGMENT_TICKS,
			.phase = PHASE_FRAGMENTS,
		};
		refresh_flow(&place, &piece->search, FRAGMENT_TICKS);
	} else if (!is_still_there(&piece->search, piece->flow, &place)) {
		return 0;
	}
	datagram = datagram_of(place.flow);
	if (!packet->later_fragment)
		datagram->verdict = passes ? status : DROP_FIRST_FRAGMENT_DROPPED;
	if (!passes || packet->overlaps)
		return 0;

	piece->is_placed = false;
#pragma unroll
	for (int run = 0; run < DATAGRAM_RUNS; run++)
		join_run(datagram, piece, run);
	datagram->units_seen += piece->end - piece->first;
	if (!piece->fragment.more_follow)
		datagram->units = piece->end;
	/* It is whole, and its id is free for the next. */
	if (datagram->units_seen == datagram->units)
		*place.label = 0;
	return 0;
}
