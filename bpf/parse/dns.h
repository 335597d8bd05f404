/* The header of a DNS message over UDP, and its first question. */
#pragma once

#include "base/hash.h"
#include "parse/payload.h"

#define DNS_RESPONSE 0x8000
#define DNS_TRUNCATED 0x0200
/* A question's type and class. */
#define QUESTION_TAIL_BYTES 4
#define MAX_LABELS (MAX_NAME_BYTES / 2)

/* The message that was read last. */
struct dns_message {
	__be16 id;
	__be16 flags;
	__be16 questions;
	/* Answers, authorities and additional ones. */
	__be16 records[3];
	/* The first question, and room for what is read past its end. */
	__u8 bytes[MAX_NAME_BYTES + 1 + MAX_LABEL_BYTES + 1 + 4];
	/* The bytes of the message behind its header, and those of the question. */
	__u32 body_bytes;
	__u32 question_bytes;
	/* A hash of each label of the question's name, from the left. */
	__u64 label_count;
	__u64 labels[MAX_LABELS + 1];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct dns_message);
} dns_messages SEC(".maps");

static __always_inline struct dns_message *this_cpus_dns_message(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&dns_messages, &zero);
}

static __always_inline __u64 in_lower_case(__u64 bytes)
{
	const __u64 each = 0x0101010101010101, high = 0x80 * each;
	__u64 low = bytes & ~high;

	return bytes |
	       ((low + (0x80 - 'A') * each) & ~(low + (0x7f - 'Z') * each) & ~bytes & high) >> 2;
}

/* Takes the label at the end of the question so far. Returns its length: 0 for the root's. */
__verified_alone __u32 read_label(struct dns_message *message)
{
	const __u8 *label;
	__u64 length, hash;

	if (!message)
		return 0;
	label = &message->bytes[bounded(message->question_bytes, MAX_NAME_BYTES)];
	length = *label++;
	message->question_bytes += 1 + length;
	if (!length || length > MAX_LABEL_BYTES)
		return length;
	hash = mix(0, length, NAME_MULTIPLIER);
#pragma unroll
	for (int at = 0; at < MAX_LABEL_BYTES; at += 8) {
		__u64 word = in_lower_case(bpf_be64_to_cpu(*(const __u64 *)&label[at]));

		if (length <= at + 8) {
			hash = mix(hash, word >> (at + 8 - length) * 8, NAME_MULTIPLIER);
			break;
		}
		hash = mix(hash, word, NAME_MULTIPLIER);
	}
	message->labels[bounded(message->label_count++, MAX_LABELS)] = hash;
	return length;
}

/* Returns the DNS_ bits and the question's type. No first name can be compressed. */
__verified_alone __u32 read_question(struct dns_message *message)
{
	__u32 length = 0, facts;
	const __u8 *type;

	if (!message)
		return 0;
	facts = DNS_HAS_HEADER | (bpf_ntohs(message->flags) & DNS_RESPONSE) * 4;
	message->question_bytes = message->label_count = 0;
	if (!message->questions)
		return facts;
	for_each_turn (turn, MAX_LABELS + 1) {
		length = read_label(message);
		if (length - 1 >= MAX_LABEL_BYTES || message->question_bytes > MAX_NAME_BYTES)
			break;
	}
	if (length || message->question_bytes > MAX_NAME_BYTES ||
	    message->question_bytes + QUESTION_TAIL_BYTES > message->body_bytes)
		return facts;
	type = &message->bytes[bounded(message->question_bytes, MAX_NAME_BYTES)];
	message->question_bytes += QUESTION_TAIL_BYTES;
	return facts | DNS_HAS_QUESTION | type[0] << 8 | type[1];
}

_Static_assert(DNS_RESPONSE * 4 == DNS_IS_RESPONSE, "`read_question` moves that bit");

/* The same for a UDP packet, or 0 if it is too short. */
__verified_alone __u32 read_dns(context *ctx, const struct packet *packet)
{
	struct dns_message *message = this_cpus_dns_message();
	struct extent payload;
	__u64 last;

	if (!packet || !message)
		return 0;
	payload = payload_of(ctx, packet, 0);
	last = opaque((__u64)at_most(payload.length,
				     DNS_HEADER_BYTES + MAX_NAME_BYTES + QUESTION_TAIL_BYTES) -
		      1);
	if (last < DNS_HEADER_BYTES - 1 ||
	    last >= DNS_HEADER_BYTES + MAX_NAME_BYTES + QUESTION_TAIL_BYTES ||
	    frame_load_bytes(ctx, payload.start, message, last + 1))
		return 0;
	message->body_bytes = payload.length - DNS_HEADER_BYTES;
	return read_question(message);
}
