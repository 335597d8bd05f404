/*
 * SYN cookies. The kernel makes them for the listener, and only while that is flooded; it then
 * knows to accept the ACK that brings one back. A test runner has no listeners.
 */
#pragma once

#include "classify/sets.h"
#include "normalize/tcp.h"
#include "parse/inlets.h"
#include "parse/ipv4.h"
#include "parse/ipv6.h"

#define HANDSHAKE_FLAGS (TCP_SYN | TCP_ACK | TCP_RST | TCP_FIN)
#define MAX_TCP_HEADER_BYTES 60
#define REPLY_TTL 64

/* Copies of a segment's headers, which the kernel's helpers want whole. */
struct headers {
	union {
		struct ipv4_header ipv4;
		struct ipv6_header ipv6;
	};
	struct tcp_header tcp;
	__be32 options[(MAX_TCP_HEADER_BYTES - sizeof(struct tcp_header)) / 4];
};

static __always_inline __u32 ip_header_length(const struct packet *packet)
{
	return packet->ipv6 ? sizeof(struct ipv6_header) : sizeof(struct ipv4_header);
}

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

static __always_inline __u16 sum_of(const void *start, const __u32 bytes)
{
	__u64 sum = 0;

#pragma unroll
	for (int word = 0; word < bytes / 4; word++)
		sum += ((const __u32 *)start)[word];
	return bpf_ntohs(fold64(sum));
}

/*
 * Turns the headers of a SYN into those of its answer, whose one option is the MSS. Returns the sum
 * of its pseudo-header.
 */
static __always_inline __u16 write_answer(const struct packet *packet, struct headers *headers,
					  __u32 cookie, __u16 mss)
{
	const __u16 length = sizeof(headers->tcp) + sizeof(*headers->options);
	__u32 next = bpf_ntohl(headers->tcp.sequence) + 1, sum;

	headers->tcp = (struct tcp_header){
		.ports = {headers->tcp.ports.dst, headers->tcp.ports.src},
		.sequence = bpf_htonl(cookie),
		.acknowledgment = {bpf_htons(next >> 16), bpf_htons((__u16)next)},
		.control = bpf_htons(length / 4 << 12 | TCP_SYN | TCP_ACK),
		.window = 0xffff,
	};
	headers->options[0] = bpf_htonl(OPTION_MSS << 16 | mss);
	if (packet->ipv6) {
		const __be64 *old = headers->ipv6.addresses;

		headers->ipv6 = (struct ipv6_header){
			.version_class_and_label = bpf_htonl(6 << 28),
			.payload_length = bpf_htons(length),
			.next_header = PROTOCOL_TCP,
			.hop_limit = REPLY_TTL,
			.addresses = {old[2], old[3], old[0], old[1]},
		};
		sum = sum_of(headers->ipv6.addresses, sizeof(headers->ipv6.addresses));
	} else {
		headers->ipv4 = (struct ipv4_header){
			.version_and_words = IPV4_WITHOUT_OPTIONS,
			.length = bpf_htons(sizeof(headers->ipv4) + length),
			.fragment = bpf_htons(IPV4_DONT_FRAGMENT),
			.ttl = REPLY_TTL,
			.protocol = PROTOCOL_TCP,
			.src = headers->ipv4.dst,
			.dst = headers->ipv4.src,
		};
		headers->ipv4.checksum = bpf_htons((__u16)~sum_of(headers, sizeof(headers->ipv4)));
		sum = sum_of(&headers->ipv4.src, 2 * sizeof(__be32));
	}
	sum += PROTOCOL_TCP + length;
	headers->tcp.checksum = bpf_htons((__u16)~fold(sum + sum_of(&headers->tcp, length)));
	return fold(sum);
}

static __always_inline void store_answer(context *ctx, __u32 offset, struct tcp_header *tcp,
					 const __u32 length, __u16 pseudo_header)
{
#ifdef AT_TC
	/*
	 * If the SYN's checksum was left to be completed, so is the answer's. The kernel then heeds
	 * only the first of these two changes.
	 */
	__u32 place = offset + offsetof(struct tcp_header, checksum);
	__be16 partial = bpf_htons(pseudo_header), whole = ~tcp->checksum;

	tcp->checksum = 0;
	frame_store_bytes(ctx, offset, tcp, length);
	bpf_l4_csum_replace(ctx, place, 0, partial, BPF_F_PSEUDO_HDR | sizeof(partial));
	bpf_l4_csum_replace(ctx, place, partial, whole, sizeof(partial));
#else
	frame_store_bytes(ctx, offset, tcp, length);
#endif
}

