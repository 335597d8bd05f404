/* Runs the TCP operators on a segment. */
#pragma once

#include "normalize/tcp_options.h"
#include "normalize/tcp_strip.h"

#define TCP_OPERATORS OPERATOR_RUN(CLEAR_SYN_FIN, STRIP_RST_DATA)
/* The operators that may change a fixed header in which nothing is amiss. */
#define ON_SOUND_HEADERS                                                   \
	(OPERATOR_RUN(REMOVE_ECN, CLEAR_ECN) | OPERATOR_BIT(ENFORCE_ACK) | \
	 OPERATOR_RUN(CLAMP_WINDOW, FORCE_WINDOW))

static __always_inline __u16 control_of(const struct tcp_header *tcp)
{
	return bpf_ntohs(tcp->control);
}

static __always_inline void clear_bits(struct edits *edits, enum operator_id which,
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
	if (wants(normalization, OPERATOR_REMOVE_ECN) && is_pure_syn(control_of(tcp)))
		clear_bits(edits, OPERATOR_REMOVE_ECN, tcp, TCP_ECN_FLAGS);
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

/* Whether `check_flags` and `edit_header` plainly have nothing to do. */
static __always_inline bool header_is_left_alone(const struct normalization *normalization,
						 const struct tcp_header *tcp)
{
	return !(normalization->operators & ON_SOUND_HEADERS) &&
	       !((tcp->control & bpf_htons(TCP_RESERVED | TCP_URG)) | tcp->urgent) &&
	       !flags_are_invalid(control_of(tcp));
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

/* The operator that cuts the segment's data off, or OPERATOR_COUNT. */
static __always_inline __u32 stripper_of(const struct normalization *normalization,
					 const struct packet *packet, const struct tcp_header *tcp)
{
	__u16 control = control_of(tcp);

	if (likely(!(control & (TCP_SYN | TCP_RST))) ||
	    (!key_get(packet, FIELD_FRAGMENT) &&
	     transport_length(packet) == tcp_header_length(control)))
		return OPERATOR_COUNT;
	if (wants(normalization, OPERATOR_STRIP_SYN_DATA) && control & TCP_SYN)
		return OPERATOR_STRIP_SYN_DATA;
	if (wants(normalization, OPERATOR_STRIP_RST_DATA) && control & TCP_RST)
		return OPERATOR_STRIP_RST_DATA;
	return OPERATOR_COUNT;
}

/* Lets the rules see what `scrub` has done. */
static __always_inline void update_key(struct packet *packet, const struct tcp_header *tcp)
{
	key_replace(packet, FIELD_TCP_FLAGS, control_of(tcp) & TCP_FLAGS);
	key_replace(packet, FIELD_EXTENT, bpf_ntohs(tcp->window));
}

__verified_alone int edit_any_header(const struct normalization *normalization,
				     struct tcp_header *tcp, struct edits *edits)
{
	if (normalization && tcp && edits)
		edit_header(normalization, tcp, edits);
	return 0;
}

/* A copy of the fixed header, which may lie across buffers. The stack has no room for it. */
struct draft {
	struct tcp_header tcp;
	struct survey survey;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct draft);
} drafts SEC(".maps");

static __always_inline struct draft *this_cpus_draft(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&drafts, &zero);
}

/* Drops the segment, or leaves its data to be stripped, if an operator wants either. */
static __always_inline enum result plan_stripping(struct packet *packet,
						  const struct normalization *normalization,
						  struct draft *draft)
{
	__u32 stripper = stripper_of(normalization, packet, &draft->tcp);

	if (stripper == OPERATOR_COUNT)
		return RESULT_PASS;
	if (key_get(packet, FIELD_FRAGMENT) || packet->ip_end > MAX_SUMMED_BYTES)
		return drop_for(packet, stripper,
				stripper == OPERATOR_STRIP_SYN_DATA ? DROP_UNSTRIPPABLE_SYN
								    : DROP_UNSTRIPPABLE_RST);
	draft->survey.options.edits.acted |= 1ULL << stripper;
	key_replace(packet, FIELD_IP_LENGTH, draft->survey.options.end - packet->ip_offset);
	return RESULT_PASS;
}

/* Normalizes the options in place, and the rest in the draft. */
__verified_alone enum result draft_segment(context *ctx, struct packet *packet,
					   const struct normalization *normalization,
					   struct draft *draft)
{
	struct tcp_header *tcp;
	struct edits *edits;
	enum result result;

