/* Takes the payload out of a packet, and follows the stream that it is part of. */
#pragma once

#include "inspect/scan.h"
#include "parse/ipv4.h"
#include "parse/tcp.h"
#include "parse/udp.h"

/* Options and the reserved flag are so rare that no table says which signatures ask for them. */
static __always_inline bool has_ipv4_oddities(context *ctx, const struct packet *packet)
{
	__u32 start = packet->ip_offset;

	return !packet->ipv6 && !packet->plain &&
	       (packet->transport_offset - start != sizeof(struct ipv4_header) ||
		read16(ctx, start + offsetof(struct ipv4_header, fragment)) & IPV4_RESERVED_FLAG);
}

/* Finds the payload, copies it behind the tail, and sets up its search. */
__verified_alone bool copy_payload(context *ctx, const struct packet *packet,
				   struct scratch *scratch)
{
	struct tcp_header spare = {};
	const struct tcp_header *tcp = &spare;
	__u32 header_length = sizeof(struct udp_header);
	struct payload *payload;
	struct scan *scan;

	if (!packet || !scratch)
		return false;
	payload = &scratch->payload;
	scan = &scratch->scan;
	scan->section = SECTION_BYTES;
	if (packet->class == CLASS_TCP) {
		tcp = frame_peek(ctx, GENERAL_PATH, packet->transport_offset, &spare);
		if (!tcp)
			return false;
		header_length = tcp_header_length(bpf_ntohs(tcp->control));
		scan->section = 0;
	}
	payload->offset = packet->transport_offset + header_length;
	payload->length = packet->ip_end - payload->offset;
	payload->sequence = bpf_ntohl(tcp->sequence);
	payload->acknowledgment =
		(__u32)bpf_ntohs(tcp->acknowledgment[0]) << 16 | bpf_ntohs(tcp->acknowledgment[1]);
	payload->flags = bpf_ntohs(tcp->control);
	payload->window = bpf_ntohs(tcp->window);
	/* A datagram with bytes behind its end has two readings. */
	if (packet->class == CLASS_UDP && key_get(packet, FIELD_EXTENT) != transport_length(packet))
		return false;

	if (unlikely(has_ipv4_oddities(ctx, packet)))
		scan->interest = INTEREST_HEADER;
	scan->end = TAIL_BYTES + payload->length;
	scan->src_port = key_get(packet, FIELD_SRC_PORT);
	scan->dst_port = key_get(packet, FIELD_DST_PORT);
	scan->fields[ROW_FLAGS - HEAD_BYTES] = payload->flags;
	scan->fields[ROW_TTL - HEAD_BYTES] = key_get(packet, FIELD_TTL);
	scan->fields[ROW_WINDOW - HEAD_BYTES] = payload->window;
	scan->fields[ROW_ACKNOWLEDGMENT - HEAD_BYTES] = bpf_ntohs(tcp->acknowledgment[1]);
	return !payload->length ||
	       (payload->length <= 0xffff &&
		!frame_load_bytes(ctx, payload->offset, &scratch->bytes[TAIL_BYTES],
				  bounded(payload->length - 1, 0xffff) + 1));
}

/* Whether a segment's data is new, and could be taken by its receiver. */
static __always_inline bool extends_stream(const struct flow_side *sender,
					   const struct payload *payload)
{
	return (payload->flags & (TCP_ACK | TCP_RST | TCP_SYN)) == TCP_ACK &&
	       (!(sender->flags & SIDE_IN_SEQUENCE) ||
		precedes(sender->progress.next_sequence, payload->sequence + payload->length));
}

/*
 * Moves a side past a segment. Returns the interest that the segment has whatever is in it.
 *
 * A forged segment can mislead this. But a segment out of sequence is punted, and user space
 * bypasses a flow only when its own reassembly has come to the same place.
 */
__verified_alone int follow_segment(struct flow_side *sender, struct flow_side *receiver,
				    const struct payload *payload)
{
	struct progress *progress;
	int interest = INTEREST_NONE;

	if (!sender || !receiver || !payload)
		return INTEREST_DOUBT;
	progress = &sender->progress;
	if (unlikely(payload->flags & TCP_SYN)) {
		progress->next_sequence = payload->sequence + 1 + payload->length;
		progress->stream_bytes = 0;
		sender->flags = (sender->flags & ~SIDE_CLOSING) | SIDE_IN_SEQUENCE;
		sender->tail_length = 0;
		return INTEREST_CONTROL;
	}
	if (payload->length && unlikely(!extends_stream(sender, payload))) {
		/* User space may prefer these bytes to those in the tail. */
		interest = INTEREST_DOUBT;
		sender->tail_length = 0;
	} else if (payload->length) {
		__u32 gain = payload->length;

		if (likely(sender->flags & SIDE_IN_SEQUENCE &&
			   payload->sequence == progress->next_sequence)) {
			/* A trigger may begin before the tail, or be a head that ends here. */
			if (sender->tail_length < TAIL_BYTES ||
			    (progress->message_bytes && progress->message_bytes < TAIL_BYTES))
				interest = INTEREST_HEADER;
			sender->tail_length = at_most(sender->tail_length + gain, TAIL_BYTES);
			progress->stream_bytes = at_most((__u64)progress->stream_bytes + gain, -1);
		} else {
			/* The side is followed from this segment on. */
			interest = INTEREST_DOUBT;
			if (sender->flags & SIDE_IN_SEQUENCE)
				gain += payload->sequence - progress->next_sequence;
			sender->tail_length = 0;
			sender->flags |= SIDE_IN_SEQUENCE;
		}
		progress->next_sequence = payload->sequence + payload->length;
		progress->message_bytes = at_most((__u64)progress->message_bytes + gain, -1);
		if (receiver->progress.message_bytes)
			receiver->progress.message_bytes = 0;
	}
	/* User space gives up on missing bytes once they are acknowledged. A FIN counts as one. */
	if (unlikely(precedes(receiver->progress.next_sequence + 1, payload->acknowledgment)) &&
	    payload->flags & TCP_ACK && receiver->flags & SIDE_IN_SEQUENCE)
		interest = INTEREST_DOUBT;
	if (unlikely(payload->flags & (TCP_FIN | TCP_RST))) {
		sender->flags |= SIDE_CLOSING;
		return INTEREST_CONTROL;
	}
	return interest;
}
