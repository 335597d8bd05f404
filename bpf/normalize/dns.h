/* `drop_malformed_dns`. It drops only what every resolver and server refuses or ignores. */
#pragma once

#include "parse/dns.h"

/* Query, inverse query, status, notify and update. */
#define DNS_OPCODES (BIT(0) | BIT(1) | BIT(2) | BIT(4) | BIT(5))
/* One with the root's name and no data. */
#define MIN_RECORD_BYTES 11

__verified_alone bool is_malformed_dns(context *ctx, const struct packet *packet)
{
	const struct dns_message *message = this_cpus_dns_message();
	__u32 facts, flags, opcode, records = 0;

	if (!packet || !message || !(key_get(packet, FIELD_HEADERS) & HAS_UDP) ||
	    key_get(packet, FIELD_FRAGMENT) ||
	    (key_get(packet, FIELD_SRC_PORT) != DNS_PORT &&
	     key_get(packet, FIELD_DST_PORT) != DNS_PORT))
		return false;
	facts = read_dns(ctx, packet);
	flags = bpf_ntohs(message->flags);
	opcode = flags >> 11 & 0xf;
	if (!facts || !(DNS_OPCODES >> opcode & 1) || bpf_ntohs(message->questions) > 1 ||
	    (message->questions && !(facts & DNS_HAS_QUESTION)))
		return true;
	/* A query that only asks for a cookie has no question (RFC 7873). */
	if (!opcode && !(flags & DNS_RESPONSE) && !message->questions && !message->records[2])
		return true;
#pragma unroll
	for (int section = 0; section < 3; section++)
		records += bpf_ntohs(message->records[section]);
	return !(flags & DNS_TRUNCATED) &&
	       message->question_bytes + records * MIN_RECORD_BYTES > message->body_bytes;
}
