/*
 * The flow table. Unlike the kernel's hash maps it forgets flows with no daemon's help, and user
 * space can write to one flow without a system call.
 */
#pragma once

#include "base/hash.h"
#include "base/packet.h"
#include "conntrack/final_counts.h"

/* A bucket with this many flows shares newcomers with their other bucket. */
#define CROWDED_WAYS 5
/* A new flow lives this long, in ticks, unless it is refreshed. */
#define NEW_FLOW_LIFETIME 30

/* Made when first needed, in the size that the user chose. */
struct flow_table {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct flow_bucket));
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct flow_table);
} flows SEC(".maps");

/* A packet's flow, and what it takes to find it. */
struct flow_search {
	struct flow_key key;
	__u32 buckets[2];
	/* Never 0, which marks a flow that is being set up. */
	__u32 tag;
	__u32 tick;
	/* A hash of the addresses alone, which fragments share with the rest of their flow. */
	__u32 owner;
	/* Which of the flow's sides has sent the packet. */
	__u32 side;
};

/* A flow in the table. */
struct flow_place {
	struct flow *flow;
	__u64 *label;
};

/* Sets up the search for a packet's flow. */
static __always_inline void fill_search(const struct packet *packet, struct flow_search *search,
					__u32 vlan, __u32 tick)
{
	__u64 src[2], dst[2], src_port, dst_port, hash;
	bool swapped;

	src_port = key_get(packet, FIELD_SRC_PORT);
	dst_port = key_get(packet, FIELD_DST_PORT);
	if (packet->ipv6) {
		__builtin_memcpy(src, &packet->key[WORD_ADDRESSES], sizeof(src));
		__builtin_memcpy(dst, &packet->key[WORD_ADDRESSES + 2], sizeof(dst));
	} else {
		src[0] = key_get(packet, FIELD_SRC4);
		dst[0] = key_get(packet, FIELD_DST4);
		src[1] = dst[1] = 0;
	}
	swapped = src[0] != dst[0]   ? src[0] > dst[0]
		  : src[1] != dst[1] ? src[1] > dst[1]
				     : src_port > dst_port;
	search->side = swapped;
	search->key = swapped ? (struct flow_key){{dst[0], dst[1], src[0], src[1]},
						  src_port << 16 | dst_port}
			      : (struct flow_key){{src[0], src[1], dst[0], dst[1]},
						  dst_port << 16 | src_port};
	search->key.rest |= (__u64)key_get(packet, FIELD_PROTOCOL) << KEY_PROTOCOL_SHIFT |
			    (__u64)packet->ipv6 << KEY_IPV6_SHIFT | (__u64)vlan << KEY_VLAN_SHIFT;

	hash = mix(switches.seeds[5], search->key.addresses[0], switches.seeds[0]);
	hash = mix(hash, search->key.addresses[2], switches.seeds[1]);
	if (packet->ipv6) {
		hash = mix(hash, search->key.addresses[1], switches.seeds[2]);
		hash = mix(hash, search->key.addresses[3], switches.seeds[3]);
	}
	search->owner = hash;
	hash = mix(hash, search->key.rest, switches.seeds[4]) * switches.seeds[5];
	search->buckets[0] = scale(hash >> 32, switches.flow_buckets);
	search->buckets[1] = scale(hash, switches.flow_buckets);
	search->tag = (__u32)(hash >> 12) | 1;
	search->tick = tick;
}

__verified_alone int describe_flow(const struct packet *packet, struct flow_search *search,
				   __u32 vlan, __u32 tick)
{
	if (packet && search)
		fill_search(packet, search, vlan, tick);
	return 0;
}

static __always_inline struct flow_bucket *bucket_at(__u32 index)
{
	__u32 zero = 0;
	void *table = bpf_map_lookup_elem(&flows, &zero);

	return likely(table) ? bpf_map_lookup_elem(table, &index) : NULL;
}

static __always_inline bool flow_at(__u32 number, struct flow_place *place)
{
	struct flow_bucket *bucket = bucket_at(number / FLOW_WAYS);
	__u64 way = bounded(number, FLOW_WAYS - 1);

	if (unlikely(!bucket))
		return false;
	*place = (struct flow_place){&bucket->flows[way], &bucket->labels[way]};
	return true;
}

static __always_inline __u64 label_of(const struct flow_search *search, __u32 lifetime)
{
	return (__u64)search->tag << 32 | (search->tick + lifetime);
}

