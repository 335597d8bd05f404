/* Tells the replies to the host's own DHCP client from other datagrams between the same ports. */
#pragma once

#include "conntrack/questions.h"
#include "parse/routes.h"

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

static __always_inline __u64 client_mac_address(context *ctx, const struct packet *packet)
{
	return mac_address_at(ctx, udp_payload_offset(packet) + HARDWARE_ADDRESS_OFFSET);
}

/*
 * Makes the subject stand for the transaction that a request or a reply belongs to: its id, and
 * the client's MAC address or, in DHCPv6, the low half of its address.
 */
__verified_alone int describe_transaction(context *ctx, const struct packet *packet,
					  struct tracker *tracker, bool is_request)
{
	struct packet *subject;
	__be32 word = 0;

	if (!packet || !tracker)
		return 0;
	frame_load_bytes(ctx, udp_payload_offset(packet) + (packet->ipv6 ? 0 : 4), &word,
			 sizeof(word));
	subject = &tracker->subject;
	*subject = (struct packet){.ipv6 = true};
	subject->key[WORD_ADDRESSES] = bpf_ntohl(word) & (packet->ipv6 ? 0xffffff : 0xffffffff);
	if (!packet->ipv6)
		subject->key[WORD_ADDRESSES + 1] = client_mac_address(ctx, packet);
	else if (is_request)
		subject->key[WORD_ADDRESSES + 1] = packet->key[WORD_ADDRESSES + 1];
	else
		subject->key[WORD_ADDRESSES + 1] = packet->key[WORD_ADDRESSES + 3];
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
static __always_inline bool sees_requests(__u32 stages)
{
	struct test_run *control = test_run();

	return (stages & (STAGE_TRACKING | STAGE_LOOSE)) == STAGE_TRACKING &&
	       !(control && (control->overhears || control->leaves_no_trace));
}

/* The host's MAC addresses go stale while no daemon runs, so its requests say more if they are
 * seen. */
static __always_inline bool is_for_own_client(context *ctx, const struct packet *packet,
					      __u32 stages)
{
	struct tracker *tracker = this_cpus_tracker();

	if (tracker && sees_requests(stages)) {
		describe_transaction(ctx, packet, tracker, false);
		return was_asked(tracker);
	}
	return !has_ethernet(packet) ||
	       is_own_mac_address(ctx, packet->ipv6 ? mac_address_at(ctx, 0)
						    : client_mac_address(ctx, packet));
}

/* Whether it is a reply, and is addressed to its client as servers do that. */
__verified_alone int is_bootp_reply(context *ctx, const struct packet *packet)
{
	struct bootp_start start = {};
	__u64 addressee;
	__be32 dst;

	if (!packet || transport_length(packet) < sizeof(struct udp_header) + BOOTP_BYTES ||
	    frame_load_bytes(ctx, udp_payload_offset(packet), &start, sizeof(start)) ||
	    start.operation != BOOTREPLY)
		return false;
	if (has_ethernet(packet)) {
		addressee = mac_address_at(ctx, 0);
		if (is_group_address(addressee))
			return true;
		if (addressee != client_mac_address(ctx, packet) &&
		    !is_own_mac_address(ctx, addressee))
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

/* The type of a DHCPv6 message to a link-local address, or 0. */
__verified_alone int dhcpv6_type(context *ctx, const struct packet *packet)
{
	if (!packet || !is_link_local(packet->key[WORD_ADDRESSES + 2]) ||
	    transport_length(packet) < sizeof(struct udp_header) + sizeof(__be32))
		return 0;
	return read16(ctx, udp_payload_offset(packet)) >> 8;
}

static __always_inline bool admit_dhcp_reply(context *ctx, const struct packet *packet,
					     __u32 stages)
{
	if (packet->ipv6) {
		int type = dhcpv6_type(ctx, packet);

		/* A server sends this one unasked, and signs it. */
		if (type == DHCPV6_RECONFIGURE)
			return is_for_own_client(ctx, packet, 0);
		return (type == DHCPV6_ADVERTISE || type == DHCPV6_REPLY) &&
		       is_for_own_client(ctx, packet, stages);
	}
	if (!is_bootp_reply(ctx, packet) || !is_for_own_client(ctx, packet, stages))
		return false;
	if (forwarding_device(ctx, packet))
		keep_from_forwarding(ctx, packet);
	return true;
}
