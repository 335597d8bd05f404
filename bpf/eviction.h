/* Finds room for a tracked flow in a full table. No established connection ever makes way. */
#pragma once

#include "connection.h"
#include "flows.h"

#define NEVER_EVICTED (~0ULL)
/* The places of a bucket that no connection keeps for good if it may have been forged. */
#define RESERVED_WAYS 2

static __always_inline bool is_tracked(const struct flow *flow, const struct flow_search *search)
{
	return flow->connection.expires > search->tick;
}

/* The lowest goes first: a stranger's flow before one that the host began, then the oldest. */
__verified_alone __u64 claim_to_stay(const struct flow_search *search, __u32 number)
{
	const struct connection *connection;
	struct flow_place place;

	if (!search || !flow_at(number, &place))
		return NEVER_EVICTED;
	connection = &place.flow->connection;
	if (!is_tracked(place.flow, search))
		return (__u32)*place.label;
	if (is_established(connection->phase))
		return NEVER_EVICTED;
	if (connection->phase <= PHASE_ANSWERED && connection->flags & CONNECTION_BY_HOST)
		return 1ULL << 32 | connection->expires;
	return connection->expires;
}

/* Whether the bucket of a flow that has just been established still has places to give. */
__verified_alone int leaves_room(const struct flow_search *search, __u32 number)
{
	__u32 bucket = number / FLOW_WAYS, evictable = 0;

	if (likely(bucket_load(search, bucket) <= FLOW_WAYS - RESERVED_WAYS))
		return true;
#pragma unroll
	for (int way = 0; way < FLOW_WAYS; way++)
		evictable += claim_to_stay(search, bucket * FLOW_WAYS + way) != NEVER_EVICTED;
	return evictable >= RESERVED_WAYS;
}

struct victim {
	__u64 standing;
	__u32 number;
};

__verified_alone int consider(const struct flow_search *search, __u32 number, struct victim *victim)
{
	__u64 standing = claim_to_stay(search, number);

	if (victim && standing < victim->standing)
		*victim = (struct victim){standing, number};
	return 0;
}

/* The number of a new flow, or NO_FLOW. */
__verified_alone __u32 add_flow_by_force(const struct flow_search *search)
{
	__u32 number = add_flow(search);
	struct victim victim = {NEVER_EVICTED, number};
	struct flow_place place;

	if (!search || likely(number != NO_FLOW))
		return number;
	/* In a fast flood all are of one age. From a fixed way on, the newest would always go. */
	for (int choice = 0; choice < 2 && victim.standing >> 32; choice++)
#pragma unroll
		for (int turn = 0; turn < FLOW_WAYS; turn++)
			consider(search,
				 search->buckets[choice] * FLOW_WAYS + preferred_way(search, turn),
				 &victim);
	if (victim.number == NO_FLOW || !flow_at(victim.number, &place))
		return NO_FLOW;
	*place.label = 0;
	return claim_place(search, victim.number) ? victim.number : NO_FLOW;
}

/* The place of a flow that was looked up a moment ago, unless another CPU has since evicted it. */
static __always_inline bool is_still_there(const struct flow_search *search, __u32 number,
					   struct flow_place *place)
{
	return number != NO_FLOW && flow_at(number, place) && *place->label >> 32 == search->tag;
}