	if (!packet || !normalization || !draft ||
	    !frame_load(ctx, packet->transport_offset, &draft->tcp))
		return drop(DROP_INTERNAL_ERROR);
	tcp = &draft->tcp;
	edits = &draft->survey.options.edits;
	survey_options(ctx, packet, control_of(tcp), &draft->survey);
	packet->spared = draft->survey.is_signed;
	if (!check_flags(normalization, tcp, edits, packet->spared))
		return drop_for(packet, OPERATOR_SANITIZE_FLAGS, DROP_INVALID_TCP_FLAGS);
	if (wants(normalization, OPERATOR_DROP_BAD_OPTIONS) && draft->survey.has_bad_length)
		return drop_for(packet, OPERATOR_DROP_BAD_OPTIONS, DROP_BAD_TCP_OPTION);
	if (packet->spared)
		return RESULT_PASS;

	edit_any_header(normalization, tcp, edits);
	if (normalization->operators & concerned_by(&draft->survey, control_of(tcp)))
		rewrite_options(ctx, &draft->survey, normalization, control_of(tcp),
				packet->transport_offset + sizeof(*tcp));
	result = plan_stripping(packet, normalization, draft);
	if (result != RESULT_PASS)
		return result;
	packet->operators |= edits->acted;
	if (edits->acted & OPERATOR_BIT(ENFORCE_WSCALE))
		packet->window_scale = normalization->window_scale_max;
	update_key(packet, tcp);
	return RESULT_PASS;
}

/* Its calls follow each other, since nested they would need more stack than Linux 6.1 allows. */
static __always_inline enum result normalize_any_segment(context *ctx, struct packet *packet,
							 const struct normalization *normalization)
{
	struct draft *draft = this_cpus_draft();
	enum result result = draft_segment(ctx, packet, normalization, draft);
	const struct edits *edits;

	if (!draft || result != RESULT_PASS || !draft->survey.options.edits.acted)
		return result;
	edits = &draft->survey.options.edits;
	frame_store_bytes(ctx, packet->transport_offset, &draft->tcp, sizeof(draft->tcp));
	if (edits->acted & OPERATOR_RUN(STRIP_SYN_DATA, STRIP_RST_DATA))
		return strip_data(ctx, packet, draft->survey.options.end,
				  bpf_ntohs(draft->tcp.checksum), edits->changes);
	return mend_checksum(ctx, packet, bpf_ntohs(draft->tcp.checksum), edits->changes);
}

static __always_inline bool concerns_tcp(const struct packet *packet,
					 const struct normalization *normalization)
{
	return key_get(packet, FIELD_HEADERS) & HAS_TCP && normalization->operators & TCP_OPERATORS;
}

/* The packet has a whole TCP header. */
static __always_inline enum result normalize_tcp(context *ctx, struct packet *packet,
						 const struct normalization *normalization,
						 const bool before_rules)
{
	struct tcp_header *tcp = first_buffer_at(ctx, packet->transport_offset, sizeof(*tcp));
	struct edits edits = no_edits(normalization);
	__u16 checksum;

	if (unlikely(!tcp || !options_are_plain(ctx, tcp, normalization) ||
		     key_get(packet, FIELD_AUTHENTICATED) ||
		     stripper_of(normalization, packet, tcp) != OPERATOR_COUNT ||
		     !(WRITES_IN_PLACE || header_is_left_alone(normalization, tcp))))
		return normalize_any_segment(ctx, packet, normalization);

	if (!WRITES_IN_PLACE || header_is_left_alone(normalization, tcp))
		return RESULT_PASS;
	if (unlikely(!check_flags(normalization, tcp, &edits, false)))
		return drop_for(packet, OPERATOR_SANITIZE_FLAGS, DROP_INVALID_TCP_FLAGS);
	edit_header(normalization, tcp, &edits);
	if (!edits.acted)
		return RESULT_PASS;

	packet->operators |= edits.acted;
	if (before_rules)
		update_key(packet, tcp);
	checksum = bpf_ntohs(tcp->checksum);
	if (unlikely(checksum == pseudo_header_sum(packet)))
		return mend_checksum(ctx, packet, checksum, edits.changes);
	tcp->checksum = bpf_htons(checksum_after(checksum, edits.changes));
	return RESULT_PASS;
}
