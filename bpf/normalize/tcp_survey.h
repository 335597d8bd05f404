/* Looks through a segment's options before any is changed, since a signature may come last. */
#pragma once

#include "normalize/options.h"
#include "parse/tcp.h"

#define KIND_MSS 2
#define KIND_WINDOW_SCALE 3
#define KIND_SACK_PERMITTED 4
#define KIND_SACK 5
#define KIND_TIMESTAMPS 8
#define KIND_MD5 19
#define KIND_AO 29
#define KIND_MPTCP 30
#define KIND_FAST_OPEN 34
#define KIND_EXPERIMENT 254

#define OPTION_MSS OPTION(KIND_MSS, 4)
#define OPTION_WINDOW_SCALE OPTION(KIND_WINDOW_SCALE, 3)
#define OPTION_SACK_PERMITTED OPTION(KIND_SACK_PERMITTED, 2)
#define OPTION_TIMESTAMPS OPTION(KIND_TIMESTAMPS, 10)
#define OPTION_MD5 OPTION(KIND_MD5, 18)
#define MIN_AO_BYTES 4
#define SACK_BLOCK_BYTES 8

struct survey {
	struct options options;
	/* Where the value of the last MSS option is, or 0. */
	__u32 mss_offset;
	/* Likewise for the last timestamps, and for the blocks of the last SACK option. */
	__u32 timestamps_offset;
	__u32 sack_offset;
	__u8 sack_blocks;
	bool permits_sack;
	/* The shift in the last window-scale option, or NO_SCALE. */
	__u8 scale;
	bool is_signed;
	bool has_bad_length;
	/* The segment has an option that is meant for SYNs alone. */
	bool negotiates;
	/* The list has an end-of-options. */
	bool has_end;
};

static __always_inline bool is_for_syns(__u8 kind)
{
	return (kind >= KIND_MSS && kind <= KIND_SACK_PERMITTED) || kind == KIND_FAST_OPEN;
}

static __always_inline bool has_wrong_length(__u16 option)
{
	__u8 length = option;

	switch (option >> 8) {
	case KIND_MSS:
		return option != OPTION_MSS;
	case KIND_WINDOW_SCALE:
		return option != OPTION_WINDOW_SCALE;
	case KIND_SACK_PERMITTED:
		return option != OPTION_SACK_PERMITTED;
	case KIND_SACK:
		return length == 2 || length % SACK_BLOCK_BYTES != 2;
	case KIND_TIMESTAMPS:
		return option != OPTION_TIMESTAMPS;
	case KIND_MD5:
		return option != OPTION_MD5;
	case KIND_AO:
		return length < MIN_AO_BYTES;
	default:
		return false;
	}
}

/* Notes the next option. Returns whether more may follow. */
static __always_inline bool survey_option(context *ctx, volatile struct survey *survey)
{
	__u32 start;
	__u16 option;

	start = survey->options.next;
	option = next_option(ctx, &survey->options);
	if (!option) {
		if (start != survey->options.end && read8(ctx, start) == KIND_END)
			survey->has_end = true;
		else if (start != survey->options.end)
			survey->has_bad_length = true;
		return false;
	}

	if (is_for_syns(option >> 8))
		survey->negotiates = true;
	if (unlikely(has_wrong_length(option))) {
		survey->has_bad_length = true;
	} else if (option == OPTION_MSS) {
		survey->mss_offset = start + 2;
	} else if (option == OPTION_TIMESTAMPS) {
		survey->timestamps_offset = start + 2;
	} else if (option == OPTION_WINDOW_SCALE) {
		survey->scale = at_most(read8(ctx, start + 2), MAX_SCALE);
	} else if (option == OPTION_SACK_PERMITTED) {
		survey->permits_sack = true;
	} else if (option >> 8 == KIND_SACK) {
		survey->sack_offset = start + 2;
		survey->sack_blocks = (option & 0xff) / SACK_BLOCK_BYTES;
	} else if (option >> 8 == KIND_MD5 || option >> 8 == KIND_AO) {
		survey->is_signed = true;
	}
	return survey->options.next < survey->options.end;
}

/* Surveys a segment that has this control word. */
__verified_alone int survey_options(context *ctx, const struct packet *packet, __u32 control,
				    struct survey *survey)
{
	if (!packet || !survey)
		return 0;
	*survey = (struct survey){};
	survey->options.next = packet->transport_offset + sizeof(struct tcp_header);
	survey->options.end = packet->transport_offset + tcp_header_length(control);
	survey->scale = NO_SCALE;
	survey->is_signed = key_get(packet, FIELD_AUTHENTICATED);
	for_each_turn (turn, MAX_OPTION_BYTES)
		if (!survey_option(ctx, survey))
			break;
	return 0;
}
