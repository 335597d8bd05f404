/* The operators on TCP options. */
#pragma once

#include "normalize/tcp_survey.h"

#define TIMESTAMP_WORDS 4
/* What tells Fast Open from the other experiments that share its kind. */
#define FAST_OPEN_MAGIC 0xf989

#define SYN_OPTION_REMOVERS OPERATOR_RUN(REMOVE_TIMESTAMPS, REMOVE_MPTCP)
/* The operators that may change a SYN's sound MSS, window scale, SACK-permitted or timestamps. */
#define ON_USUAL_SYN_OPTIONS                                                                    \
	(OPERATOR_RUN(REMOVE_TIMESTAMPS, REMOVE_SACK) | OPERATOR_BIT(REMOVE_UNLISTED_OPTIONS) | \
	 OPERATOR_RUN(CLAMP_MSS, ZERO_TIMESTAMPS))
#define USUAL_SYN_OPTIONS 4
/* An option's kind and length, behind two no-operations. */
#define PADDED(option) (KIND_NOP << 24 | KIND_NOP << 16 | (option))

static __always_inline bool is_unlisted(const struct normalization *normalization, __u8 kind)
{
	return wants(normalization, OPERATOR_REMOVE_UNLISTED_OPTIONS) &&
	       !(normalization->allowed_options[bounded(kind / 64, 3)] >> kind % 64 & 1);
}

/* The operator that takes this option off a pure SYN, or OPERATOR_COUNT. */
static __always_inline __u32 syn_remover_of(context *ctx, __u16 option, __u32 start)
{
	switch (option >> 8) {
	case KIND_TIMESTAMPS:
		return OPERATOR_REMOVE_TIMESTAMPS;
	case KIND_WINDOW_SCALE:
		return OPERATOR_REMOVE_WSCALE;
	case KIND_SACK_PERMITTED:
		return OPERATOR_REMOVE_SACK;
	case KIND_MPTCP:
		return OPERATOR_REMOVE_MPTCP;
	case KIND_FAST_OPEN:
		return OPERATOR_REMOVE_FAST_OPEN;
	case KIND_EXPERIMENT:
		if ((option & 0xff) >= 4 && read16(ctx, start + 2) == FAST_OPEN_MAGIC)
			return OPERATOR_REMOVE_FAST_OPEN;
	}
	return OPERATOR_COUNT;
}

/* The first of the listed operators to remove the option at `start`, or OPERATOR_COUNT. */
__verified_alone int remover_of(context *ctx, const struct normalization *normalization,
				__u32 control, __u32 option, __u32 start)
{
	__u32 which = is_pure_syn(control) ? syn_remover_of(ctx, option, start) : OPERATOR_COUNT;

	if (!normalization || option >> 8 == KIND_NOP)
		return OPERATOR_COUNT;
	if (wants(normalization, which))
		return which;
	if (is_unlisted(normalization, option >> 8))
		return OPERATOR_REMOVE_UNLISTED_OPTIONS;
	if (wants(normalization, OPERATOR_REMOVE_MISPLACED_OPTIONS) && !(control & TCP_SYN) &&
	    is_for_syns(option >> 8))
		return OPERATOR_REMOVE_MISPLACED_OPTIONS;
	return OPERATOR_COUNT;
}

/* Has an operator lower the word at `offset` to `limit`. */
__verified_alone int lower(context *ctx, volatile struct options *options, __u32 which,
			   __u32 offset, __u32 limit)
{
	__u16 word = read16(ctx, offset);

	if (!options || word <= limit)
		return 0;
	if (options->writes)
		frame_store16(ctx, offset, limit);
	/* At an odd offset, a word's bytes trade places in the sum. */
	options->edits.changes += change(word, limit) << (offset & 1) * 8;
	options->edits.acted |= 1ULL << which % 64;
	return 0;
}

