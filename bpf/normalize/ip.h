/* Runs the IP and ICMP operators on a packet. */
#pragma once

#include "base/test_run.h"
#include "normalize/dns.h"
#include "normalize/ip_screen.h"

#define IP_OPERATORS OPERATOR_RUN(VERIFY_CHECKSUMS, TRIM_PADDING)
#define IP_SCREENS OPERATOR_RUN(VERIFY_CHECKSUMS, DROP_OVERLAPPING_FRAGMENTS)
/* The operators that may act on a packet of the fast path, whose source is ordinary. */
#define ON_PLAIN_PACKETS                                                                \
	(OPERATOR_BIT(VERIFY_CHECKSUMS) | OPERATOR_RUN(DROP_MALFORMED_DNS, RANDOM_ID) | \
	 OPERATOR_BIT(DROP_SPOOFED) | OPERATOR_BIT(TRIM_PADDING))

#define OPTION_ROUTER_ALERT OPTION(148, 4)
#define IPV4_LINK_LOCAL 0xa9fe
/* The shortest payload of an Ethernet frame. */
#define MIN_PAYLOAD_BYTES 46

/* Whether its hop limit has a meaning of its own, because it must not leave the link. */
static __always_inline bool stays_on_link(const struct packet *packet)
{
	const __u64 *addresses = &packet->key[WORD_ADDRESSES];
	__u32 type = key_get(packet, FIELD_ICMP_TYPE);

	if (goes_to_many(packet))
		return true;
	if (!packet->ipv6)
		return key_get(packet, FIELD_SRC4) >> 16 == IPV4_LINK_LOCAL ||
		       key_get(packet, FIELD_DST4) >> 16 == IPV4_LINK_LOCAL;
	return is_link_local(addresses[0]) || is_link_local(addresses[2]) ||
	       (packet->class == CLASS_ICMPV6 && type >= ND_ROUTER_SOLICITATION &&
		type <= ND_REDIRECT);
}

/* Runs `min_ttl` and `set_dscp` on the key, from which either family's header is then written. */
__verified_alone int mark_key(struct packet *packet, const struct normalization *normalization)
{
	if (!packet || !normalization)
		return 0;
	if (wants(normalization, OPERATOR_MIN_TTL) &&
	    key_get(packet, FIELD_TTL) < normalization->ttl_min && !stays_on_link(packet))
		key_replace(packet, FIELD_TTL, normalization->ttl_min);
	if (wants(normalization, OPERATOR_SET_DSCP))
		key_replace(packet, FIELD_DSCP, normalization->dscp_value);
	return 0;
}

/* Returns whether more may follow. */
__verified_alone int strip_ip_option(context *ctx, volatile struct options *options)
{
	__u32 start;
	__u16 option;

	if (!options)
		return false;
	start = options->next;
	option = next_option(ctx, options);
	if (!option)
		clear_rest(ctx, options, OPERATOR_STRIP_IP_OPTIONS);
	else if (option != OPTION_ROUTER_ALERT)
		fill(ctx, options, OPERATOR_STRIP_IP_OPTIONS, start, KIND_NOP);
	return option != 0;
}

static __always_inline void strip_ip_options(context *ctx, volatile struct options *options)
{
	for_each_turn (turn, MAX_OPTION_BYTES)
		if (!strip_ip_option(ctx, options))
			break;
}

static __always_inline __u16 random_id(void)
{
	struct test_run *control = test_run();

	return control ? control->random : bpf_get_prandom_u32();
}

/* The words of an IPv4 header, up to the addresses. */
struct ipv4_words {
	__be16 version_and_class, length, id, fragment, ttl_and_protocol, checksum;
};

__verified_alone int edit_ipv4(const struct packet *packet,
			       const struct normalization *normalization, struct ipv4_words *ip,
			       struct edits *edits)
{
	if (!packet || !normalization || !ip || !edits)
		return 0;
	edit(edits, OPERATOR_MIN_TTL, &ip->ttl_and_protocol,
	     key_get(packet, FIELD_TTL) << 8 | key_get(packet, FIELD_PROTOCOL));
	edit(edits, OPERATOR_SET_DSCP, &ip->version_and_class,
	     (bpf_ntohs(ip->version_and_class) & 0xff03) | key_get(packet, FIELD_DSCP) << 2);
	if (wants(normalization, OPERATOR_CLEAR_DF))
		edit(edits, OPERATOR_CLEAR_DF, &ip->fragment,
		     bpf_ntohs(ip->fragment) & ~IPV4_DONT_FRAGMENT);
	/* Fragments find each other by the id, and an Authentication Header covers it. */
	if (wants(normalization, OPERATOR_RANDOM_ID) && !key_get(packet, FIELD_FRAGMENT) &&
	    key_get(packet, FIELD_PROTOCOL) != PROTOCOL_AH)
		edit(edits, OPERATOR_RANDOM_ID, &ip->id, random_id());
	if (wants(normalization, OPERATOR_CLEAR_IP_RESERVED))
		edit(edits, OPERATOR_CLEAR_IP_RESERVED, &ip->fragment,
		     bpf_ntohs(ip->fragment) & ~IPV4_RESERVED_FLAG);
	return 0;
}

