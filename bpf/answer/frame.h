/* Makes another packet of the frame in hand, behind the same VLAN tags. */
#pragma once

#include "base/checksum.h"
#include "base/test_run.h"
#include "parse/inlets.h"
#include "parse/ipv4.h"
#include "parse/ipv6.h"

#define ANSWER_TTL 64
/* What an ICMP error quotes of a packet, at most. */
#define MAX_QUOTE_BYTES 128
/* More than any frame grows by. */
#define GROWTH_BYTES 64
#define MAX_LINK_BYTES (ETHERNET_HEADER_BYTES + MAX_VLAN_TAGS * sizeof(struct vlan_tag))

/* The packet that is being made. */
struct composition {
	union {
		struct ipv4_header ipv4;
		struct ipv6_header ipv6;
	};
	/* From the transport header on. */
	__be32 words[(8 + MAX_QUOTE_BYTES) / 4];
	__u32 length;
	/* Its protocol, and whether it goes back where the packet came from. */
	__u8 protocol;
	bool goes_back;
	__u8 link_header[MAX_LINK_BYTES];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct composition);
} compositions SEC(".maps");

static __always_inline struct composition *this_cpus_composition(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&compositions, &zero);
}

static __always_inline __u32 ip_header_length(const struct packet *packet)
{
	return packet->ipv6 ? sizeof(struct ipv6_header) : sizeof(struct ipv4_header);
}

static __always_inline __u16 sum_of(const void *start, const __u32 bytes)
{
	__u64 sum = 0;

#pragma unroll
	for (int word = 0; word < bytes / 4; word++)
		sum += ((const __u32 *)start)[word];
	return bpf_ntohs(fold64(sum));
}

/* The MTU of the device in hand. */
static __always_inline __u32 device_mtu(context *ctx)
{
	__u32 mtu = 0;

	if (variant.is_test_run)
		return 1500;
	bpf_check_mtu(ctx, 0, &mtu, 0, 0);
	return mtu;
}

/* Whether the frame, turned round, would find its way back to one sender. */
__verified_alone bool is_answerable(context *ctx, const struct packet *packet)
{
	const struct inlet *inlet;

	if (!packet)
		return false;
	if (has_ethernet(packet))
		return !is_group_address(mac_address_at(ctx, 0) |
					 mac_address_at(ctx, MAC_ADDRESS_BYTES));
	inlet = inlet_of(device_of(ctx));
	return IS_SENDING || (inlet && inlet->flags & INLET_IS_POINT_TO_POINT);
}

/* Writes the IP header. Returns the sum of the pseudo-header. */
__verified_alone __u32 compose_ip_header(const struct packet *packet, struct composition *made)
{
	__u32 ttl = ANSWER_TTL, class = 0;
	const __u64 *words;

	if (!packet || !made)
		return 0;
	words = &packet->key[WORD_ADDRESSES];
	if (!made->goes_back) {
		ttl = key_get(packet, FIELD_TTL);
		class = key_get(packet, FIELD_DSCP) << 2;
	}
	if (packet->ipv6) {
		made->ipv6.version_class_and_label = bpf_htonl(6 << 28 | class << 20);
		made->ipv6.payload_length = bpf_htons(made->length);
		made->ipv6.next_header = made->protocol;
		made->ipv6.hop_limit = ttl;
#pragma unroll
		for (int half = 0; half < 4; half++)
			made->ipv6.addresses[half] =
				bpf_cpu_to_be64(made->goes_back ? words[half ^ 2] : words[half]);
		return fold(sum_of(made->ipv6.addresses, sizeof(made->ipv6.addresses)) +
			    made->protocol + made->length);
	}
	made->ipv4 = (struct ipv4_header){
		.version_and_words = IPV4_WITHOUT_OPTIONS,
		.traffic_class = class,
		.length = bpf_htons(sizeof(made->ipv4) + made->length),
		.fragment = bpf_htons(IPV4_DONT_FRAGMENT),
		.ttl = ttl,
		.protocol = made->protocol,
		.src = bpf_htonl(words[0] >> (made->goes_back ? 0 : 32)),
		.dst = bpf_htonl(words[0] >> (made->goes_back ? 32 : 0)),
	};
	made->ipv4.checksum = bpf_htons((__u16)~sum_of(&made->ipv4, sizeof(made->ipv4)));
	return fold(sum_of(&made->ipv4.src, 2 * sizeof(__be32)) + made->protocol + made->length);
}

/* Gives the frame a size, and keeps its link header. A driver leaves room only in front. */
static __always_inline bool fit_frame(context *ctx, const struct packet *packet,
				      struct composition *made, __u32 size)
{
#ifndef AT_TC
	__u64 last = opaque((__u64)packet->ip_offset - 1);

	if (unlikely(size > frame_size(ctx)) &&
	    (last >= MAX_LINK_BYTES || frame_load_bytes(ctx, 0, made->link_header, last + 1) ||
	     bpf_xdp_adjust_head(ctx, -GROWTH_BYTES) ||
	     frame_store_bytes(ctx, 0, made->link_header, last + 1)))
		return false;
#endif
	return size == frame_size(ctx) || !frame_resize(ctx, size);
}

static __always_inline void swap_ethernet_addresses(context *ctx)
{
	struct {
		__u16 dst[3], src[3];
	} old, new;

	if (!frame_load(ctx, 0, &old))
		return;
	__builtin_memcpy(new.dst, old.src, sizeof(new.dst));
	__builtin_memcpy(new.src, old.dst, sizeof(new.src));
	frame_store(ctx, 0, &new);
}

/* Puts what has been composed in the packet's place. Returns whether the frame could take it. */
__verified_alone bool store_composition(context *ctx, const struct packet *packet)
{
	struct composition *made = this_cpus_composition();
	__u32 start;
	__u64 last;

	if (!packet || !made)
		return false;
	start = packet->ip_offset + ip_header_length(packet);
	if (!fit_frame(ctx, packet, made, start + made->length))
		return false;
	if (made->goes_back && has_ethernet(packet))
		swap_ethernet_addresses(ctx);
	if (packet->ipv6)
		frame_store_bytes(ctx, packet->ip_offset, &made->ipv6, sizeof(made->ipv6));
	else
		frame_store_bytes(ctx, packet->ip_offset, &made->ipv4, sizeof(made->ipv4));
	last = opaque((__u64)made->length - 1);
	return last < sizeof(made->words) && !frame_store_bytes(ctx, start, made->words, last + 1);
}

enum checksum_form {
	CHECKSUM_WHOLE,
	/* The kernel will complete it, from the pseudo-header's sum in its place. */
	CHECKSUM_PENDING,
	/* It will do so at a place where the new packet has other bytes. */
	CHECKSUM_ASTRAY,
};

/* What will happen at the place of the packet's checksum, whatever is then there. */
__verified_alone enum checksum_form checksum_form_of(context *ctx, const struct packet *packet)
{
	if (!packet || !is_checksum_pending(ctx, packet->ip_offset))
		return CHECKSUM_WHOLE;
	return packet->transport_offset == packet->ip_offset + ip_header_length(packet) &&
			       key_get(packet, FIELD_HEADERS) & (HAS_TCP | HAS_UDP)
		       ? CHECKSUM_PENDING
		       : CHECKSUM_ASTRAY;
}
