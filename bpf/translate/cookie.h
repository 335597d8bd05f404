/*
 * The proxy's cookies. All that it knows of a client between its SYN and its ACK is in the numbers
 * that it has answered with:
 *
 *   sequence number  22 bits of a hash | period | the SYN's last bit | SACK | scale (4) | MSS (3)
 *   timestamp        16 more bits of that hash | the exact MSS (16)
 *
 * The hash covers the connection, the SYN's number, the period and the other bits. A zero-window
 * probe has a sequence number one lower than an ACK's, which the SYN's last bit tells apart.
 */
#pragma once

#include "answer/segment.h"
#include "base/clock.h"
#include "base/siphash.h"

#define COOKIE_SCALE_SHIFT 3
#define COOKIE_SACK BIT(7)
#define COOKIE_SYN_SHIFT 8
#define COOKIE_PERIOD_BIT_SHIFT 9
#define COOKIE_BITS (BIT(10) - 1)
/* In place of the scale. */
#define COOKIE_UNSCALED 15
/* In place of what a cookie's hash covers, which never has all these bits. */
#define FOR_MODULATION 0xffffffff

/* What a SYN without the option allows. */
#define DEFAULT_MSS 536
/* Without timestamps, an MSS is rounded down to one of these. */
#define COOKIE_MSS_COUNT 8
static const volatile __u16 cookie_mss[COOKIE_MSS_COUNT] = {536,  1200, 1300, 1360,
							    1400, 1440, 1460, 8940};

struct cookie {
	__u32 sequence;
	__u32 timestamp;
};

/* A secret hash of the packet's addresses and ports, and of these. */
__verified_alone __u64 secret_hash(const struct packet *packet, __u32 number, __u32 period,
				   __u32 rest)
{
	struct siphash state = sip_start();

	if (!packet)
		return 0;
	sip_add(&state, packet->key[WORD_ADDRESSES]);
	if (packet->ipv6)
#pragma unroll
		for (int word = 1; word < 4; word++)
			sip_add(&state, packet->key[WORD_ADDRESSES + word]);
	sip_add(&state, (__u64)number << 32 | key_get(packet, FIELD_SRC_PORT) << 16 |
				key_get(packet, FIELD_DST_PORT));
	return sip_finish(&state, packet->ipv6 ? 5 : 2, (__u64)period << 32 | rest);
}

/* `exact_mss` is 0 for a connection without timestamps. */
static __always_inline struct cookie seal(const struct packet *packet, __u32 syn, __u32 period,
					  __u32 bits, __u16 exact_mss)
{
	__u64 hash = secret_hash(packet, syn, period, (__u32)exact_mss << 16 | bits);

	return (struct cookie){(hash & ~COOKIE_BITS) | bits, hash >> 48 << 16 | exact_mss};
}

/* The cookie for a SYN with this number, on the terms that its client has offered. */
static __always_inline struct cookie make_proxy_cookie(const struct packet *packet, __u32 syn,
						       const struct terms *terms,
						       bool has_timestamps)
{
	__u32 period = now_in_ticks() >> COOKIE_PERIOD_SHIFT, bits = 0;

#pragma unroll
	for (int index = 1; index < COOKIE_MSS_COUNT; index++)
		bits += opaque((__u64)cookie_mss[index] - terms->mss - 1) >> 63;
	bits |= at_most(terms->scale, COOKIE_UNSCALED) << COOKIE_SCALE_SHIFT |
		terms->permits_sack * COOKIE_SACK | (syn & 1) << COOKIE_SYN_SHIFT |
		(period & 1) << COOKIE_PERIOD_BIT_SHIFT;
	return seal(packet, syn, period, bits, has_timestamps * terms->mss);
}

static __always_inline struct terms terms_in_cookie(__u32 cookie)
{
	__u32 scale = cookie >> COOKIE_SCALE_SHIFT & COOKIE_UNSCALED;

	return (struct terms){cookie_mss[bounded(cookie, COOKIE_MSS_COUNT - 1)],
			      scale == COOKIE_UNSCALED ? NO_SCALE : scale, cookie & COOKIE_SACK};
}

/*
 * Whether an ACK brings a cookie back. It comes in `*syn`, with the cookie for its acknowledgment.
 * If so, the sequence number and the terms become those of the client's SYN.
 */
__verified_alone bool open_cookie(const struct packet *packet, struct outline *syn)
{
	__u32 period = now_in_ticks() >> COOKIE_PERIOD_SHIFT, bits;
	struct cookie sealed;
	__u16 exact_mss;

	if (!packet || !syn)
		return false;
	bits = syn->acknowledgment & COOKIE_BITS;
	exact_mss = syn->has_timestamps * syn->echo;
	period -= (period ^ bits >> COOKIE_PERIOD_BIT_SHIFT) & 1;
	syn->sequence -= (syn->sequence ^ bits >> COOKIE_SYN_SHIFT) & 1;
	sealed = seal(packet, syn->sequence, period, bits, exact_mss);
	if (sealed.sequence != syn->acknowledgment ||
	    (syn->has_timestamps && (sealed.timestamp != syn->echo || !exact_mss)))
		return false;
	syn->terms = terms_in_cookie(bits);
	syn->terms.mss = exact_mss ?: syn->terms.mss;
	return true;
}