static __always_inline void swap_ethernet_addresses(context *ctx)
{
	__u16 words[ETHERTYPE_OFFSET / 2];

	if (frame_load_bytes(ctx, 0, words, sizeof(words)))
		return;
	frame_store_bytes(ctx, 0, &words[3], sizeof(words) / 2);
	frame_store_bytes(ctx, sizeof(words) / 2, words, sizeof(words) / 2);
}

/* Rewrites the frame, behind any VLAN tags, to go back where it came from. */
__verified_alone enum result answer_syn(context *ctx, const struct packet *packet,
					struct headers *headers, __u64 cookie_and_mss)
{
	const __u32 tcp_length = sizeof(headers->tcp) + sizeof(*headers->options);
	__u32 mss = (__u16)(cookie_and_mss >> 32), mtu = 0, tcp_offset;
	__u16 pseudo_header;

	if (!packet || !headers)
		return drop(DROP_INTERNAL_ERROR);
	/* `mss` is the client's, and may be more than this link carries. */
	bpf_check_mtu(ctx, 0, &mtu, 0, 0);
	mtu -= ip_header_length(packet) + sizeof(headers->tcp);
	pseudo_header = write_answer(packet, headers, cookie_and_mss, mss < mtu ? mss : mtu);

	tcp_offset = packet->ip_offset + ip_header_length(packet);
	if (frame_resize(ctx, tcp_offset + tcp_length))
		return RESULT_PASS;
	if (has_ethernet(packet))
		swap_ethernet_addresses(ctx);
	if (packet->ipv6)
		frame_store_bytes(ctx, packet->ip_offset, headers, sizeof(headers->ipv6));
	else
		frame_store_bytes(ctx, packet->ip_offset, headers, sizeof(headers->ipv4));
	store_answer(ctx, tcp_offset, &headers->tcp, tcp_length, pseudo_header);
	return transmit(DROP_SYN_COOKIE);
}

/* The cookie, with the MSS above it; or a negative number if the stack is to answer. */
static __always_inline __s64 make_cookie(context *ctx, const struct packet *packet,
					 struct headers *headers, __u64 length)
{
	struct bpf_sock *listener;
	__s64 cookie;

	if (length < sizeof(headers->tcp) || length > MAX_TCP_HEADER_BYTES)
		return -1;
	listener = socket_for(ctx, packet, headers);
	if (!listener)
		return -1;
	cookie = bpf_tcp_gen_syncookie(listener, headers, sizeof(headers->ipv6),
				       (void *)&headers->tcp, length);
	bpf_sk_release(listener);
	return cookie;
}

/* Whether the frame, turned round, would find its way back. */
__verified_alone bool is_answerable(context *ctx, const struct packet *packet)
{
	if (!packet)
		return false;
#ifdef AT_TC
	/* The kernel may yet complete a checksum at the place where the SYN has it. */
	if (packet->transport_offset != packet->ip_offset + ip_header_length(packet))
		return false;
	if (!has_ethernet(packet)) {
		const struct inlet *inlet = inlet_of(device_of(ctx));

		return inlet && inlet->flags & INLET_IS_POINT_TO_POINT;
	}
#endif
	return !is_group_address(mac_address_at(ctx, 0));
}

/* Turns a SYN into its answer if the listener is flooded, and otherwise passes it. */
__verified_alone enum result offer_cookie(context *ctx, const struct packet *packet)
{
	struct headers headers = {};
	__s64 cookie;
	__u32 length;

	if (!packet || !is_answerable(ctx, packet))
		return RESULT_PASS;
	length = load_headers(ctx, packet, &headers);
	if (is_signed(ctx, packet, length))
		return RESULT_PASS;
	cookie = make_cookie(ctx, packet, &headers, opaque(length));
	return cookie < 0 ? RESULT_PASS : answer_syn(ctx, packet, &headers, cookie);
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
