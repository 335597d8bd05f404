/* What the parsers learn of a packet, and what the later stages note about it. */
#pragma once

#include "base/result.h"

/* Where a field lies in the key. */
struct field {
	__u8 word, shift, bits;
};

/* In a route: the sender has chosen the path. */
#define ROUTE_BY_SOURCE 1
/* In a route: the destination address may not be the last. */
#define ROUTE_UNFINISHED 2

/* What a later fragment may do where the rules are unsure about dropping it. */
enum leeway {
	LEEWAY_NONE,
	LEEWAY_GIVEN,
	LEEWAY_TAKEN
};

struct packet {
	__u64 key[KEY_WORDS];
	/* Bytes as received. Padding that goes on past the first buffer may be left out. */
	__u32 frame_length;
	__u32 ip_offset;
	__u32 transport_offset;
	/* Where the IP packet ends and any padding begins. */
	__u32 ip_end;
	/* A bit for each operator that has changed or dropped it. */
	__u64 operators;
	/* Where an IPv6 fragment's header is. */
	__u16 fragment_header;
	__u8 class;
	bool ipv6;
	/* By its headers, it keeps the host on the network. */
	bool essential;
	/* A fragment that does not begin with the transport header. */
	bool later_fragment;
	/* A first fragment that ends inside the transport header. */
	bool tiny_fragment;
	/* The segment is signed, and operators have left it alone. */
	bool spared;
	/* The fast path has parsed it. */
	bool plain;
	/* The ROUTE_ bits of its IPv6 routing headers. */
	__u8 route;
	/* A fragment that covers bytes of its datagram which have passed. */
	bool overlaps;
	/* The result that a fragment takes from the others of its datagram, or 0. */
	__u8 inherited;
	__u8 leeway;
	/* What `enforce_wscale` has lowered the scale to. */
	__u8 window_scale;
	/* If it is established, it has come from where it says. */
	bool proves_source;
	/* It is a fragment, and user space is there to reassemble it. */
	bool may_join;
	/* It is a SYN that the proxy has made of an ACK with a valid cookie. */
	bool is_vouched_for;
	/* It is of a connection whose handshake the proxy has made. */
	bool is_proxied;
	/* As in the metadata. */
	__u16 fragment_bytes;
	/* What its translation has taken off the acknowledgment number. */
	__u32 acknowledgment_shift;
	/* As in a sample. */
	__u8 suspicion;
	/* The rest is set only at tc. */
	/* Its device has no Ethernet header. */
	bool lacks_ethernet;
	/* The segments beyond the first that have been merged into it. */
	__u16 merged_segments;
	/* What the frame has lost since the wire: its VLAN tag, and those segments' headers. */
	__u32 removed_bytes;
};

/* A mask bounds the offset of a key's word, so all that it leaves must lie in the packet. */
#define KEY_REACH 128
_Static_assert(sizeof(struct packet) >= KEY_REACH, "the verifier would refuse `key_word_at`");

#ifdef AT_TC
#define has_ethernet(packet) (!(packet)->lacks_ethernet)
#define packets_on_wire(packet) (1 + (packet)->merged_segments)
#define bytes_on_wire(packet) ((packet)->frame_length + (packet)->removed_bytes)
#else
#define has_ethernet(packet) true
#define packets_on_wire(packet) 1
#define bytes_on_wire(packet) ((packet)->frame_length)
#endif

static __always_inline __u64 field_mask(const struct field field)
{
	return (1ULL << field.bits) - 1;
}

static __always_inline __u32 key_get(const struct packet *packet, const struct field field)
{
	return packet->key[field.word] >> field.shift & field_mask(field);
}

/* The key's word at a byte offset that comes from the tables. */
static __always_inline __u64 key_word_at(const struct packet *packet, __u64 offset)
{
	return *(const __u64 *)((const void *)packet + bounded(offset, KEY_REACH - sizeof(__u64)));
}

/* Sets a field that is still zero. */
static __always_inline void key_set(struct packet *packet, const struct field field, __u64 value)
{
	packet->key[field.word] |= value << field.shift;
}

static __always_inline void key_replace(struct packet *packet, const struct field field,
					__u64 value)
{
	packet->key[field.word] &= ~(field_mask(field) << field.shift);
	key_set(packet, field, value);
}

/* Writes the two halves of an IPv6 address as four words, in the order of the wire. */
static __always_inline void put_ipv6_address(const __u64 *halves, __be32 *words)
{
#pragma unroll
	for (int word = 0; word < 4; word++)
		words[word] = bpf_htonl(halves[word / 2] >> (word % 2 ? 0 : 32));
}

/* Likewise a packet's source, and then its destination. */
static __always_inline void put_ipv6_addresses(const struct packet *packet, __be32 *words)
{
	put_ipv6_address(&packet->key[WORD_ADDRESSES], words);
	put_ipv6_address(&packet->key[WORD_ADDRESSES + 2], &words[4]);
}

/* Bytes from the start of the transport header to the end of the IP packet. */
static __always_inline __u32 transport_length(const struct packet *packet)
{
	return packet->ip_end - packet->transport_offset;
}
