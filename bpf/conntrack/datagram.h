/* Remembers which fragments of a datagram have passed, and what became of its first. */
#pragma once

#include "parse/fragment.h"

/* Where a datagram or a fragment keeps a result, 0 says that it has none. */
_Static_assert(RESULT_FIRST_DROP + DROP_RULE == 0, "0 must be a result that is never inherited");

#define DATAGRAM_MAP(name, record)                   \
	struct {                                     \
		__uint(type, BPF_MAP_TYPE_LRU_HASH); \
		__uint(max_entries, MAX_DATAGRAMS);  \
		__type(key, struct datagram_key);    \
		__type(value, struct record);        \
	} name SEC(".maps")

/* Two maps, so that a flood which is dropped takes no room from the datagrams that pass. */
DATAGRAM_MAP(datagrams, datagram);
DATAGRAM_MAP(refusals, refusal);

/* The fragment in hand. */
struct piece {
	struct datagram_key key;
	struct fragment fragment;
	__u32 tick;
	/* Its bounds, in units. */
	__u16 first;
	__u16 end;
	/* One more than the index of the run that it continues, and of the one that it leads up to.
	 */
	__u8 run_before;
	__u8 run_behind;
	bool overlaps;
	/* All zeros but for its time: too large for the stack. */
	struct datagram blank;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct piece);
} pieces SEC(".maps");

/* Linux 6.1 takes no key from a global function's argument, so each that needs one asks for it. */
static __always_inline struct piece *this_cpus_piece(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&pieces, &zero);
}

#define live_record(map, type, piece)                                        \
	({                                                                   \
		struct type *found = bpf_map_lookup_elem(&map, &piece->key); \
		found && found->expires > piece->tick ? found : NULL;        \
	})

static __always_inline __u16 *run_at(struct datagram *datagram, __u64 index)
{
	return datagram->runs[bounded(index, DATAGRAM_RUNS - 1)];
}

__verified_alone int compare_with_run(struct datagram *datagram, struct piece *piece, __u32 index)
{
	const __u16 *run;

	if (!datagram || !piece)
		return 0;
	run = run_at(datagram, index);
	if (run[1] == piece->first)
		piece->run_before = 1 + index;
	else if (run[0] == piece->end)
		piece->run_behind = 1 + index;
	else if (piece->first < run[1] && run[0] < piece->end)
		piece->overlaps = true;
	return 0;
}

/* A piece for which no run is left is taken to overlap, since there would be no telling later. */
__verified_alone int compare_with_runs(struct datagram *datagram, struct piece *piece)
{
	if (!datagram || !piece)
		return 0;
	for_each_turn (turn, DATAGRAM_RUNS) {
		if (turn >= datagram->run_count)
			return 0;
		compare_with_run(datagram, piece, turn);
	}
	piece->overlaps |= !piece->run_before && !piece->run_behind;
	return 0;
}

static __always_inline __u64 early_cost(const struct piece *piece)
{
	return piece->fragment.length + FRAGMENT_OVERHEAD;
}

static __always_inline __s64 early_bytes_held(const struct piece *piece)
{
	return switches.early_until - (__u64)piece->tick * EARLY_BYTES_PER_TICK;
}

static __always_inline void place_piece(context *ctx, const struct packet *packet,
					struct piece *piece)
{
	describe_fragment(ctx, packet, &piece->fragment);
	__builtin_memcpy(piece->key.addresses, &packet->key[WORD_ADDRESSES],
			 sizeof(piece->key.addresses));
	piece->key.id = piece->fragment.id;
	piece->key.protocol = packet->ipv6 ? 0 : key_get(packet, FIELD_PROTOCOL);
	piece->key.ipv6 = packet->ipv6;
	piece->key.sent_by = IS_SENDING * key_get(packet, FIELD_INTERFACE);
	piece->first = piece->fragment.offset / FRAGMENT_UNIT;
	piece->end = piece->first +
		     (at_most(piece->fragment.length, MAX_IP_LENGTH) + FRAGMENT_UNIT - 1) /
			     FRAGMENT_UNIT;
	piece->run_before = piece->run_behind = 0;
	piece->overlaps = piece->first == piece->end;
}