__verified_alone int rewrite_ipv4(context *ctx, struct packet *packet,
				  const struct normalization *normalization)
{
	struct ipv4_words ip = {};
	struct options options;

	if (!packet || !normalization || !frame_load(ctx, packet->ip_offset, &ip))
		return 0;
	options = ipv4_options(packet);
	options.writes = writes(normalization);
	edit_ipv4(packet, normalization, &ip, &options.edits);
	if (wants(normalization, OPERATOR_STRIP_IP_OPTIONS) && options.next < options.end &&
	    key_get(packet, FIELD_PROTOCOL) != PROTOCOL_AH)
		strip_ip_options(ctx, &options);

	packet->operators |= options.edits.acted;
	if (options.edits.acted && writes(normalization)) {
		ip.checksum =
			bpf_htons(checksum_after(bpf_ntohs(ip.checksum), options.edits.changes));
		frame_store(ctx, packet->ip_offset, &ip);
	}
	return 0;
}

__verified_alone int rewrite_ipv6(context *ctx, struct packet *packet,
				  const struct normalization *normalization)
{
	struct {
		__be16 version_and_class, label, payload_length, next_header_and_hops;
	} ip = {};
	struct edits edits;

	if (!packet || !normalization || !frame_load(ctx, packet->ip_offset, &ip))
		return 0;
	edits = no_edits(normalization);
	edit(&edits, OPERATOR_MIN_TTL, &ip.next_header_and_hops,
	     (bpf_ntohs(ip.next_header_and_hops) & 0xff00) | key_get(packet, FIELD_TTL));
	edit(&edits, OPERATOR_SET_DSCP, &ip.version_and_class,
	     (bpf_ntohs(ip.version_and_class) & 0xf03f) | key_get(packet, FIELD_DSCP) << 6);
	packet->operators |= edits.acted;
	if (edits.acted && writes(normalization))
		frame_store(ctx, packet->ip_offset, &ip);
	return 0;
}

__verified_alone int zero_echo_code(context *ctx, struct packet *packet,
				    const struct normalization *normalization)
{
	__u32 checksum_offset, code;

	if (!packet || !normalization)
		return 0;
	code = key_get(packet, FIELD_ICMP_CODE);
	if (!code || !(is_echo_request(packet) || is_echo_reply(packet)) ||
	    key_get(packet, FIELD_AUTHENTICATED))
		return 0;
	packet->operators |= OPERATOR_BIT(ZERO_ECHO_CODE);
	key_replace(packet, FIELD_ICMP_CODE, 0);
	if (!writes(normalization))
		return 0;
	checksum_offset = packet->transport_offset + offsetof(struct icmp_header, checksum);
	frame_store16(ctx, packet->transport_offset, key_get(packet, FIELD_ICMP_TYPE) << 8);
	frame_store16(ctx, checksum_offset,
		      checksum_after(read16(ctx, checksum_offset), change(code, 0)));
	return 0;
}

static __always_inline enum result trim_padding(context *ctx, struct packet *packet,
						const struct normalization *normalization)
{
	__u32 length = frame_size(ctx), end = packet->ip_offset + MIN_PAYLOAD_BYTES;

	if (end < packet->ip_end)
		end = packet->ip_end;
	if (likely(length <= end) || !can_resize(ctx, end))
		return RESULT_PASS;
	packet->operators |= OPERATOR_BIT(TRIM_PADDING);
	if (writes(normalization) && frame_resize(ctx, end))
		return drop(DROP_INTERNAL_ERROR);
	return RESULT_PASS;
}

__verified_alone enum result normalize_any_ip(context *ctx, struct packet *packet,
					      const struct normalization *normalization)
{
	if (!packet || !normalization)
		return drop(DROP_INTERNAL_ERROR);
	if (normalization->operators & IP_SCREENS) {
		enum result result = screen(ctx, packet, normalization);

		if (result != RESULT_PASS)
			return result;
	}
	if (wants(normalization, OPERATOR_DROP_MALFORMED_DNS) && is_malformed_dns(ctx, packet))
		return drop_for(packet, OPERATOR_DROP_MALFORMED_DNS, DROP_MALFORMED_DNS);
	if (normalization->operators & OPERATOR_RUN(MIN_TTL, STRIP_IP_OPTIONS)) {
		mark_key(packet, normalization);
		if (packet->ipv6)
			rewrite_ipv6(ctx, packet, normalization);
		else
			rewrite_ipv4(ctx, packet, normalization);
	}
	if (wants(normalization, OPERATOR_ZERO_ECHO_CODE))
		zero_echo_code(ctx, packet, normalization);
	return wants(normalization, OPERATOR_TRIM_PADDING)
		       ? trim_padding(ctx, packet, normalization)
		       : RESULT_PASS;
}

static __always_inline enum result normalize_ip(context *ctx, struct packet *packet,
						const struct normalization *normalization)
{
	if (!(normalization->operators & IP_OPERATORS) ||
	    likely(!(normalization->operators & ON_PLAIN_PACKETS) && packet->plain &&
		   source_is_ordinary(packet)))
		return RESULT_PASS;
	return normalize_any_ip(ctx, packet, normalization);
}
