/*
 * SYN cookies. The kernel makes them for the listener, and only while that is flooded; it then
 * knows to accept the ACK that brings one back. A test runner has no listeners.
 */
#pragma once

#include "answer/segment.h"
#include "classify/sets.h"
#include "normalize/tcp.h"

/* Copies of a segment's headers, which the kernel's helpers want whole. */
struct headers {
	union {
		struct ipv4_header ipv4;
		struct ipv6_header ipv6;
	};
	struct tcp_header tcp;
	__be32 options[(MAX_TCP_HEADER_BYTES - sizeof(struct tcp_header)) / 4];
};

/* A listener on all addresses would also be found for a packet that is only passing through. */
__verified_alone int is_for_this_host(const struct packet *packet)
{
	struct address destination;

	if (!packet || variant.is_test_run || key_get(packet, FIELD_FRAGMENT))
		return false;
	destination = address_in(packet, true);
	return membership(SLOT_OWN, &destination);
}

/* Only the stack can sign an answer. */
static __always_inline bool is_signed(context *ctx, const struct packet *packet, __u32 length)
{
	struct draft *draft = this_cpus_draft();

	if (draft)
		survey_options(ctx, packet, length / 4 << 12, &draft->survey);
	return !draft || draft->survey.is_signed;
}

/* Returns the length of the TCP header, or 0. */
__verified_alone int load_headers(context *ctx, const struct packet *packet,
				  struct headers *headers)
{
	__u64 length;

	if (!packet || !headers ||
	    (packet->ipv6
		     ? frame_load_bytes(ctx, packet->ip_offset, headers, sizeof(headers->ipv6))
		     : frame_load_bytes(ctx, packet->ip_offset, headers, sizeof(headers->ipv4))) ||
	    frame_load_bytes(ctx, packet->transport_offset, &headers->tcp, sizeof(headers->tcp)))
		return 0;
	length = opaque(tcp_header_length(bpf_ntohs(headers->tcp.control)));
	if (length < sizeof(headers->tcp) || length > MAX_TCP_HEADER_BYTES ||
	    frame_load_bytes(ctx, packet->transport_offset, &headers->tcp, length))
		return 0;
	return length;
}

/* The socket that the segment is for, to be released. The addresses end each IP header. */
static __always_inline struct bpf_sock *socket_for(context *ctx, const struct packet *packet,
						   const struct headers *headers)
{
	__u32 tuple[(sizeof(headers->ipv6.addresses) + sizeof(struct ports)) / 4];

	if (packet->ipv6) {
		__builtin_memcpy(tuple, headers->ipv6.addresses, sizeof(headers->ipv6.addresses));
		__builtin_memcpy(&tuple[8], &headers->tcp.ports, sizeof(struct ports));
		return bpf_skc_lookup_tcp(ctx, (void *)tuple, sizeof(tuple), BPF_F_CURRENT_NETNS,
					  0);
	}
	tuple[0] = headers->ipv4.src;
	tuple[1] = headers->ipv4.dst;
	__builtin_memcpy(&tuple[2], &headers->tcp.ports, sizeof(struct ports));
	return bpf_skc_lookup_tcp(ctx, (void *)tuple, 3 * sizeof(*tuple), BPF_F_CURRENT_NETNS, 0);
}

/* Its one option is the MSS. That is the client's, and may be more than this link carries. */
static __always_inline struct outline cookie_answer(context *ctx, const struct packet *packet,
						    __u64 cookie_and_mss)
{
	__u32 most = device_mtu(ctx) - ip_header_length(packet) - sizeof(struct tcp_header);

	return (struct outline){
		.sequence = cookie_and_mss,
		.acknowledgment = read32(ctx, TCP_FIELD(packet, sequence)) + 1,
		.flags = TCP_SYN | TCP_ACK,
		.window = MAX_WINDOW_FIELD,
		.terms = {at_most((__u16)(cookie_and_mss >> 32), most), NO_SCALE},
		.goes_back = true,
	};
}

/* The cookie, with the MSS above it; or a negative number if the stack is to answer. */
__verified_alone __s64 make_cookie(context *ctx, const struct packet *packet)
{
	struct headers headers = {};
	struct bpf_sock *listener;
	__s64 cookie;
	__u64 length;

	if (!packet)
		return -1;
	length = (__u32)load_headers(ctx, packet, &headers);
	if (is_signed(ctx, packet, length))
		return -1;
	length = opaque(length);
	if (length < sizeof(headers.tcp) || length > MAX_TCP_HEADER_BYTES)
		return -1;
	listener = socket_for(ctx, packet, &headers);
	if (!listener)
		return -1;
	cookie = bpf_tcp_gen_syncookie(listener, &headers, sizeof(headers.ipv6),
				       (void *)&headers.tcp, length);
	bpf_sk_release(listener);
	return cookie;
}

__verified_alone enum result answer_with_cookie(context *ctx, const struct packet *packet,
						__u64 cookie_and_mss)
{
	struct outline answer;

	if (!packet)
		return RESULT_PASS;
	answer = cookie_answer(ctx, packet, cookie_and_mss);
	return write_segment(ctx, packet, &answer) ? transmit(DROP_SYN_COOKIE) : RESULT_PASS;
}

/* Turns a SYN into its answer if the listener is flooded, and otherwise passes it. */
static __always_inline enum result offer_cookie(context *ctx, const struct packet *packet)
{
	__s64 cookie;

	if ((key_get(packet, FIELD_TCP_FLAGS) & HANDSHAKE_FLAGS) != TCP_SYN ||
	    !is_for_this_host(packet) || !is_answerable(ctx, packet))
		return RESULT_PASS;
	cookie = make_cookie(ctx, packet);
	return cookie < 0 ? RESULT_PASS : answer_with_cookie(ctx, packet, cookie);
}

enum standing {
	UNKNOWN_TO_HOST,
	/* The segment brings a cookie back to a listener. */
	HAS_COOKIE,
	/* Its handshake is under way or done. */
	HAS_SOCKET
};

/* What the host would make of a segment that is no SYN. */
__verified_alone int standing_of(context *ctx, const struct packet *packet)
{
	struct headers headers = {};
	int standing = UNKNOWN_TO_HOST;
	struct bpf_sock *socket;

	if (!packet || !load_headers(ctx, packet, &headers))
		return standing;
	socket = socket_for(ctx, packet, &headers);
	if (!socket)
		return standing;
	if (socket->state != BPF_TCP_LISTEN)
		standing = HAS_SOCKET;
	else if (!bpf_tcp_check_syncookie(socket, &headers, sizeof(headers.ipv6),
					  (void *)&headers.tcp, sizeof(headers.tcp)))
		standing = HAS_COOKIE;
	bpf_sk_release(socket);
	return standing;
}
