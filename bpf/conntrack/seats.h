/* Limits on connections, by the seats that `crates/abi/src/seats.rs` describes. */
#pragma once

#include "conntrack/tracker.h"
#include "flood/limit.h"

/* For so long after its claim, another CPU may still be adding a seat's flow to the table. */
#define CLAIMING_NANOSECONDS 20000

/* Made when first needed, with as many entries as the flow table has places. */
struct seat_map {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(struct seat_key));
	__uint(value_size, sizeof(struct seat));
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct seat_map);
} seats SEC(".maps");

struct seat_search {
	struct seat_key key;
	/* What a seat that the packet takes will say. */
	struct seat seat;
	__u32 count;
	__u32 tick;
	bool takes;
	bool has_found;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct seat_search);
} seat_searches SEC(".maps");

static __always_inline bool is_open(const struct connection *connection, __u32 tick)
{
	return connection->expires > tick && connection->phase < PHASE_CLOSED;
}

/* The number in the seats that a flow's connection has in this direction, or 0. */
static __always_inline __u32 claim_of(const struct flow *flow, __u32 tick)
{
	return is_open(&flow->connection, tick) && flow->connection.flags & CONNECTION_COUNTED
		       ? flow->claims[IS_SENDING]
		       : 0;
}

__verified_alone int has_holder_in(__u32 index, __u32 tag, __u32 claim, __u32 tick)
{
	const struct flow_bucket *bucket = bucket_at(index);

	if (!bucket)
		return false;
#pragma unroll
	for (int way = 0; way < FLOW_WAYS; way++)
		if (bucket->labels[way] >> 32 == tag &&
		    claim_of(&bucket->flows[way], tick) == claim)
			return true;
	return false;
}

/* Returns whether the seat that a search comes to at this turn is free. */
__verified_alone int try_seat(__u32 turn)
{
	struct seat_search *search = bpf_map_lookup_elem(&seat_searches, &(__u32){0});
	void *map = bpf_map_lookup_elem(&seats, &(__u32){0});
	struct seat *seat;
	__u64 claimed_at;

	if (!search || !map)
		return false;
	search->key.number = (search->seat.tag / 2 + turn) % search->count;
	seat = bpf_map_lookup_elem(map, &search->key);
	if (!seat)
		return search->has_found =
			       !search->takes ||
			       !bpf_map_update_elem(map, &search->key, &search->seat, BPF_NOEXIST);
	claimed_at = *(volatile __u64 *)&seat->claimed_at;
	if (search->seat.claimed_at - claimed_at - 1 < CLAIMING_NANOSECONDS ||
	    has_holder_in(seat->buckets[0], seat->tag, seat->claim, search->tick) ||
	    has_holder_in(seat->buckets[1], seat->tag, seat->claim, search->tick))
		return false;
	if (search->takes) {
		if (__sync_val_compare_and_swap(&seat->claimed_at, claimed_at,
						search->seat.claimed_at) != claimed_at)
			return false;
		*seat = search->seat;
	}
	return search->has_found = true;
}

static long try_seats(__u32 turn, void *unused)
{
	return bounded(try_seat(turn), 1);
}

/* Sets up the search, if the packet that was judged last would open a connection with no seat. */
__verified_alone bool needs_seat(const struct guard *guard, const struct packet *packet)
{
	struct seat_search *search = bpf_map_lookup_elem(&seat_searches, &(__u32){0});
	struct tracker *tracker = this_cpus_tracker();
	struct member source = {};
	struct address address;
	struct flow_place place;

	if (!guard || !packet || !search || !tracker || tracker->message.role == ROLE_ALONE ||
	    key_get(packet, FIELD_STATE) != STATE_NEW ||
	    (is_still_there(&tracker->search, tracker->flow, &place) &&
	     claim_of(place.flow, tracker->search.tick)))
		return false;
	address = address_in(packet, false);
	if (guard->flags & GUARD_PER_SOURCE)
		source = source_of(guard, 0, &address);
	search->key = (struct seat_key){
		guard->identity, {source.address[0], source.address[1]}, source.set};
	search->count = guard->depth;
	search->tick = tracker->search.tick;
	search->has_found = false;
	/* An audited rule and an enforced one may both count the packet. */
	search->seat = (struct seat){now(),
				     {tracker->search.buckets[0], tracker->search.buckets[1]},
				     tracker->search.tag,
				     tracker->message.claim ?: bpf_get_prandom_u32() | 1};
	return true;
}

/* Whether the search that has been set up finds a seat. With `takes`, that is then the packet's. */
__verified_alone bool find_seat(bool takes)
{
	struct seat_search *search = bpf_map_lookup_elem(&seat_searches, &(__u32){0});
	void *map = bpf_map_lookup_elem(&seats, &(__u32){0});
	struct tracker *tracker = this_cpus_tracker();
	const struct seat *last;

	if (!search || !map || !tracker)
		return false;
	search->key.number = SEAT_OF_LAST_SEARCH;
	last = search->count > SEATS_ALWAYS_SEARCHED ? bpf_map_lookup_elem(map, &search->key)
						     : NULL;
	if (last && search->seat.claimed_at - last->claimed_at <
			    (__u64)search->count * FULL_NANOSECONDS_PER_SEAT)
		return false;

	search->takes = takes;
	bpf_loop(search->count, try_seats, NULL, 0);
	if (search->has_found && takes)
		tracker->message.claim = search->seat.claim;
	if (!search->has_found && search->count > SEATS_ALWAYS_SEARCHED) {
		search->key.number = SEAT_OF_LAST_SEARCH;
		bpf_map_update_elem(map, &search->key, &search->seat, BPF_ANY);
	}
	return search->has_found;
}

static __always_inline bool is_within_connections(const struct guard *guard,
						  const struct packet *packet, bool takes)
{
	return !needs_seat(guard, packet) || find_seat(takes);
}

/* Makes the seats that a packet has claimed its connection's. */
static __always_inline void keep_claim(struct flow *flow, __u32 claim)
{
	if (!(flow->connection.flags & CONNECTION_COUNTED))
		flow->claims[!IS_SENDING] = 0;
	flow->claims[IS_SENDING] = claim;
	flow->connection.flags |= CONNECTION_COUNTED;
}
