/* SipHash-1-3 under the secret, for numbers that a sender must not be able to work out. */
#pragma once

#include "base/base.h"

struct siphash {
	__u64 a, b, c, d;
};

static __always_inline __u64 rotated(__u64 word, const int bits)
{
	return word << bits | word >> (64 - bits);
}

static __always_inline void sip_round(struct siphash *state)
{
	state->a += state->b;
	state->c += state->d;
	state->b = rotated(state->b, 13) ^ state->a;
	state->d = rotated(state->d, 16) ^ state->c;
	state->a = rotated(state->a, 32) + state->d;
	state->c += state->b;
	state->b = rotated(state->b, 17) ^ state->c;
	state->d = rotated(state->d, 21) ^ state->a;
	state->c = rotated(state->c, 32);
}

static __always_inline struct siphash sip_start(void)
{
	__u64 first = switches.secret[0], second = switches.secret[1];

	return (struct siphash){first ^ 0x736f6d6570736575, second ^ 0x646f72616e646f6d,
				first ^ 0x6c7967656e657261, second ^ 0x7465646279746573};
}

/* Adds eight bytes, the lowest first. */
static __always_inline void sip_add(struct siphash *state, __u64 word)
{
	state->d ^= word;
	sip_round(state);
	state->a ^= word;
}

/* Ends the input with seven bytes, behind so many words. */
static __always_inline __u64 sip_finish(struct siphash *state, __u64 words, __u64 rest)
{
	sip_add(state, (8 * words + 7) << 56 | (rest << 8 >> 8));
	state->c ^= 0xff;
	sip_round(state);
	sip_round(state);
	sip_round(state);
	return state->a ^ state->b ^ state->c ^ state->d;
}
