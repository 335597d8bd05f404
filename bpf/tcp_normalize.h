/* Runs the TCP operators on a segment. */
#pragma once

#include "tcp_options.h"
#include "tcp_strip.h"

static __always_inline __u16 control_of(const struct tcp_header *tcp)
{
	return bpf_ntohs(tcp->control);
}

static __always_inline bool flags_are_invalid(__u16 control)
{
	if (control & TCP_SYN)
		return control & (TCP_FIN | TCP_RST);
	if (control & TCP_ACK)
		return false;
	return (control & (TCP_RST | TCP_FIN | TCP_URG)) != TCP_RST;
}

static __always_inline void clear_bits(struct edits *edits, enum tcp_operator which,
				       struct tcp_header *tcp, __u16 bits)
{
	edit(edits, which, &tcp->control, control_of(tcp) & ~bits);
}

/* Runs the operators that change the fixed header, after `sanitize_flags`. */
static __always_inline void edit_header(const struct normalization *normalization,
					struct tcp_header *tcp, struct edits *edits)
{
	if (wants(normalization, OPERATOR_CLEAR_RESERVED))
		clear_bits(edits, OPERATOR_CLEAR_RESERVED, tcp, TCP_RESERVED);
	if (wants(normalization, OPERATOR_CLEAR_ECN))
		clear_bits(edits, OPERATOR_CLEAR_ECN, tcp, TCP_ECN_FLAGS);
	if (wants(normalization, OPERATOR_FIX_URGENT)) {
		if (!(control_of(tcp) & TCP_URG))
			edit(edits, OPERATOR_FIX_URGENT, &tcp->urgent, 0);
		else if (!tcp->urgent)
			clear_bits(edits, OPERATOR_FIX_URGENT, tcp, TCP_URG);
	}
	if (wants(normalization, OPERATOR_ENFORCE_ACK) && control_of(tcp) & TCP_ACK &&
	    !(tcp->acknowledgment[0] | tcp->acknowledgment[1]))
		edit(edits, OPERATOR_ENFORCE_ACK, &tcp->acknowledgment[1], 1);
	if (wants(normalization, OPERATOR_CLAMP_WINDOW)) {
		if (bpf_ntohs(tcp->window) > normalization->window_max)
			edit(edits, OPERATOR_CLAMP_WINDOW, &tcp->window, normalization->window_max);
		else if (bpf_ntohs(tcp->window) < normalization->window_min)
			edit(edits, OPERATOR_CLAMP_WINDOW, &tcp->window, normalization->window_min);
	}
	if (wants(normalization, OPERATOR_FORCE_WINDOW))
		edit(edits, OPERATOR_FORCE_WINDOW, &tcp->window, normalization->window_value);
}

/* Runs `clear_syn_fin` and `sanitize_flags`. Returns whether the segment may go on. */
static __always_inline bool check_flags(const struct normalization *normalization,
					struct tcp_header *tcp, struct edits *edits, bool spared)
{
	if (wants(normalization, OPERATOR_CLEAR_SYN_FIN) && control_of(tcp) & TCP_SYN && !spared)
		clear_bits(edits, OPERATOR_CLEAR_SYN_FIN, tcp, TCP_FIN);
	return !wants(normalization, OPERATOR_SANITIZE_FLAGS) ||
	       !flags_are_invalid(control_of(tcp));
}

static __always_inline bool strips(const struct normalization *normalization,
				   const struct packet *packet, const struct tcp_header *tcp)
{
	return wants(normalization, OPERATOR_STRIP_SYN_DATA) && control_of(tcp) & TCP_SYN &&
	       (key_get(packet, FIELD_FRAGMENT) ||
		transport_length(packet) > tcp_header_length(control_of(tcp)));
}

static __always_inline int drop_for(struct packet *packet, enum tcp_operator which,
				    enum drop_reason reason)
{
	packet->operators |= BIT(which);
	return reason;
}

