/* Whether a set holds an address: in its list, among its added entries, or banned. */
#pragma once

#include "base/clock.h"
#include "base/generation.h"

#define NODE_KEYS (NODE_WORDS - 1)
#define NODES_IN_BLOCK (SET_BLOCK_BYTES / sizeof(struct ipv4_node))
#define DISTRICTS_IN_BLOCK (SET_BLOCK_BYTES / sizeof(struct division))

struct ipv4_node {
	__u32 words[NODE_WORDS];
};

/* The low halves lie apart, and are seldom fetched. */
struct ipv6_node {
	__u64 highs[NODE_WORDS];
	__u64 lows[NODE_WORDS];
};

struct set_table {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, SET_BLOCK_BYTES);
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, SET_SLOTS);
	__type(key, __u32);
	__array(values, struct set_table);
} set_tables SEC(".maps");

/* Neither evicts. Bans have a map to themselves, so that no flood can crowd out an operator. */
#define MEMBERS(name, limit)                          \
	struct {                                      \
		__uint(type, BPF_MAP_TYPE_HASH);      \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__uint(max_entries, limit);           \
		__type(key, struct member);           \
		__type(value, __u64);                 \
	} name SEC(".maps")

MEMBERS(added, ADDED_ROOM);
MEMBERS(bans, MAX_BANS);

/* What is asked about. An IPv4 address is all in the high half. */
struct address {
	__u64 high, low;
	__u64 ipv6;
};

static __always_inline struct address address_in(const struct packet *packet, bool destination)
{
	const __u64 *words = &packet->key[WORD_ADDRESSES];

	if (!packet->ipv6)
		return (struct address){key_get(packet, destination ? FIELD_DST4 : FIELD_SRC4)};
	return destination ? (struct address){words[2], words[3], true}
			   : (struct address){words[0], words[1], true};
}

/* The prefix of this size around an address. */
static __always_inline struct member member_of(__u64 id, __u64 part, __u64 size,
					       const struct address *address)
{
	if (part == PART_LOW)
		return (struct member){id | part, size, {address->high, address->low & -size}};
	return (struct member){id | part, size, {address->high & -size}};
}

/* The id of one of the sets that describe the host. */
static __always_inline __u64 host_set(__u64 slot)
{
	return slot * (PART_MASK + 1);
}

static __always_inline void *block_at(void *table, __u32 index)
{
	return bpf_map_lookup_elem(table, &index);
}

static __always_inline void *table_in(__u32 slot)
{
	return bpf_map_lookup_elem(&set_tables, &slot);
}

static __always_inline __u32 divide(const struct division *division, __u64 number)
{
	__u64 share = number < division->base ? 0 : (number - division->base) >> division->shift;

	return division->first + (share < division->last ? share : division->last);
}

/* In an unsound table, a number that no node has. */
static __always_inline __u32 root_for(void *table, const struct division *districts, __u64 number)
{
	__u32 index = divide(districts, number);
	const struct division *block = block_at(table, index / DISTRICTS_IN_BLOCK);

	return likely(block) ? divide(block + bounded(index, DISTRICTS_IN_BLOCK - 1), number) : -1;
}

static __always_inline bool lists_ipv4(void *table, const struct set_header *header, __u64 address)
{
	__u32 link = root_for(table, &header->districts[0], address);

#pragma unroll
	for (int depth = 0; depth < MAX_TREE_DEPTH; depth++) {
		const struct ipv4_node *node = block_at(table, link / NODES_IN_BLOCK);
		__u64 below = 0;

		if (unlikely(!node))
			break;
		node += bounded(link, NODES_IN_BLOCK - 1);
		/* A binary search with no branch to guess wrong: a lower key borrows. */
#pragma unroll
		for (int step = NODE_WORDS / 2; step; step /= 2) {
			__u32 key = node->words[bounded(below + step - 1, NODE_WORDS - 1)];

			below += opaque(key - address) >> 32 & step;
		}
		link = node->words[NODE_KEYS] + below;
		if (likely(link & NODE_IS_LEAF))
			return link & 1;
	}
	return false;
}