/* Rewrites the next option if an operator wants to. Returns whether more may follow. */
__verified_alone int rewrite_option(context *ctx, volatile struct options *options,
				    const struct normalization *normalization, __u32 control)
{
	__u32 start, remover;
	__u16 option;

	if (!options || !normalization)
		return false;
	start = options->next;
	option = next_option(ctx, options);
	if (!option)
		return false;

	remover = remover_of(ctx, normalization, control, option, start);
	if (remover != OPERATOR_COUNT)
		fill(ctx, options, remover, start, KIND_NOP);
	else if (option == OPTION_MSS && wants(normalization, OPERATOR_CLAMP_MSS))
		lower(ctx, options, OPERATOR_CLAMP_MSS, start + 2, normalization->mss_clamp);
	/* The scale is one byte: take it as the low half of a word that begins with the length. */
	else if (option == OPTION_WINDOW_SCALE && wants(normalization, OPERATOR_ENFORCE_WSCALE))
		lower(ctx, options, OPERATOR_ENFORCE_WSCALE, start + 1,
		      (option & 0xff) << 8 | normalization->window_scale_max);
	else if (option == OPTION_TIMESTAMPS && wants(normalization, OPERATOR_ZERO_TIMESTAMPS))
		for (int word = 1; word <= TIMESTAMP_WORDS; word++)
			lower(ctx, options, OPERATOR_ZERO_TIMESTAMPS, start + 2 * word, 0);
	return true;
}

/* The operators that may have work to do on what a survey has found. */
static __always_inline __u64 concerned_by(const volatile struct survey *survey, __u16 control)
{
	__u64 concerned = OPERATOR_BIT(REMOVE_UNLISTED_OPTIONS) |
			  OPERATOR_RUN(CLAMP_MSS, ZERO_TIMESTAMPS) |
			  (__u64)survey->has_end << OPERATOR_CLEAR_OPTION_PADDING;

	if (control & TCP_SYN)
		return concerned | SYN_OPTION_REMOVERS;
	return concerned | (__u64)survey->negotiates << OPERATOR_REMOVE_MISPLACED_OPTIONS;
}

/* Runs the operators on the options that begin at `start`. */
__verified_alone int rewrite_options(context *ctx, volatile struct survey *survey,
				     const struct normalization *normalization, __u32 control,
				     __u32 start)
{
	if (!survey || !normalization)
		return 0;
	survey->options.next = start;
	survey->options.writes = writes(normalization);
	for_each_turn (turn, MAX_OPTION_BYTES)
		if (!rewrite_option(ctx, &survey->options, normalization, control))
			break;
	if (survey->has_end && wants(normalization, OPERATOR_CLEAR_OPTION_PADDING))
		clear_rest(ctx, &survey->options, OPERATOR_CLEAR_OPTION_PADDING);
	return 0;
}

/* Whether options are those of a common stack's SYN, each padded to whole words. */
static __always_inline bool are_usual_on_syn(const __be32 *word, const __be32 *end, __u32 length)
{
	__s64 left = length;

#pragma unroll
	for (int option = 0; option < USUAL_SYN_OPTIONS; option++) {
		__u32 head;

		if (word + 1 > end)
			return false;
		head = bpf_ntohl(*word);
		if (head == (OPTION_SACK_PERMITTED << 16 | OPTION_TIMESTAMPS) ||
		    head == PADDED(OPTION_TIMESTAMPS)) {
			word += 3;
			left -= 12;
		} else if (head >> 16 == OPTION_MSS ||
			   head >> 8 == (KIND_NOP << 16 | OPTION_WINDOW_SCALE) ||
			   head == PADDED(OPTION_SACK_PERMITTED) ||
			   (head == OPTION_SACK_PERMITTED << 16 && left == 4)) {
			word += 1;
			left -= 4;
		} else {
			return false;
		}
		if (left <= 0)
			return !left;
	}
	return false;
}

/* Whether there are none, or just what nearly every segment has, to be left alone. */
static __always_inline bool options_are_plain(context *ctx, const struct tcp_header *tcp,
					      const struct normalization *normalization)
{
	const __be32 *start = (const void *)(tcp + 1), *end = (void *)(long)ctx->data_end;
	__u32 length = tcp_header_length(bpf_ntohs(tcp->control)) - sizeof(*tcp);

	if (!length)
		return true;
	if (tcp->control & bpf_htons(TCP_SYN))
		return !(normalization->operators & ON_USUAL_SYN_OPTIONS) &&
		       are_usual_on_syn(start, end, length);
	return length == 12 && start + 1 <= end && *start == bpf_htonl(PADDED(OPTION_TIMESTAMPS)) &&
	       !wants(normalization, OPERATOR_ZERO_TIMESTAMPS) &&
	       !(wants(normalization, OPERATOR_REMOVE_UNLISTED_OPTIONS) &&
		 !(normalization->allowed_options[0] & BIT(KIND_TIMESTAMPS)));
}
