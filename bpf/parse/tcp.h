/* The TCP header. */
#pragma once

#include "parse/transport.h"

#define TCP_FIN 0x001
#define TCP_SYN 0x002
#define TCP_RST 0x004
#define TCP_ACK 0x010
#define TCP_URG 0x020
#define TCP_ECN_FLAGS 0x1c0
#define TCP_FLAGS 0x1ff
#define TCP_RESERVED 0xe00
#define HANDSHAKE_FLAGS (TCP_SYN | TCP_ACK | TCP_RST | TCP_FIN)
#define MAX_WINDOW_FIELD 0xffff
#define MAX_TCP_HEADER_BYTES 60

struct tcp_header {
	struct ports ports;
	__be32 sequence;
	__be16 acknowledgment[2];
	/* The data offset, the reserved bits and the flags. */
	__be16 control;
	__be16 window;
	__be16 checksum;
	__be16 urgent;
};

/* Where a field of a packet's TCP header is in the frame. */
#define TCP_FIELD(packet, field) ((packet)->transport_offset + offsetof(struct tcp_header, field))

static __always_inline __u32 tcp_header_length(__u16 control)
{
	return (control >> 12) * 4;
}

static __always_inline __u32 acknowledgment_of(const struct tcp_header *tcp)
{
	return (__u32)bpf_ntohs(tcp->acknowledgment[0]) << 16 | bpf_ntohs(tcp->acknowledgment[1]);
}

/* The sequence numbers that a segment takes. */
static __always_inline __u32 segment_length(const struct packet *packet, __u16 control)
{
	return transport_length(packet) - tcp_header_length(control) + (control & TCP_FIN) +
	       (control & TCP_SYN) / TCP_SYN;
}

static __always_inline bool is_pure_syn(__u16 control)
{
	return (control & (TCP_SYN | TCP_ACK)) == TCP_SYN;
}

static __always_inline bool flags_are_invalid(__u16 control)
{
	if (control & TCP_SYN)
		return control & (TCP_FIN | TCP_RST);
	if (control & TCP_ACK)
		return false;
	return (control & (TCP_RST | TCP_FIN | TCP_URG)) != TCP_RST;
}

static __always_inline enum result parse_tcp(context *ctx, const enum code_path path,
					     struct packet *packet)
{
	struct tcp_header spare;
	const struct tcp_header *tcp = transport_peek(ctx, path, packet, &spare);
	__u16 control;

	if (unlikely(!tcp))
		return transport_cut(packet, DROP_TRUNCATED_TCP);
	control = bpf_ntohs(tcp->control);
	if (unlikely(tcp_header_length(control) < sizeof(*tcp)))
		return drop(DROP_BAD_TCP_OFFSET);
	if (unlikely(tcp_header_length(control) > transport_length(packet)))
		return transport_cut(packet, DROP_TRUNCATED_TCP);

	set_ports(packet, &tcp->ports);
	key_set(packet, FIELD_HEADERS, HAS_TCP);
	key_set(packet, FIELD_TCP_FLAGS, control & TCP_FLAGS);
	key_set(packet, FIELD_EXTENT, bpf_ntohs(tcp->window));
	return RESULT_PASS;
}
