/* Counters. They live outside the generations, and so survive a swap. */
#pragma once

#include "base/packet.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct counters);
} counters SEC(".maps");

/* The interface that owns each slot. Only the next daemon reads this map. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, INTERFACE_SLOTS);
	__type(key, __u32);
	__type(value, struct slot_owner);
} slot_owners SEC(".maps");

/* In place of the counter of a packet that no rule has matched. It is in no block. */
#define NO_COUNTER (~0U)

/* One CPU's share of a block of rule counters. */
struct counter_row {
	struct tally rules[BLOCK_COUNTERS];
};

/*
 * A row for each CPU; the loader sets their number. Unlike a per-CPU map, this lets user space zero
 * one counter for a new rule while its neighbours go on counting.
 */
struct counter_block {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct counter_row));
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, MAX_BLOCKS);
	__type(key, __u32);
	__array(values, struct counter_block);
} rule_counters SEC(".maps");

static __always_inline struct counters *this_cpus_counters(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&counters, &zero);
}

static __always_inline void add_to(struct tally *tally, const struct packet *packet)
{
	tally->packets += packets_on_wire(packet);
	tally->bytes += bytes_on_wire(packet);
}

static __always_inline void count_rule(__u32 counter, const struct packet *packet)
{
	__u32 index = counter / BLOCK_COUNTERS, cpu = bpf_get_smp_processor_id();
	void *block = bpf_map_lookup_elem(&rule_counters, &index);
	struct counter_row *row = likely(block) ? bpf_map_lookup_elem(block, &cpu) : NULL;

	if (likely(row))
		add_to(&row->rules[bounded(counter, BLOCK_COUNTERS - 1)], packet);
}

/* Unlike its rank and its counter, this stands for one rule through all commits. */
__verified_alone __u64 identity_of(__u32 counter)
{
	__u32 index = counter / BLOCK_COUNTERS, last = switches.identity_row;
	void *block = bpf_map_lookup_elem(&rule_counters, &index);
	const struct counter_row *row = block ? bpf_map_lookup_elem(block, &last) : NULL;

	return row ? row->rules[bounded(counter, BLOCK_COUNTERS - 1)].bytes : 0;
}

static __always_inline void count_operators(__u64 counts[OPERATOR_SLOTS], __u64 operators,
					    __u32 packets)
{
	for_each_turn (turn, OPERATOR_COUNT) {
		__u64 lowest = operators & -operators;

		counts[bounded(lowest * BIT_SPREADER >> BIT_SPREADER_SHIFT, OPERATOR_SLOTS - 1)] +=
			packets;
		operators ^= lowest;
		if (!operators)
			break;
	}
}

/* Counts a packet under its interface. Returns the verdict's part of its outcome. */
static __always_inline __u64 count_verdict(struct verdict_tallies *own, const struct packet *packet,
					   enum verdict verdict)
{
	add_to(&own->tallies[verdict], packet);
	return verdict << OUTCOME_VERDICT_SHIFT;
}

static __always_inline void count_drop(struct counters *all, const struct packet *packet,
				       enum drop_reason reason)
{
	all->drops[bounded(reason, MAX_DROP_REASONS - 1)] += packets_on_wire(packet);
}

static __always_inline void count_sent(struct counters *all, const struct packet *packet,
				       enum result result)
{
	__u64 verdict = opaque(verdict_of(result)), reason = opaque(reason_of(result));

	if (verdict < VERDICT_COUNT)
		all->sent[verdict] += packets_on_wire(packet);
	if (reason < DROP_COUNT)
		all->sent_drops[reason] += packets_on_wire(packet);
	if (packet->operators)
		count_operators(all->operators, packet->operators, packets_on_wire(packet));
	if (unlikely(packet->spared))
		all->signed_segments += packets_on_wire(packet);
}

static __always_inline void count_packet(struct counters *all, __u32 slot,
					 const struct packet *packet, enum result result,
					 bool matched)
{
	struct verdict_tallies *own = &all->interfaces[bounded(slot, INTERFACE_SLOTS - 1)];
	__u64 class = opaque(packet->class), outcome = matched * OUTCOME_MATCHED;

	if (unlikely(class >= CLASS_COUNT))
		return;
	if (is_drop(result)) {
		count_drop(all, packet, reason_of(result));
		outcome |= count_verdict(own, packet, VERDICT_DROP);
	} else if (likely(result == RESULT_PASS)) {
		outcome |= count_verdict(own, packet, VERDICT_PASS);
	} else {
		if (is_transmit(result))
			count_drop(all, packet, reason_of(result));
		outcome |= count_verdict(own, packet, verdict_of(result));
	}
	if (packet->operators) {
		outcome |= OUTCOME_MODIFIED;
		count_operators(all->operators, packet->operators, packets_on_wire(packet));
	}
	if (unlikely(packet->spared))
		all->signed_segments += packets_on_wire(packet);
	add_to(&all->outcomes[class][bounded(outcome, OUTCOMES - 1)], packet);
}
