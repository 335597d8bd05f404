/* What becomes of a packet that the host sends: it is tracked, and its MSS may be clamped. */
#pragma once

#include "base/generation.h"
#include "conntrack/dhcp.h"
#include "conntrack/tracker.h"
#include "parse/parse.h"
#ifndef AT_TC
#include "normalize/segment.h"
#endif

static __always_inline __u16 swapped_if(bool condition, __u16 word)
{
	return condition ? word << 8 | word >> 8 : word;
}

/* Sets a word of a segment, and mends the checksum. */
static __always_inline void replace_word(context *ctx, const struct packet *packet, __u32 offset,
					 __u16 old, __u16 new)
{
	__u32 checksum_offset = packet->transport_offset + offsetof(struct tcp_header, checksum);
	__be16 word = bpf_htons(new);

	if (frame_store_bytes(ctx, offset, &word, sizeof(word)))
		return;
	old = swapped_if(offset & 1, old);
	new = swapped_if(offset & 1, new);
#ifdef AT_TC
	bpf_l4_csum_replace(ctx, checksum_offset, bpf_htons(old), bpf_htons(new), sizeof(word));
#else
	mend_checksum(ctx, packet, read16(ctx, checksum_offset), change(old, new));
#endif
}

/* Runs `clamp_sent_mss` on a SYN. */
__verified_alone int clamp_sent_mss(context *ctx, struct tracker *tracker,
				    const struct normalization *scrub)
{
	const __u64 bit = OPERATOR_BIT(CLAMP_SENT_MSS);
	struct counters *all = this_cpus_counters();
	struct test_run *control = test_run();
	const struct packet *packet;
	__u16 mss;

	if (!tracker || !scrub || !all || !(scrub->operators & bit))
		return 0;
	packet = &tracker->sent;
	survey_options(ctx, packet,
		       read16(ctx, packet->transport_offset + offsetof(struct tcp_header, control)),
		       &tracker->survey);
	if (!tracker->survey.mss_offset || tracker->survey.is_signed)
		return 0;
	mss = read16(ctx, tracker->survey.mss_offset);
	if (mss <= scrub->mss_clamp)
		return 0;

	if (!writes(scrub)) {
		count_operators(all->audited_operators, bit, 1);
		if (control)
			control->findings.operators = bit;
		return 0;
	}
	count_operators(all->operators, bit, 1);
	if (control)
		control->operators = bit;
	replace_word(ctx, packet, tracker->survey.mss_offset, mss, scrub->mss_clamp);
	return 0;
}

static __always_inline void track_sent(context *ctx)
{
	const struct page *first = page_in_slot(SELECTOR_SLOT);
	struct tracker *tracker = this_cpus_tracker();
	const struct header *header;
	struct packet *packet;

	if (!first || !tracker)
		return;
	header = header_of(first);
	packet = &tracker->sent;
	*packet = (struct packet){};
	if (parse_any(ctx, packet, 0) != RESULT_PASS || packet->class == CLASS_NON_IP ||
	    packet->later_fragment ||
	    (packet->essential && header->essentials && packet->class != CLASS_UDP))
		return;

	if (unlikely(key_get(packet, FIELD_TCP_FLAGS) & TCP_SYN)) {
		clamp_sent_mss(ctx, tracker, &header->scrub);
		clamp_sent_mss(ctx, tracker, &header->audit.scrub);
	}
	if (header->stages & STAGE_TRACKING) {
		tracker->message =
			(struct message){.sent = true, .loose = header->stages & STAGE_LOOSE};
		tracker->message.state = judge(ctx, packet, tracker);
		tracker->message.excess = 0;
		tracker->message.is_own = !forwarded_from(ctx);
		/* What is picked up may answer a flood, so it counts as begun at the far end. */
		tracker->message.origin =
			opens(&tracker->message) ? forwarded_from(ctx) : receiving_device(ctx);
		remember(tracker);
		if (likely(packet->class == CLASS_TCP))
			return;
		if (unlikely(is_to_dhcp_server(packet))) {
			if (!tracker->message.is_own)
				return;
			describe_transaction(ctx, packet, tracker, true);
		} else if (likely(!asks_group(ctx, tracker))) {
			return;
		}
		note_question(tracker);
	}
}
