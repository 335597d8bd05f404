/* Finds the first rule that matches a packet, by walking the compiler's graph of steps. */
#pragma once

#include "classify/conditions.h"

/* Steps that each loop takes before it hands the walk on to the next, slower one. */
#define FAST_STEPS 16
#define GENERAL_STEPS 32

struct walk {
	__u32 link;
	/* The best rule so far. */
	__u32 rank;
	__u32 counter;
	__u32 action;
};

/* The walk of an IP packet that has yet to meet a rule. */
static __always_inline struct walk start_walk(const struct chain *chain,
					      const struct packet *packet)
{
	return (struct walk){packet->ipv6 ? chain->roots[1] : chain->roots[0], NO_RANK, 0,
			     chain->default_action};
}

static __always_inline __u32 take_hash_step(const struct page *page, __u64 link,
					    const struct hash_step *step,
					    const struct packet *packet)
{
	const __u32 *slot;
	__u64 hash = 0;

	for (int index = 0; index < HASH_WORDS; index++)
		hash += (key_word_at(packet, step->offsets[index]) & step->masks[index]) *
			step->multipliers[index];
	hash >>= step->shift;
	slot = page_at(page,
		       (link_offset(link) & -LINE_BYTES) + LINE_BYTES +
			       (hash >> FILTER_INDEX_BITS) * sizeof(*slot),
		       sizeof(*slot));
	return *slot >> (hash % BIT(FILTER_INDEX_BITS)) & 1 ? *slot : step->step.next;
}

static __always_inline bool passes_test(const struct test_step *step, const struct packet *packet)
{
	const __u64 *key = packet->key, ranges = key[WORD_RANGES];
	/* A field out of its range borrows its guard bit in one of the subtractions. */
	__u64 guards = ((ranges | RANGE_GUARDS) - step->low) & (step->high - ranges);
	__u64 misses = ~guards & RANGE_GUARDS;

	misses |= (key[WORD_TRAITS] ^ step->traits) & step->traits_mask;
	misses |= (key[WORD_ADDRESSES] ^ step->addresses) & step->addresses_mask;
	if (packet->ipv6) {
		const struct ipv6_tail *tail = (const void *)(step + 1);

		for (int word = 0; word < 3; word++)
			misses |= (key[WORD_ADDRESSES + 1 + word] ^ tail->addresses[word]) &
				  tail->masks[word];
	}
	return !misses;
}

static __always_inline void take_rule(const struct test_step *test, struct walk *walk)
{
	*walk = (struct walk){test->step.skip, test->step.rank, test->counter, test->action};
}

/*
 * Ends the step of a rule whose first condition decides: a set, or a word of the payload. The drop
 * of a blocklist or of a marked flood then needs no other.
 */
static __always_inline void ask_first_term(context *ctx, const struct page *first,
					   const struct test_step *test,
					   const struct packet *packet, struct walk *walk)
{
	const struct term *term = line_at(first, test->conditions);
	bool holds;

	if (link_page(test->conditions))
		return;
	if (term->test & TEST_PAYLOAD)
		holds = payload_term_holds(ctx, term, packet);
	else if (term->test & TEST_SET && term->ends_conditions)
		holds = set_term_holds(first, term, packet);
	else
		return;
	if (!holds)
		walk->link = test->step.next;
	else if (term->ends_conditions)
		take_rule(test, walk);
}

/* Takes one step. Returns false at the end of the walk, or where this path cannot go on. */
static __always_inline bool take_step(context *ctx, const enum code_path path,
				      const struct page *first, const struct packet *packet,
				      struct walk *walk)
{
	const struct page *page = path == FAST_PATH ? first : page_of(first, walk->link);
	const struct test_step *test;

	if (walk->link == LINK_END || (path == FAST_PATH ? link_page(walk->link) : !page))
		return false;
	test = line_at(page, walk->link);
	/* Starts to fetch the next line too: a small table, an IPv6 tail or the next test. */
	*(const volatile __u8 *)(test + 1);
	if (test->step.rank >= walk->rank) {
		walk->link = test->step.skip;
	} else if (walk->link & LINK_TO_HASH) {
		walk->link = take_hash_step(page, walk->link, (const void *)test, packet);
	} else if (!passes_test(test, packet)) {
		walk->link = test->step.next;
	} else if (path == FAST_PATH && unlikely(test->conditions != LINK_END)) {
		ask_first_term(ctx, first, test, packet, walk);
		return false;
	} else if (test->conditions != LINK_END &&
		   !conditions_hold(ctx, first, test->conditions, packet)) {
		walk->link = test->step.next;
	} else {
		take_rule(test, walk);
	}
	return true;
}

/* Returns whether there are steps left to take. */
__verified_alone int take_steps(context *ctx, const struct page *first, const struct packet *packet,
				struct walk *walk)
{
	if (!first || !packet || !walk)
		return false;
	for_each_turn (turn, GENERAL_STEPS)
		if (!take_step(ctx, GENERAL_PATH, first, packet, walk))
			return false;
	return true;
}

__verified_alone int finish_walk(context *ctx, const struct page *first,
				 const struct packet *packet, struct walk *walk)
{
	for_each_turn (turn, MAX_STEPS / GENERAL_STEPS + 1)
		if (!take_steps(ctx, first, packet, walk))
			break;
	return 0;
}

/* Walks from `walk->link` on. It ends at LINK_END, unless the tables are unsound. */
static __always_inline void classify(context *ctx, const struct page *first,
				     const struct packet *packet, struct walk *walk)
{
	/* A copy, so that the fast path has the walk in registers. */
	struct walk rest;

	for_each_turn (turn, FAST_STEPS)
		if (!take_step(ctx, FAST_PATH, first, packet, walk))
			break;
	if (likely(walk->link == LINK_END))
		return;

	rest = *walk;
	finish_walk(ctx, first, packet, &rest);
	*walk = rest;
}