/* The node's link, plus the number of its keys below the address. */
__verified_alone __u32 search_ipv6_node(const struct ipv6_node *node, __u64 high, __u64 low)
{
	__u64 below = 0;

	if (!node)
		return NODE_IS_LEAF;
#pragma unroll
	for (int step = NODE_WORDS / 2; step; step /= 2) {
		__u64 index = bounded(below + step - 1, NODE_WORDS - 1), key = node->highs[index];

		if (key < high || (key == high && node->lows[index] < low))
			below += step;
	}
	return node->highs[NODE_KEYS] + below;
}

static __always_inline bool lists_ipv6(void *table, const struct set_header *header,
				       const struct address *address)
{
	__u32 link = root_for(table, &header->districts[1], address->high);

#pragma unroll
	for (int depth = 0; depth < MAX_TREE_DEPTH; depth++) {
		link = search_ipv6_node(block_at(table, link), address->high, address->low);
		if (link & NODE_IS_LEAF)
			break;
	}
	return link & 1;
}

/* Asks one of the hash maps about each size that it has in one part. */
__verified_alone int has_member(const struct address *address, __u64 set, __u64 sizes, bool banned)
{
	struct member member;

	if (!address)
		return false;
	member = member_of(set, set & PART_MASK, 1, address);
	/* Linux 6.1 refuses the way that clang 14 lays this out as a loop. */
#pragma unroll 64
	for (int turn = 0; turn < 64; turn++) {
		const __u64 *leaves_at;

		if (!sizes)
			break;
		/* The sizes rise, so each prefix lies around the one before. */
		member.size = sizes & -sizes;
		member.address[0] &= (member.set & PART_MASK) == PART_LOW ? -1ULL : -member.size;
		member.address[1] &= -member.size;
		leaves_at = banned ? bpf_map_lookup_elem(&bans, &member)
				   : bpf_map_lookup_elem(&added, &member);
		if (leaves_at && *leaves_at > now())
			return true;
		sizes = opaque(sizes ^ member.size);
	}
	return false;
}

static __always_inline bool has_any_member(const struct set_header *header,
					   const struct address *address, const bool banned)
{
	const __u64 *sizes = banned ? header->banned_sizes : header->added_sizes;

#define HAS(part) (sizes[part] && has_member(address, header->id | part, sizes[part], banned))
	return address->ipv6 ? HAS(PART_LOW) || HAS(PART_HIGH) : HAS(PART_IPV4);
#undef HAS
}

enum membership {
	NOT_HELD,
	HELD,
	BANNED
};

static __always_inline int find_membership(__u32 slot, const struct address *address)
{
	void *table = table_in(slot);
	const struct set_header *header = table ? block_at(table, 0) : NULL;

	if (!header || !address)
		return NOT_HELD;
	if (address->ipv6 ? lists_ipv6(table, header, address)
			  : lists_ipv4(table, header, address->high))
		return HELD;
	if (has_any_member(header, address, false))
		return HELD;
	return has_any_member(header, address, true) ? BANNED : NOT_HELD;
}

/* For callers off the hot path. */
__verified_alone int membership(__u32 slot, const struct address *address)
{
	return find_membership(slot, address);
}

static __always_inline const struct set_place *set_at(const struct page *first, __u64 offset)
{
	return page_at(first, offset, sizeof(struct set_place));
}

static __always_inline bool is_spared(const struct set_place *set, const struct address *address)
{
	return membership(SLOT_SPARED, address) || membership(set->never_ban[0], address) ||
	       membership(set->never_ban[1], address);
}

/* A ban may be of a prefix, or older than an exception to it, so it is here that it spares. */
__verified_alone int set_term_holds(const struct page *first, const struct term *term,
				    const struct packet *packet)
{
	const struct set_place *set;
	struct address address;
	int found;

	if (!first || !term || !packet)
		return false;
	set = set_at(first, term->spans);
	address = address_in(packet, term->test & TEST_DESTINATION);
	found = find_membership(set->slot, &address);
	if (unlikely(found == BANNED) && is_spared(set, &address))
		found = NOT_HELD;
	return term->test & TEST_NEGATED ? !found : !!found;
}