/* Notes in the packet whether it overlaps, and what follows for it from the other fragments. */
__verified_alone int look_up_fragment(context *ctx, struct packet *packet, __u32 stages, __u32 tick)
{
	struct piece *piece = this_cpus_piece();
	struct datagram *datagram;
	__u8 first = 0;

	if (!packet || !piece)
		return 0;
	piece->tick = tick;
	place_piece(ctx, packet, piece);
	datagram = live_record(datagrams, datagram, piece);
	if (datagram) {
		compare_with_runs(datagram, piece);
		first = datagram->first_result;
	}
	packet->overlaps = piece->overlaps;
	if (!packet->later_fragment) {
		/* The early fragment could replace the header that the rules would judge. */
		if (packet->overlaps && datagram && datagram->had_early)
			packet->inherited = drop(DROP_OVERLAPPING_FRAGMENT);
		return 0;
	}
	if (packet->overlaps)
		return 0;

	if (!first && live_record(refusals, refusal, piece))
		first = drop(DROP_FIRST_FRAGMENT_DROPPED);
	if (stages & STAGE_TRACKING)
		packet->inherited = first;
	if (first ? first != drop(DROP_FIRST_FRAGMENT_DROPPED)
		  : early_bytes_held(piece) + (__s64)early_cost(piece) <= (__s64)EARLY_BYTES)
		packet->leeway = LEEWAY_GIVEN;
	return 0;
}

/* Adds a piece that overlaps nothing. Once the datagram is whole, its id is free for the next. */
__verified_alone int add_piece(struct datagram *datagram)
{
	struct piece *piece = this_cpus_piece();
	__u16 *before, *behind, *last;

	if (!datagram || !piece)
		return 0;
	before = run_at(datagram, piece->run_before - 1);
	behind = run_at(datagram, piece->run_behind - 1);
	if (piece->run_before && piece->run_behind) {
		before[1] = behind[1];
		last = run_at(datagram, --datagram->run_count);
		behind[0] = last[0];
		behind[1] = last[1];
	} else if (piece->run_before) {
		before[1] = piece->end;
	} else if (piece->run_behind) {
		behind[0] = piece->first;
	} else {
		last = run_at(datagram, datagram->run_count++);
		last[0] = piece->first;
		last[1] = piece->end;
	}
	datagram->units_seen += piece->end - piece->first;
	if (!piece->fragment.more_follow)
		datagram->units = piece->end;
	if (datagram->units_seen == datagram->units)
		bpf_map_delete_elem(&datagrams, &piece->key);
	return 0;
}

static __always_inline void charge_early(struct datagram *datagram, const struct piece *piece)
{
	if (early_bytes_held(piece) < 0)
		switches.early_until = (__u64)piece->tick * EARLY_BYTES_PER_TICK;
	__sync_fetch_and_add(&switches.early_until, early_cost(piece));
	datagram->early_bytes += early_cost(piece);
	datagram->had_early = true;
}

__verified_alone int note_passed_fragment(const struct packet *packet, enum result result)
{
	struct piece *piece = this_cpus_piece();
	struct datagram *datagram;

	if (!packet || !piece)
		return 0;
	datagram = live_record(datagrams, datagram, piece);
	if (!datagram) {
		piece->blank.expires = piece->tick + FRAGMENT_TICKS;
		piece->run_before = piece->run_behind = 0;
		bpf_map_update_elem(&datagrams, &piece->key, &piece->blank, BPF_ANY);
		datagram = bpf_map_lookup_elem(&datagrams, &piece->key);
		if (!datagram)
			return 0;
	}
	if (!packet->later_fragment) {
		datagram->first_result = result;
		__sync_fetch_and_add(&switches.early_until, -(__u64)datagram->early_bytes);
		datagram->early_bytes = 0;
		bpf_map_delete_elem(&refusals, &piece->key);
	} else if (packet->leeway == LEEWAY_TAKEN && !datagram->first_result) {
		charge_early(datagram, piece);
	}
	return packet->overlaps ? 0 : add_piece(datagram);
}

__verified_alone int note_dropped_fragment(const struct packet *packet)
{
	struct piece *piece = this_cpus_piece();
	struct datagram *datagram;
	struct refusal *refusal;

	if (!packet || !piece || packet->overlaps)
		return 0;
	datagram = packet->later_fragment ? NULL : live_record(datagrams, datagram, piece);
	if (datagram) {
		datagram->first_result = drop(DROP_FIRST_FRAGMENT_DROPPED);
	} else if (!packet->later_fragment) {
		struct refusal new = {piece->tick + FRAGMENT_TICKS, 0, piece->end};

		bpf_map_update_elem(&refusals, &piece->key, &new, BPF_ANY);
	} else if ((refusal = live_record(refusals, refusal, piece))) {
		refusal->units_seen += piece->end - piece->first;
		if (!piece->fragment.more_follow)
			refusal->units = piece->end;
		if (refusal->units_seen == refusal->units)
			bpf_map_delete_elem(&refusals, &piece->key);
	}
	return 0;
}
