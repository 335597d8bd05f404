/*
 * Finds room for a tracked flow in a full table. An established connection is *firm*, and never
 * makes way, if its bucket has such a place left. The other places are always open to newcomers.
 */
#pragma once

#include "conntrack/connection.h"
#include "conntrack/flows.h"
#include "conntrack/origins.h"

/* The firm places of a bucket. A connection that may have been forged cannot have the last. */
#define FIRM_WAYS 6

/* In a claim to stay, above the time of the flow's last packet. */
#define CLAIM_NOT_CLOSED (1ULL << 33)
/* Its bucket has no firm place for the newcomer. */
#define CLAIM_CROWDED (1ULL << 34)
/* From here up: how little its origin crowds the table. The host's own flows rank above any. */
#define CLAIM_RESTRAINT_SHIFT 35
#define RESTRAINT_OF_HOST (MAX_RESTRAINT + 1)
#define NEVER_EVICTED (~0ULL)

static __always_inline bool is_tracked(const struct flow *flow, const struct flow_search *search)
{
	return flow->connection.expires > search->tick;
}

/* The lowest goes first. Among flows of one age, those that still wait for an answer go last. */
__verified_alone __u64 claim_to_stay(const struct flow_search *search, __u32 number)
{
	const struct connection *connection;
	struct flow_place place;
	__u64 claim, restraint;

	if (!search || !flow_at(number, &place))
		return NEVER_EVICTED;
	connection = &place.flow->connection;
	if (!is_tracked(place.flow, search))
		return CLAIM_NOT_CLOSED | 2ULL * place.flow->last_heartbeat;
	if (connection->phase == PHASE_CLOSED)
		return connection->seen;
	if (connection->is_firm && is_established(connection->phase))
		return NEVER_EVICTED;
	claim = CLAIM_NOT_CLOSED | 2ULL * connection->seen;
	restraint = connection->flags & CONNECTION_BY_HOST ? RESTRAINT_OF_HOST
							   : restraint_of(connection->origin);
	if (restraint)
		return claim | restraint << CLAIM_RESTRAINT_SHIFT |
		       (connection->phase == PHASE_OPENING || connection->phase == PHASE_QUESTION);
	return claim | !is_established(connection->phase);
}

struct victim {
	__u64 claim;
	__u32 number;
	__u32 firm_ways;
};

__verified_alone int consider(const struct flow_search *search, __u32 number, struct victim *victim)
{
	__u64 claim = claim_to_stay(search, number);

	if (!victim)
		return 0;
	victim->firm_ways += claim == NEVER_EVICTED;
	if (claim < victim->claim) {
		victim->claim = claim;
		victim->number = number;
	}
	return 0;
}

static __always_inline void find_victim(const struct flow_search *search, __u32 bucket,
					struct victim *victim)
{
	*victim = (struct victim){NEVER_EVICTED, NO_FLOW};
	/* In a fast flood all are of one age. From a fixed way on, the newest would always go. */
#pragma unroll
	for (int turn = 0; turn < FLOW_WAYS; turn++)
		consider(search, bucket * FLOW_WAYS + preferred_way(search, turn), victim);
	if (victim->firm_ways >= FIRM_WAYS)
		victim->claim |= CLAIM_CROWDED;
}

/* The number of a new flow, or NO_FLOW. A stranger is spared its second bucket if it can be. */
__verified_alone __u32 add_flow_by_force(const struct flow_search *search, bool by_host,
					 __u32 origin)
{
	__u32 number = add_flow(search);
	struct flow_place place;
	struct victim victim;
	__u64 claim;

	if (!search || likely(number != NO_FLOW))
		return number;
	find_victim(search, search->buckets[0], &victim);
	number = victim.number;
	claim = victim.claim;
	if (by_host || claim >= CLAIM_CROWDED) {
		find_victim(search, search->buckets[1], &victim);
		if (victim.claim < claim) {
			number = victim.number;
			claim = victim.claim;
		}
	}
	if (!by_host && claim & CLAIM_NOT_CLOSED)
		count_eviction(origin);
	if (number == NO_FLOW || !flow_at(number, &place))
		return NO_FLOW;
	*place.label = 0;
	return claim_place(search, number) ? number : NO_FLOW;
}

/* Halves the time that a firm connection has left. Its next packet gives it all back. */
__verified_alone int press(const struct flow_search *search, __u32 number)
{
	struct connection *connection;
	struct flow_place place;
	__u64 label;

	if (!search || !flow_at(number, &place))
		return 0;
	connection = &place.flow->connection;
	label = *place.label;
	if (!connection->is_firm || connection->expires < search->tick + 2 * PRESSED_TICKS)
		return 0;
	connection->expires -= (connection->expires - search->tick) / 2;
	__sync_val_compare_and_swap(place.label, label, label >> 32 << 32 | connection->expires);
	return 0;
}

__verified_alone __u32 firm_ways_of(const struct flow_search *search, __u32 bucket)
{
	struct victim survey;

	if (!search)
		return 0;
	find_victim(search, bucket, &survey);
	return survey.firm_ways;
}

/* Chance fills a bucket of a table that is half empty, but hardly the next four as well. */
static __always_inline bool is_table_full(const struct flow_search *search, __u32 bucket)
{
#pragma unroll
	for (int next = 1; next <= 4; next++)
		if (firm_ways_of(search, (bucket + next) % switches.flow_buckets) < FIRM_WAYS)
			return false;
	return true;
}

/*
 * Whether the bucket of an established connection has a firm place for it. In a full table, each
 * newcomer that cannot have been forged shortens the timeouts of those that have the places.
 */
__verified_alone int finds_firm_place(const struct flow_search *search, __u32 number,
				      bool is_proven, bool is_newcomer)
{
	__u32 bucket = number / FLOW_WAYS, places = FIRM_WAYS - !is_proven;

	if (likely(bucket_load(search, bucket) <= places) || firm_ways_of(search, bucket) < places)
		return true;
	if (is_proven && is_newcomer && is_table_full(search, bucket))
#pragma unroll
		for (int way = 0; way < FLOW_WAYS; way++)
			press(search, bucket * FLOW_WAYS + way);
	return false;
}

/* The place of a flow that was looked up a moment ago, unless another CPU has since evicted it. */
static __always_inline bool is_still_there(const struct flow_search *search, __u32 number,
					   struct flow_place *place)
{
	return number != NO_FLOW && flow_at(number, place) && *place->label >> 32 == search->tag;
}
