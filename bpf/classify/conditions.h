/* The parts of a rule that do not fit in its test step: rare fields, long lists, odd ranges. */
#pragma once

#include "base/packet.h"
#include "classify/contents.h"
#include "classify/sets.h"

/* For a term with spans. */
__verified_alone int spans_hold(context *ctx, const struct page *page, const struct term *term,
				const struct packet *packet)
{
	struct search search = {};

	if (!term || !packet)
		return false;
	if (likely(!term->test))
		return search_spans(
			page, term, key_word_at(packet, term->offsets[0]) & term->masks[0],
			key_word_at(packet, term->offsets[1]) & term->masks[1], &search);
	if (term->test & TEST_DNS)
		return search_spans(page, term, 0, read_dns(ctx, packet), &search);
	return name_term_holds(page, term, this_cpus_dns_message(), &search);
}

static __always_inline const struct term *term_at(const struct page *page, __u32 link, __u64 index)
{
	return page_at(page, link_offset(link) + index * sizeof(struct term), sizeof(struct term));
}

/* Whether every clause of the terms at `link` holds. */
__verified_alone int conditions_hold(context *ctx, const struct page *first, __u32 link,
				     const struct packet *packet)
{
	const struct page *page = first ? page_of(first, link) : NULL;
	bool clause_holds = false;

	if (!page)
		return false;
	for_each_turn (index, MAX_TERMS) {
		const struct term *term = term_at(page, link, index);

		if (!clause_holds)
			clause_holds = term->test & TEST_SET ? set_term_holds(first, term, packet)
				       : term->test & TEST_PAYLOAD
					       ? payload_term_holds(ctx, term, packet)
					       : spans_hold(ctx, page, term, packet);
		/* Kept across those calls, it would take more stack than Linux 6.1 allows. */
		term = term_at(page, link, opaque(index));
		if (term->ends_clause) {
			if (!clause_holds || term->ends_conditions)
				break;
			clause_holds = false;
		}
	}
	return clause_holds;
}
