/*
 * A container can set marks, so a frame that returns to a tc hook carries the secret instead. With
 * it comes one of the RETURN_ words, or RETURN_COPY.
 */
#pragma once

#include "base/context.h"

#ifdef AT_TC

/* A frame of our own making, on its way out. */
#define RETURN_COPY 0x10000

static __always_inline void give_token(struct __sk_buff *skb, __u32 how)
{
#pragma unroll
	for (int word = 0; word < 4; word++)
		skb->cb[word] = switches.token[word / 2] >> word % 2 * 32;
	skb->cb[4] = how;
}

/* How the frame returns, or 0 if it has no token. That goes no further. */
static __always_inline __u32 take_token(struct __sk_buff *skb)
{
#pragma unroll
	for (int word = 0; word < 4; word++)
		if (likely(skb->cb[word] != (__u32)(switches.token[word / 2] >> word % 2 * 32)))
			return 0;
			/* Volatile, or clang would make it a `memset`, which the verifier refuses
			 * on a context. */
#pragma unroll
	for (int word = 0; word < 4; word++)
		((volatile struct __sk_buff *)skb)->cb[word] = 0;
	return skb->cb[4];
}

#endif
