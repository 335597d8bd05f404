/* Searches the sorted spans of a term. */
#pragma once

#include "base/generation.h"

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

__verified_alone int search_spans(const struct page *page, const struct term *term, __u64 high,
				  __u64 low, volatile struct search *search)
{
	const __u64 value[2] = {high, low};

	if (!page || !term || !search)
		return false;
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