static __always_inline bool has_expired(__u64 label, const struct flow_search *search)
{
	return (__u32)label <= search->tick;
}

/* The flow lives for this many ticks from now, or for as long as its connection does. */
static __always_inline void refresh_flow(const struct flow_place *place,
					 const struct flow_search *search, __u32 lifetime)
{
	__u32 tracked_until = place->flow->connection.expires;

	if (tracked_until > search->tick + lifetime)
		lifetime = tracked_until - search->tick;
	if (*place->label != label_of(search, lifetime))
		*place->label = label_of(search, lifetime);
}

static __always_inline bool same_key(const struct flow_key *one, const struct flow_key *other)
{
	__u64 difference = one->rest ^ other->rest;

	for (int word = 0; word < 4; word++)
		difference |= one->addresses[word] ^ other->addresses[word];
	return !difference;
}

/* The ways of a bucket in the order in which a flow tries them. Most flows get their first. */
static __always_inline __u64 preferred_way(const struct flow_search *search, __u32 turn)
{
	return bounded(search->tag / 2 + turn, FLOW_WAYS - 1);
}

/* The number of the flow in this bucket, or NO_FLOW. */
__verified_alone __u32 find_in_bucket(const struct flow_search *search, __u32 index)
{
	const struct flow_bucket *bucket = bucket_at(index);

	if (!search || !bucket)
		return NO_FLOW;
#pragma unroll
	for (int turn = 0; turn < FLOW_WAYS; turn++) {
		__u64 way = preferred_way(search, turn), label = bucket->labels[way];

		if (label >> 32 == search->tag && !has_expired(label, search) &&
		    same_key(&bucket->flows[way].key, &search->key))
			return index * FLOW_WAYS + way;
	}
	return NO_FLOW;
}

static __always_inline __u32 find_flow(const struct flow_search *search)
{
	__u32 number = find_in_bucket(search, search->buckets[0]);

	return likely(number != NO_FLOW) ? number : find_in_bucket(search, search->buckets[1]);
}

/* How many flows live in a bucket. */
__verified_alone __u32 bucket_load(const struct flow_search *search, __u32 index)
{
	const struct flow_bucket *bucket = bucket_at(index);
	__u64 load = 0;

	if (!search || !bucket)
		return FLOW_WAYS;
#pragma unroll
	for (int way = 0; way < FLOW_WAYS; way++)
		load += ((__u64)search->tick - (__u32)bucket->labels[way]) >> 63;
	return load;
}

/* Takes the place of an expired flow, unless another CPU is quicker. */
__verified_alone bool claim_place(const struct flow_search *search, __u32 number)
{
	struct flow_place place;
	struct flow *flow;
	__u64 label;

	if (!search || !flow_at(number, &place))
		return false;
	label = *place.label;
	if (!has_expired(label, search) ||
	    __sync_val_compare_and_swap(place.label, label, search->tick + NEW_FLOW_LIFETIME) !=
		    label)
		return false;

	flow = place.flow;
	save_final_counts(flow, number);
	flow->key = search->key;
	flow->first_serial = flow->serial + 1;
	flow->bypass = 0;
	flow->queues[0] = flow->queues[1] = (struct queue){};
	flow->connection.expires = 0;
	flow->connection.ending = ENDING_NONE;
	flow->arrives_inline[0] = flow->arrives_inline[1] = 0;
	flow->busy_sides = 0;
	flow->sides[0] = flow->sides[1] = (struct flow_side){.needed = flow->first_serial};
	/* An exchange, so that no CPU sees the label before the flow. */
	__sync_lock_test_and_set(place.label, label_of(search, NEW_FLOW_LIFETIME));
	return true;
}

/* The number of a new flow, or NO_FLOW. No flow that is alive makes way for it. */
__verified_alone __u32 add_flow(const struct flow_search *search)
{
	__u32 index, load;

	if (!search)
		return NO_FLOW;
	index = search->buckets[0];
	load = bucket_load(search, index);
	if (load >= CROWDED_WAYS) {
		if (bucket_load(search, search->buckets[1]) < load)
			index = search->buckets[1];
		else if (load == FLOW_WAYS)
			return NO_FLOW;
	}
#pragma unroll
	for (int turn = 0; turn < FLOW_WAYS; turn++) {
		__u32 number = index * FLOW_WAYS + preferred_way(search, turn);

		if (claim_place(search, number))
			return number;
	}
	return NO_FLOW;
}
