/* Rate limits, and the bans that follow from them. All CPUs share a limit's one bucket. */
#pragma once

#include "base/counters.h"
#include "base/hash.h"
#include "base/rate.h"
#include "classify/sets.h"

#define NANOSECONDS 1000000000ULL
/* In place of the number of a bucket that is empty. */
#define WITHIN_LIMIT (~0U)
#define NO_BUCKET (WITHIN_LIMIT - 1)

/* Made when first needed. */
struct bucket_table {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, BUCKET_LINES);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct bucket_line));
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct bucket_table);
} buckets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_BANS);
	__type(key, struct member);
	__type(value, struct ban_cause);
} ban_causes SEC(".maps");

static __always_inline struct bucket_line *bucket_line_at(__u32 index)
{
	__u32 zero = 0;
	void *table = bpf_map_lookup_elem(&buckets, &zero);

	return likely(table) ? bpf_map_lookup_elem(table, &index) : NULL;
}

/* 1 or 0. It has no branch, which the verifier would follow both ways for each pair of tags. */
static __always_inline __u64 share_a_rule(__u64 tag, __u64 other)
{
	return opaque(((tag ^ other) & TAG_RULE_BITS) - 1) >> 63;
}

/*
 * The way that has this tag, or else the one to give up. A bucket that owes nothing is as good as
 * none. The debts of different rules say nothing of each other, so the rule with the most ways
 * gives one, counting the newcomer's first. Within that rule it is the source that owes least. A
 * flood of forged sources thus pushes out its own before one that keeps sending, and before another
 * rule's.
 */
__verified_alone int choose_way(const struct bucket_line *line, __u64 tag, __u64 time)
{
	__u64 least = -1;
	int chosen = 0;

	if (!line)
		return 0;
#pragma unroll
	for (int way = 0; way < BUCKET_WAYS; way++)
		if ((line->ways[way].tag & ~TAG_BANNED) == tag)
			return way;
#pragma unroll
	for (int way = 0; way < BUCKET_WAYS; way++) {
		__u64 claim = debt_of(line->ways[way].paid_at, time), own = line->ways[way].tag;
		/* Counts half ways: the newcomer takes two, and one to settle a tie. */
		__u64 left = 2 * BUCKET_WAYS + 3 - 3 * share_a_rule(own, tag);

		if (!claim)
			return way;
#pragma unroll
		for (int other = 0; other < BUCKET_WAYS; other++)
			left -= 2 * share_a_rule(own, line->ways[other].tag);
		claim += left * MAX_DEBT;
		if (claim < least) {
			least = claim;
			chosen = way;
		}
	}
	return chosen;
}

/* Whether an IPv6 source's /64 is known to be that of many hosts. */
__verified_alone int shares_subnet(__u64 subnet)
{
	struct member member = {host_set(SET_OF_OWN_SUBNETS) | PART_HIGH, 1, {subnet}};

	return subnet == LINK_LOCAL_SUBNET || subnet == NAT64_SUBNET ||
	       subnet >> 16 == LOCAL_NAT64_PREFIX || subnet >> 32 == TEREDO_PREFIX ||
	       bpf_map_lookup_elem(&added, &member);
}

static __always_inline struct member source_of(const struct guard *guard, __u64 id,
					       const struct address *source)
{
	if (source->ipv6 && guard->flags & GUARD_SPLITS_SUBNETS && shares_subnet(source->high))
		return member_of(id, PART_LOW, 1, source);
	return source->ipv6 ? member_of(id, guard->ipv6_part, guard->sizes[1], source)
			    : member_of(id, PART_IPV4, guard->sizes[0], source);
}

/* Whether the packet lacks a proof of its source that the limit's ban needs. */
static __always_inline bool is_doubted(const struct guard *guard, const struct packet *packet)
{
	return guard->flags & GUARD_NEEDS_PROOF && !packet->proves_source;
}

enum ban {
	BAN_LACKS_SET,
	BAN_NOT_RUNNING,
	BAN_RUNNING
};

/* Sets `*member` to the ban that the packet would lead to. */
static __always_inline enum ban find_ban(const struct page *first, const struct guard *guard,
					 const struct address *source, struct member *member)
{
	void *table = table_in(set_at(first, guard->ban_set)->slot);
	const struct set_header *header = table ? block_at(table, 0) : NULL;
	const __u64 *leaves_at;

	if (!header)
		return BAN_LACKS_SET;
	*member = source_of(guard, header->id, source);
	leaves_at = bpf_map_lookup_elem(&bans, member);
	return leaves_at && *leaves_at > now() ? BAN_RUNNING : BAN_NOT_RUNNING;
}

