/* Asks the host about a connection that was open before it was tracked. */
#pragma once

#include "bench.h"

static __always_inline __u32 state_of(struct bpf_sock *socket)
{
	__u32 state;

	if (!socket)
		return BPF_TCP_CLOSE;
	state = socket->state;
	bpf_sk_release(socket);
	return state;
}

/* Whether the host has a connected socket for a received TCP or UDP packet. */
__verified_alone int has_socket(context *ctx, const struct packet *packet)
{
	struct bench *control = bench();
	struct bpf_sock_tuple tuple = {};
	__u32 size = sizeof(tuple.ipv4), state;
	__be16 src, dst;

	if (control || !packet)
		return control && control->has_socket;
	src = bpf_htons(key_get(packet, FIELD_SRC_PORT));
	dst = bpf_htons(key_get(packet, FIELD_DST_PORT));
	if (packet->ipv6) {
#pragma unroll
		for (int word = 0; word < 8; word++)
			tuple.ipv6.addresses[word] = bpf_htonl(
				packet->key[WORD_ADDRESSES + word / 2] >> (word % 2 ? 0 : 32));
		tuple.ipv6.src_port = src;
		tuple.ipv6.dst_port = dst;
		size = sizeof(tuple.ipv6);
	} else {
		tuple.ipv4.addresses[0] = bpf_htonl(key_get(packet, FIELD_SRC4));
		tuple.ipv4.addresses[1] = bpf_htonl(key_get(packet, FIELD_DST4));
		tuple.ipv4.src_port = src;
		tuple.ipv4.dst_port = dst;
	}

	if (packet->class == CLASS_TCP) {
		state = state_of(bpf_skc_lookup_tcp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0));
		/* The two kinds of socket must not share the instruction that reads their state. */
		barrier_var(state);
	} else {
		state = state_of(bpf_sk_lookup_udp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0));
	}
	return state != BPF_TCP_LISTEN && state != BPF_TCP_CLOSE;
}
