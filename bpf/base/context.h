/*
 * What differs between the hooks. An entry point that is for tc defines AT_TC first, and one that
 * is for sent packets defines SENDING.
 */
#pragma once

#include "base/base.h"

#ifdef SENDING
#define IS_SENDING 1
#else
#define IS_SENDING 0
#endif

#ifdef AT_TC

typedef struct __sk_buff context;

/*
 * A direct write would have the kernel copy the headers of every cloned packet first, and would
 * leave the sum that the NIC has taken of the frame behind.
 */
#define WRITES_IN_PLACE false

#define frame_size(ctx) ((ctx)->len)
#define frame_size_quickly frame_size
#define frame_load_bytes bpf_skb_load_bytes
#define frame_store_bytes(ctx, offset, from, size) \
	bpf_skb_store_bytes(ctx, offset, from, size, BPF_F_RECOMPUTE_CSUM)
#define frame_resize(ctx, size) bpf_skb_change_tail(ctx, size, 0)
/* The helper refuses more, and would forget that the frame is to be cut into segments. */
#define can_resize(ctx, size) ((size) <= MAX_RESIZED_BYTES && !(ctx)->gso_size)
#define device_of(ctx) ((ctx)->ifindex)
/* The payload of each of the segments that GRO or the sender has merged into the frame, or 0. */
#define segment_bytes_of(ctx) ((ctx)->gso_size)

#else

typedef struct xdp_md context;

#define WRITES_IN_PLACE true

#define frame_size bpf_xdp_get_buff_len
/* The size of the first buffer alone. */
#define frame_size_quickly(ctx) ((ctx)->data_end - (ctx)->data)
#define frame_load_bytes bpf_xdp_load_bytes
#define frame_store_bytes bpf_xdp_store_bytes
#define frame_resize(ctx, size) bpf_xdp_adjust_tail(ctx, (size)-frame_size(ctx))
#define can_resize(ctx, size) true
#define device_of(ctx) ((ctx)->ingress_ifindex)
#define segment_bytes_of(ctx) 0

#endif
