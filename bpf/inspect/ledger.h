/*
 * A flow's ledger. A segment passes unseen only if it can raise no stream event, and changes
 * nothing in `crates/flows/src/tcp/observer` but what the ledger keeps.
 */
#pragma once

#include "base/clock.h"
#include "inspect/events.h"

#define MAX_WINDOW_SCALE 14

static __always_inline __u32 scaled(__u32 window, const struct last_segment *of)
{
	return window << at_most(of->scale, MAX_WINDOW_SCALE);
}

/* Whether a segment goes on where its side was, within the window, and takes nothing back. */
__verified_alone bool follows_plainly(const struct packet *packet, const struct scratch *scratch,
				      const struct flow *flow)
{
	const struct last_segment *own, *peer;
	const struct payload *payload;
	__u32 timestamp;

	if (!packet || !scratch || !flow)
		return false;
	payload = &scratch->payload;
	own = &flow->ledger.segments[bounded(scratch->search.side, 1)];
	peer = &flow->ledger.segments[bounded(scratch->search.side ^ 1, 1)];
	timestamp = aligned_timestamp(packet, scratch);
	if (!(payload->flags & TCP_ACK) || payload->sequence != own->end ||
	    precedes(payload->acknowledgment, own->acknowledgment) ||
	    (timestamp && own->timestamp && precedes(timestamp, own->timestamp)))
		return false;
	if (!scratch->metadata.receiver.packets)
		return true;
	/* The scale rounds a window, so its edge may fall back by one unit. */
	if (precedes(peer->end, payload->acknowledgment) ||
	    precedes(payload->acknowledgment + scaled(payload->window + 1, own),
		     own->acknowledgment + scaled(own->window, own)))
		return false;
	return !payload->length ||
	       (__u64)(payload->sequence - peer->acknowledgment) + payload->length <=
		       scaled(peer->window, peer);
}

/* Notes a packet whose interest is settled. `is_segment` says that its TCP header has been read. */
__verified_alone int add_to_ledger(const struct packet *packet, struct scratch *scratch,
				   struct flow *flow, bool is_segment)
{
	const struct payload *payload;
	struct last_segment *own;
	struct ledger *ledger;
	__u64 time = coarse_now();

	if (!packet || !scratch || !flow)
		return 0;
	payload = &scratch->payload;
	ledger = &flow->ledger;
	own = &ledger->segments[bounded(scratch->search.side, 1)];
	if (likely(scratch->scan.interest == INTEREST_NONE)) {
		own->unseen_flags |= payload->flags;
		if (time >= ledger->unseen_at)
			ledger->unseen_at = time | 1;
	} else {
		__s64 lapse = ledger->unseen_at / 1000 - ledger->punted_at / 1000;

		scratch->metadata.unseen_microseconds = lapse > 0 ? at_most(lapse, -1) : 0;
		scratch->metadata.sender_segment = *own;
		scratch->metadata.receiver_segment =
			ledger->segments[bounded(scratch->search.side ^ 1, 1)];
		own->unseen_flags = 0;
		ledger->punted_at = time;
		ledger->unseen_at = 0;
	}
	if (is_segment) {
		own->end = payload->sequence + payload->length +
			   !!(payload->flags & (TCP_SYN | TCP_FIN));
		own->acknowledgment = payload->acknowledgment;
		own->window = payload->window;
		own->timestamp = aligned_timestamp(packet, scratch);
	}
	return 0;
}
