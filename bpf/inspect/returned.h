/*
 * In generic mode a frame that user space returns meets the program again. It comes behind a header
 * with a secret, so that it is not held for ever, and no sender can pass its own frames off as one.
 */
#pragma once

#include "base/frame.h"

struct return_header {
	__u8 addresses[12];
	__be16 ethertype;
	__u64 token[2];
} __attribute__((packed));

#ifdef AT_TC
static __always_inline bool wrap_returned(context *ctx)
{
	struct return_header header = {.ethertype = bpf_htons(ETHERTYPE_RETURNED),
				       .token = {switches.token[0], switches.token[1]}};

	return !bpf_skb_change_head(ctx, sizeof(header), 0) &&
	       !bpf_skb_store_bytes(ctx, 0, &header, sizeof(header), 0);
}
#endif

/* Takes that header off a frame that has it. */
static __called bool unwrap_returned(context *ctx)
{
#ifdef AT_TC
	return false;
#else
	const struct return_header *header = frame_direct(ctx, 0, sizeof(*header));

	return header && header->ethertype == bpf_htons(ETHERTYPE_RETURNED) &&
	       !((header->token[0] ^ switches.token[0]) | (header->token[1] ^ switches.token[1])) &&
	       !bpf_xdp_adjust_head(ctx, sizeof(*header));
#endif
}