__verified_alone int is_banned(const struct page *first, const struct guard *guard,
			       const struct address *source)
{
	struct member member;

	return first && guard && source && guard->ban_seconds &&
	       find_ban(first, guard, source, &member) == BAN_RUNNING;
}

/* Returns whether there was room. The cause comes first, so that the daemon finds no ban without.
 */
__verified_alone bool impose_ban(const struct member *member, __u32 seconds, __u32 counter)
{
	struct ban_cause cause = {now(), identity_of(counter)};
	__u64 end = cause.start + seconds * NANOSECONDS;
	/* Linux 6.1 takes no key from a global function's argument. */
	struct member key;

	if (!member)
		return false;
	key = *member;
	bpf_map_update_elem(&ban_causes, &key, &cause, BPF_ANY);
	if (bpf_map_update_elem(&bans, &key, &end, BPF_ANY)) {
		bpf_map_delete_elem(&ban_causes, &key);
		return false;
	}
	__sync_fetch_and_add(&switches.ban_serial, 1);
	return true;
}

/*
 * Bans the source that has emptied the bucket with this number. A ban that is running is not made
 * longer. With the map full, the limit alone holds.
 */
__verified_alone int ban_source(const struct page *first, const struct guard *guard,
				const struct packet *packet, __u32 number, __u32 counter)
{
	struct bucket_line *line;
	struct address source;
	struct member member;
	enum ban ban;

	if (!first || !guard || !packet || is_doubted(guard, packet))
		return 0;
	source = address_in(packet, false);
	ban = find_ban(first, guard, &source, &member);
	if (ban == BAN_LACKS_SET)
		return 0;
	if (ban == BAN_NOT_RUNNING && (is_spared(set_at(first, guard->ban_set), &source) ||
				       !impose_ban(&member, guard->ban_seconds, counter)))
		return 0;
	line = bucket_line_at(number / BUCKET_WAYS);
	if (line && !(line->ways[bounded(number, BUCKET_WAYS - 1)].tag & TAG_BANNED))
		line->ways[bounded(number, BUCKET_WAYS - 1)].tag |= TAG_BANNED;
	return 0;
}

__verified_alone int count_excess(const struct guard *guard, const struct packet *packet)
{
	if (guard && packet)
		count_rule(guard->excess_counter, packet);
	return 0;
}

/* Returns WITHIN_LIMIT, NO_BUCKET, or the number of the empty bucket. `counter` is the rule's. */
__verified_alone __u32 apply_limit(const struct page *first, const struct guard *guard,
				   const struct packet *packet, __u32 counter)
{
	__u64 time = now(), tag, index, way, cost;
	struct bucket_line *line;
	struct address source;
	struct bucket *bucket;

	if (!guard || !packet)
		return NO_BUCKET;
	source = address_in(packet, false);
	/* What may be forged has a count of its own, or it would use up that of the true source. */
	tag = is_doubted(guard, packet) ? ~guard->identity : guard->identity;
	tag &= ~TAG_BANNED;
	if (guard->flags & GUARD_PER_SOURCE) {
		struct member member = source_of(guard, 0, &source);
		__u64 rule = tag & TAG_RULE_BITS;

		tag = mix(tag ^ member.set, switches.seeds[5], switches.seeds[0]);
		tag = mix(tag, member.address[0], switches.seeds[1]);
		tag = mix(tag, member.address[1], switches.seeds[2]) * switches.seeds[3];
		tag = (tag & ~(TAG_RULE_BITS | TAG_BANNED)) | rule;
		index = scale(tag >> 32, SOURCE_LINES);
		line = bucket_line_at(index);
		way = choose_way(line, tag, time << TIME_SHIFT);
	} else {
		index = SOURCE_LINES + counter / BUCKET_WAYS;
		line = bucket_line_at(index);
		way = counter;
	}
	if (unlikely(!line))
		return NO_BUCKET;
	way = bounded(way, BUCKET_WAYS - 1);
	bucket = &line->ways[way];
	/* A source whose ban has ended or been lifted starts afresh, as a new one does. */
	if (unlikely(bucket->tag != tag) &&
	    (bucket->tag != (tag | TAG_BANNED) || !is_banned(first, guard, &source)))
		*bucket = (struct bucket){.tag = tag};

	if (guard->flags & GUARD_COUNTS_BYTES)
		cost = guard->price * bytes_on_wire(packet) >> PRICE_SHIFT;
	else
		cost = (guard->price >> PRICE_SHIFT) * packets_on_wire(packet);
	if (charge(bucket, cost < MAX_DEBT ? cost : MAX_DEBT - 1, guard->depth, time << TIME_SHIFT))
		return WITHIN_LIMIT;
	return index * BUCKET_WAYS + way;
}
