/* Moves the numbers of a translated connection's packets to the inside's, or to the outside's. */
#pragma once

#include "conntrack/stages.h"
#include "normalize/segment.h"

#define MAX_SACK_BLOCKS 4

/* The translation of the connection that was looked up last, if it has one. */
static __always_inline struct translation *translation_of(const struct tracker *tracker,
							  const struct connection *connection)
{
	return connection && connection->flags & CONNECTION_TRANSLATED
		       ? translation_at(tracker->flow)
		       : NULL;
}

/* Whether this program translates what that side has sent. Each packet is translated once. */
static __always_inline bool is_for_this_hook(const struct translation *translation, __u32 side)
{
	return (side == translation->outside) != IS_SENDING;
}

/* What is added to the sender's own numbers, and what is taken off those that it echoes. */
static __always_inline __u32 own_shift(const struct translation *translation)
{
	return IS_SENDING ? translation->to_outside : translation->to_inside;
}

static __always_inline __u32 echoed_shift(const struct translation *translation)
{
	return IS_SENDING ? translation->to_inside : translation->to_outside;
}

/* Adds to the 32-bit number at `offset`. Returns what that adds to the sum. */
__verified_alone __u32 shift_number(context *ctx, __u32 offset, __u32 shift)
{
	__u32 old, new;
	__be32 word;

	if (!shift)
		return 0;
	old = read32(ctx, offset);
	new = old + shift;
	word = bpf_htonl(new);
	frame_store(ctx, offset, &word);
	/* At an odd offset, a word's bytes trade places in the sum. */
	return fold(fold(change(old >> 16, new >> 16) + change(old, new)) << (offset & 1) * 8);
}

/* Returns what it adds to the sum. */
__verified_alone __u32 translate_sack(context *ctx, struct survey *survey,
				      const struct translation *translation)
{
	__u32 changes = 0;

	if (!survey || !translation)
		return 0;
	if (!IS_SENDING && translation->flags & TRANSLATION_BLANKS_SACK) {
		survey->options.writes = true;
		survey->options.next = survey->sack_offset + survey->sack_blocks * SACK_BLOCK_BYTES;
		fill(ctx, &survey->options, 0, survey->sack_offset - 2, KIND_NOP);
		return survey->options.edits.changes;
	}
#pragma unroll
	for (int edge = 0; edge < 2 * MAX_SACK_BLOCKS; edge++) {
		if (edge >= 2 * survey->sack_blocks)
			break;
		changes += shift_number(ctx, survey->sack_offset + 4 * edge,
					-echoed_shift(translation));
	}
	return changes;
}

/* The field that means to its receiver what this one means to its sender. It never comes to 0. */
static __always_inline __u16 translated_window(const struct translation *translation, __u64 window)
{
	__u64 bytes =
		window << (IS_SENDING ? translation->inside_scale : translation->unheeded_scale) %
				  16;

	return at_most(bytes >> IS_SENDING * (translation->told_scale % 16), MAX_WINDOW_FIELD)
		       ?: bytes != 0;
}

__verified_alone __u32 translate_window(context *ctx, struct packet *packet,
					const struct translation *translation)
{
	__u16 old, new;

	if (!packet || !translation)
		return 0;
	old = read16(ctx, TCP_FIELD(packet, window));
	new = translated_window(translation, old);
	if (old == new)
		return 0;
	frame_store16(ctx, TCP_FIELD(packet, window), new);
	key_replace(packet, FIELD_EXTENT, new);
	return change(old, new);
}

/* Rewrites a segment but for its checksum. Returns what that has to gain. */
__verified_alone __u32 rewrite_numbers(context *ctx, struct packet *packet, struct survey *survey,
				       const struct translation *translation)
{
	__u32 control, changes, echo;

	if (!packet || !survey || !translation)
		return 0;
	control = read_control(ctx, packet);
	survey_options(ctx, packet, control, survey);
	changes = shift_number(ctx, TCP_FIELD(packet, sequence), own_shift(translation));
	if (translation->flags & TRANSLATION_MODULATED)
		packet->operators |= OPERATOR_BIT(MODULATE_SEQUENCE);
	if (unlikely(translation->flags & TRANSLATION_CONNECTING))
		return changes;
	if (IS_SENDING && survey->timestamps_offset)
		changes += shift_number(ctx, survey->timestamps_offset, translation->timestamps);
	if (!(control & TCP_SYN))
		changes += translate_window(ctx, packet, translation);
	/* Some stacks set ACK on a RST and give no number. */
	if (!(control & TCP_ACK) ||
	    (unlikely(control & TCP_RST) && !read32(ctx, TCP_FIELD(packet, acknowledgment))))
		return changes;

	changes += shift_number(ctx, TCP_FIELD(packet, acknowledgment), -echoed_shift(translation));
	packet->acknowledgment_shift = echoed_shift(translation);
	echo = survey->timestamps_offset + sizeof(__be32);
	if (!IS_SENDING && survey->timestamps_offset && read32(ctx, echo))
		changes += shift_number(ctx, echo, -translation->timestamps);
	return unlikely(survey->sack_offset) ? changes + translate_sack(ctx, survey, translation)
					     : changes;
}

__verified_alone int finish_rewriting(context *ctx, const struct packet *packet, __u32 changes)
{
	if (packet && changes)
		add_to_checksum(ctx, packet, changes);
	return 0;
}

static __always_inline void translate_segment(context *ctx, struct packet *packet,
					      struct tracker *tracker,
					      const struct translation *translation)
{
	finish_rewriting(ctx, packet, rewrite_numbers(ctx, packet, &tracker->survey, translation));
}

/* An ICMP error quotes a segment that has gone the other way, so its numbers are moved back. */
__verified_alone int translate_quote(context *ctx, const struct packet *packet,
				     struct tracker *tracker)
{
	const struct translation *translation;
	__u32 ports, changes, checksum;
	struct packet *quote;

	if (!packet || !tracker ||
	    role_of_icmp(packet->ipv6, key_get(packet, FIELD_ICMP_TYPE)) != ROLE_ERROR)
		return 0;
	quote = &tracker->subject;
	if (!parse_quote(ctx, packet, quote) || key_get(quote, FIELD_PROTOCOL) != PROTOCOL_TCP ||
	    quote->transport_offset + QUOTED_BYTES > packet->ip_end)
		return 0;
	ports = read32(ctx, quote->transport_offset);
	key_set(quote, FIELD_SRC_PORT, ports >> 16);
	key_set(quote, FIELD_DST_PORT, (__u16)ports);
	translation = translation_of(tracker, look_up(tracker, quote));
	if (!translation || is_for_this_hook(translation, tracker->search.side))
		return 0;

	changes = shift_number(ctx, TCP_FIELD(quote, sequence), -echoed_shift(translation));
	if (TCP_FIELD(quote, control) <= packet->ip_end &&
	    read32(ctx, TCP_FIELD(quote, acknowledgment)))
		changes +=
			shift_number(ctx, TCP_FIELD(quote, acknowledgment), own_shift(translation));
	checksum = packet->transport_offset + offsetof(struct icmp_header, checksum);
	if (changes)
		frame_store16(ctx, checksum, checksum_after(read16(ctx, checksum), changes));
	return 0;
}
