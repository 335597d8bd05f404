/* Makes a TCP segment without data of the frame in hand. */
#pragma once

#include "answer/frame.h"
#include "normalize/segment.h"
#include "normalize/tcp_options.h"

/* What the options of a SYN offer. */
struct terms {
	/* 0 for none. */
	__u16 mss;
	/* NO_SCALE for none. */
	__u8 scale;
	bool permits_sack;
};

struct outline {
	__u32 sequence;
	__u32 acknowledgment;
	__u32 timestamp;
	__u32 echo;
	__u16 flags;
	__u16 window;
	/* Only with TCP_SYN. */
	struct terms terms;
	bool has_timestamps;
	/* It is an answer. Otherwise it goes on in the packet's place. */
	bool goes_back;
	/* Its checksum is to be partial, although the kernel does not say so. */
	bool is_partial;
};

static __always_inline void add_word(struct composition *made, __u32 word)
{
	made->words[bounded(made->length / 4, 15)] = bpf_htonl(word);
	made->length += 4;
}

/* Writes the options as Linux does, and zeros behind them. */
__verified_alone int compose_options(const struct outline *outline, struct composition *made)
{
	const struct terms *terms;
	bool is_syn;

	if (!outline || !made)
		return 0;
	terms = &outline->terms;
	is_syn = outline->flags & TCP_SYN;
	made->length = sizeof(struct tcp_header);
	__builtin_memset(&made->words[5], 0, 5 * sizeof(*made->words));
	if (is_syn && terms->mss)
		add_word(made, OPTION_MSS << 16 | terms->mss);
	if (outline->has_timestamps) {
		add_word(made, is_syn && terms->permits_sack
				       ? OPTION_SACK_PERMITTED << 16 | OPTION_TIMESTAMPS
				       : PADDED(OPTION_TIMESTAMPS));
		add_word(made, outline->timestamp);
		add_word(made, outline->echo);
	} else if (is_syn && terms->permits_sack) {
		add_word(made, PADDED(OPTION_SACK_PERMITTED));
	}
	if (is_syn && terms->scale != NO_SCALE)
		add_word(made, KIND_NOP << 24 | OPTION_WINDOW_SCALE << 8 | terms->scale);
	return 0;
}

/* Returns whether the frame has become the segment. The packet still describes what it was. */
__verified_alone bool write_segment(context *ctx, const struct packet *packet,
				    const struct outline *outline)
{
	struct composition *made = this_cpus_composition();
	enum checksum_form form = checksum_form_of(ctx, packet);
	__u32 src, dst, sum;

	if (!packet || !outline || !made || form == CHECKSUM_ASTRAY)
		return false;
	compose_options(outline, made);
	made->protocol = PROTOCOL_TCP;
	made->goes_back = outline->goes_back;
	src = key_get(packet, FIELD_SRC_PORT);
	dst = key_get(packet, FIELD_DST_PORT);
	made->words[0] = bpf_htonl(outline->goes_back ? dst << 16 | src : src << 16 | dst);
	made->words[1] = bpf_htonl(outline->sequence);
	made->words[2] = bpf_htonl(outline->acknowledgment);
	made->words[3] = bpf_htonl(made->length / 4 << 28 | outline->flags << 16 | outline->window);
	made->words[4] = 0;
	sum = (__u16)compose_ip_header(packet, made);
	if (form == CHECKSUM_WHOLE && !outline->is_partial)
		sum = ~fold(sum + sum_of(made->words, 10 * sizeof(*made->words)));
	made->words[4] = bpf_htonl(sum << 16);
	return store_composition(ctx, packet);
}
