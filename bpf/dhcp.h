/* Tells the replies to the host's own DHCP client from other datagrams between the same ports. */
#pragma once

#include "addressee.h"
#include "questions.h"

#define BOOTREPLY 2
#define HARDWARE_ADDRESS_OFFSET 28
/* The fixed part of a message. */
#define BOOTP_BYTES 236

#define DHCPV6_ADVERTISE 2
#define DHCPV6_REPLY 7
#define DHCPV6_RECONFIGURE 10

struct bootp_start {
	__u8 operation;
	__u8 hardware[3];
	__be32 transaction;
	__be32 seconds_and_flags;
	__be32 client_address;
	__be32 offered_address;
};

static __always_inline __u32 udp_payload_offset(const struct packet *packet)
{
	return packet->transport_offset + sizeof(struct udp_header);
}

/* Makes the subject stand for the transaction that a request or a reply belongs to. */
__verified_alone int describe_transaction(context *ctx, const struct packet *packet,
					  struct tracker *tracker)
{
	struct packet *subject;
	__be32 word = 0;

	if (!packet || !tracker)
		return 0;
	frame_load_bytes(ctx, udp_payload_offset(packet) + (packet->ipv6 ? 0 : 4), &word,
			 sizeof(word));
	subject = &tracker->subject;
	*subject = (struct packet){};
	key_set(subject, FIELD_SRC4, bpf_ntohl(word) & (packet->ipv6 ? 0xffffff : 0xffffffff));
	key_set(subject, FIELD_SRC_PORT, packet->ipv6 ? DHCPV6_CLIENT_PORT : DHCP_CLIENT_PORT);
	return 0;
}

static __always_inline bool is_to_dhcp_server(const struct packet *packet)
{
	return key_get(packet, FIELD_HEADERS) & HAS_UDP &&
	       key_get(packet, FIELD_DST_PORT) ==
		       (packet->ipv6 ? DHCPV6_SERVER_PORT : DHCP_SERVER_PORT);
}

/* Only strict tracking is sure to have seen the request. */
static __always_inline bool may_be_awaited(context *ctx, const struct packet *packet, __u32 stages)
{
	struct tracker *tracker = this_cpus_tracker();
	struct bench *control = bench();

	if ((stages & (STAGE_TRACKING | STAGE_LOOSE)) != STAGE_TRACKING || !tracker ||
	    (control && (control->overhears || control->leaves_no_trace)))
		return true;
	describe_transaction(ctx, packet, tracker);
	return was_asked(tracker);
}

/* Whether it is a reply for one of the host's devices, addressed as servers address theirs. */
__verified_alone int is_own_bootp_reply(context *ctx, const struct packet *packet)
{
	struct bootp_start start = {};
	__u64 addressee;
	__be32 dst;

	if (!packet || transport_length(packet) < sizeof(struct udp_header) + BOOTP_BYTES ||
	    frame_load_bytes(ctx, udp_payload_offset(packet), &start, sizeof(start)) ||
	    start.operation != BOOTREPLY)
		return false;
	if (has_ethernet(packet)) {
		addressee =
			mac_address_at(ctx, udp_payload_offset(packet) + HARDWARE_ADDRESS_OFFSET);
		if (!is_own_mac_address(ctx, addressee))
			return false;
		addressee = mac_address_at(ctx, 0);
		if (is_group_address(addressee))
			return true;
		if (!is_own_mac_address(ctx, addressee))
			return false;
	}
	dst = bpf_htonl(key_get(packet, FIELD_DST4));
	return dst == IPV4_BROADCAST || dst == start.offered_address || dst == start.client_address;
}

/*
 * An offer goes to an address that the host does not have yet, and so a forged one could name a
 * host behind it. With a TTL of 1 it still reaches the client's packet socket, but goes no further.
 */
__verified_alone int keep_from_forwarding(context *ctx, const struct packet *packet)
{
	__u32 checksum_offset;
	__u16 old, new;

	if (!packet)
		return 0;
	checksum_offset = packet->ip_offset + offsetof(struct ipv4_header, checksum);
	old = key_get(packet, FIELD_TTL) << 8 | PROTOCOL_UDP;
	new = 1 << 8 | PROTOCOL_UDP;
	frame_store16(ctx, packet->ip_offset + offsetof(struct ipv4_header, ttl), new);
	frame_store16(ctx, checksum_offset,
		      checksum_after(read16(ctx, checksum_offset), change(old, new)));
	return 0;
}

/* The type of a DHCPv6 message to the host's own link-local address, or 0. */
__verified_alone int own_dhcpv6_type(context *ctx, const struct packet *packet)
{
	if (!packet || !is_link_local(packet->key[WORD_ADDRESSES + 2]) ||
	    transport_length(packet) < sizeof(struct udp_header) + sizeof(__be32) ||
	    (has_ethernet(packet) && !is_own_mac_address(ctx, mac_address_at(ctx, 0))))
		return 0;
	return read16(ctx, udp_payload_offset(packet)) >> 8;
}

static __always_inline bool admit_dhcp_reply(context *ctx, const struct packet *packet,
					     __u32 stages)
{
	if (packet->ipv6) {
		int type = own_dhcpv6_type(ctx, packet);

		/* A server sends this one unasked, and signs it. */
		if (type == DHCPV6_RECONFIGURE)
			return true;
		return (type == DHCPV6_ADVERTISE || type == DHCPV6_REPLY) &&
		       may_be_awaited(ctx, packet, stages);
	}
	if (!is_own_bootp_reply(ctx, packet) || !may_be_awaited(ctx, packet, stages))
		return false;
	if (forwarding_device(ctx, packet))
		keep_from_forwarding(ctx, packet);
	return true;
}
