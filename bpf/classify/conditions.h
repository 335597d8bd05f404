/* The parts of a rule that do not fit in its test step: rare fields, long lists, odd ranges. */
#pragma once

#include "base/generation.h"
#include "base/packet.h"
#include "classify/sets.h"

/* Enough to search a page full of spans. */
#define MAX_HALVINGS 17
_Static_assert(BIT(MAX_HALVINGS) > PAGE_BYTES / sizeof(struct span), "too few halvings");

/* A binary search. It lives behind a pointer, where the verifier does not track every bound. */
struct search {
	__u32 first;
	__u32 end;
};

static __always_inline bool is_below(const __u64 left[2], const __u64 right[2])
{
	return left[0] < right[0] || (left[0] == right[0] && left[1] < right[1]);
}

__verified_alone int term_holds(const struct page *page, const struct term *term,
				const struct packet *packet, volatile struct search *search)
{
	__u64 value[2];

	if (!page || !term || !packet || !search)
		return false;
	for (int half = 0; half < 2; half++)
		value[half] = key_word_at(packet, term->offsets[half]) & term->masks[half];

	search->first = 0;
	search->end = term->span_count;
	for_each_turn (turn, MAX_HALVINGS) {
		__u32 middle = (search->first + search->end) / 2;
		const struct span *span =
			page_at(page, term->spans + middle * sizeof(*span), sizeof(*span));

		if (search->first >= search->end)
			break;
		if (is_below(value, span->first))
			search->end = middle;
		else if (is_below(span->last, value))
			search->first = middle + 1;
		else
			return true;
	}
	return false;
}

/* Whether every clause of the terms at `link` holds. */
__verified_alone int conditions_hold(const struct page *first, __u32 link,
				     const struct packet *packet)
{
	const struct page *page = first ? page_of(first, link) : NULL;
	struct search search = {};
	bool clause_holds = false;

	if (!page)
		return false;
	for_each_turn (index, MAX_TERMS) {
		const struct term *term =
			page_at(page, link_offset(link) + index * sizeof(*term), sizeof(*term));

		if (!clause_holds)
			clause_holds = term->set_test ? set_term_holds(first, term, packet)
						      : term_holds(page, term, packet, &search);
		if (term->ends_clause) {
			if (!clause_holds || term->ends_conditions)
				break;
			clause_holds = false;
		}
	}
	return clause_holds;
}