/* Lets the rules see what `scrub` has done. */
static __always_inline void update_key(struct packet *packet, const struct tcp_header *tcp)
{
	key_replace(packet, FIELD_TCP_FLAGS, control_of(tcp) & TCP_FLAGS);
	key_replace(packet, FIELD_EXTENT, bpf_ntohs(tcp->window));
}

/* Normalizes a copy of the fixed header, which may lie across buffers, and the options in place. */
__verified_alone int normalize_any_segment(struct xdp_md *ctx, struct packet *packet,
					   const struct normalization *normalization,
					   struct tcp_header *tcp)
{
	struct options options = {};
	__u32 start, survey;
	__u16 checksum;

	if (!packet || !normalization || !tcp)
		return DROP_INTERNAL_ERROR;
	start = packet->transport_offset;
	if (!frame_load(ctx, start, tcp))
		return DROP_INTERNAL_ERROR;
	options.edits = no_edits(normalization);
	options.next = start + sizeof(*tcp);
	options.end = start + tcp_header_length(control_of(tcp));
	survey = survey_options(ctx, &options);
	packet->spared = survey & SURVEY_SIGNED || key_get(packet, FIELD_AUTHENTICATED);

	if (!check_flags(normalization, tcp, &options.edits, packet->spared))
		return drop_for(packet, OPERATOR_SANITIZE_FLAGS, DROP_INVALID_TCP_FLAGS);
	if (packet->spared)
		return PROCEED;
	edit_header(normalization, tcp, &options.edits);
	if (survey & normalization->operators) {
		options.next = start + sizeof(*tcp);
		rewrite_options(ctx, &options, normalization);
	}
	if (strips(normalization, packet, tcp)) {
		if (key_get(packet, FIELD_FRAGMENT) || packet->ip_end > MAX_SUMMED_BYTES)
			return drop_for(packet, OPERATOR_STRIP_SYN_DATA, DROP_UNSTRIPPABLE_SYN);
		options.edits.acted |= BIT(OPERATOR_STRIP_SYN_DATA);
	}
	if (!options.edits.acted)
		return PROCEED;

	packet->operators |= options.edits.acted;
	update_key(packet, tcp);
	frame_store(ctx, start, tcp);
	checksum = bpf_ntohs(tcp->checksum);
	if (options.edits.acted & BIT(OPERATOR_STRIP_SYN_DATA))
		return strip_data(ctx, packet, options.end, checksum, options.edits.changes);
	if (!checksum_is_partial(ctx, packet, checksum, options.edits.changes))
		frame_store16(ctx, start + offsetof(struct tcp_header, checksum),
			      checksum_after(checksum, options.edits.changes));
	return PROCEED;
}

/* Returns PROCEED or a drop reason. The packet has a whole TCP header. */
static __always_inline int normalize_tcp(struct xdp_md *ctx, struct packet *packet,
					 const struct normalization *normalization,
					 const bool before_rules)
{
	struct tcp_header *tcp = frame_direct(ctx, packet->transport_offset, sizeof(*tcp));
	struct edits edits = no_edits(normalization);
	__u16 checksum;

	if (unlikely(!tcp || !options_are_plain(ctx, tcp, normalization) ||
		     key_get(packet, FIELD_AUTHENTICATED) || strips(normalization, packet, tcp))) {
		struct tcp_header copy = {};

		return normalize_any_segment(ctx, packet, normalization, &copy);
	}

	if (unlikely(!check_flags(normalization, tcp, &edits, false)))
		return drop_for(packet, OPERATOR_SANITIZE_FLAGS, DROP_INVALID_TCP_FLAGS);
	edit_header(normalization, tcp, &edits);
	if (!edits.acted)
		return PROCEED;

	packet->operators |= edits.acted;
	if (before_rules)
		update_key(packet, tcp);
	checksum = bpf_ntohs(tcp->checksum);
	if (!checksum_is_partial(ctx, packet, checksum, edits.changes))
		tcp->checksum = bpf_htons(checksum_after(checksum, edits.changes));
	return PROCEED;
}
