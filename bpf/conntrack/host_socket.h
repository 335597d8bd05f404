/* Asks the host about a connection that is not in the table: from before, or evicted. */
#pragma once

#include "base/test_run.h"
#include "flood/syn_cookie.h"

/* Whether the host has a connected socket for a received UDP packet. */
__verified_alone int has_udp_socket(context *ctx, const struct packet *packet)
{
	struct bpf_sock_tuple tuple = {};
	__u32 size = sizeof(tuple.ipv4), state;
	struct bpf_sock *socket;
	__be16 src, dst;

	if (!packet)
		return false;
	src = bpf_htons(key_get(packet, FIELD_SRC_PORT));
	dst = bpf_htons(key_get(packet, FIELD_DST_PORT));
	if (packet->ipv6) {
		put_ipv6_addresses(packet, tuple.ipv6.addresses);
		tuple.ipv6.src_port = src;
		tuple.ipv6.dst_port = dst;
		size = sizeof(tuple.ipv6);
	} else {
		tuple.ipv4.addresses[0] = bpf_htonl(key_get(packet, FIELD_SRC4));
		tuple.ipv4.addresses[1] = bpf_htonl(key_get(packet, FIELD_DST4));
		tuple.ipv4.src_port = src;
		tuple.ipv4.dst_port = dst;
	}

	socket = bpf_sk_lookup_udp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0);
	if (!socket)
		return false;
	state = socket->state;
	bpf_sk_release(socket);
	return state != BPF_TCP_CLOSE;
}

/* In a SYN flood, all that the host has of a true handshake may be the cookie that comes back. */
static __always_inline bool is_known_to_host(context *ctx, const struct packet *packet)
{
	struct test_run *control = test_run();

	if (control)
		return control->has_socket;
	return packet->class == CLASS_TCP ? standing_of(ctx, packet) != UNKNOWN_TO_HOST
					  : has_udp_socket(ctx, packet);
}
