/* The terms of `payload` and `dns`. */
#pragma once

#include "classify/spans.h"
#include "parse/dns.h"

/* It reads the word that ends where the pattern does, so never past the frame's end. */
__verified_alone int payload_term_holds(context *ctx, const struct term *term,
					const struct packet *packet)
{
	struct extent payload;
	const __be64 *word;
	__be64 spare;

	if (!term || !packet)
		return false;
	payload = payload_of(ctx, packet, 0);
	if (term->spans > payload.length)
		return false;
	word = frame_peek(ctx, GENERAL_PATH, payload.start + term->spans - sizeof(*word), &spare);
	return word && (bpf_be64_to_cpu(*word) & term->masks[0]) == term->masks[1];
}

/* For the message that an earlier term has read. */
__verified_alone int name_term_holds(const struct page *page, const struct term *term,
				     const struct dns_message *message, struct search *search)
{
	__u64 hash = 0;

	if (!term || !message)
		return false;
	for_each_turn (turn, MAX_LABELS + 1) {
		__u64 left = opaque(message->label_count - turn);

		if (!left)
			break;
		if (term->test & TEST_DNS_NAME && search_spans(page, term, 0, hash, search))
			return true;
		hash = mix(hash, message->labels[bounded(left - 1, MAX_LABELS)], NAME_MULTIPLIER);
	}
	return !search_spans(page, term, 0, hash, search) == !(term->test & TEST_DNS_NAME);
}
