/*
 * What one tc hook tells the next about a packet, so that stacked devices handle it once. The marks
 * are the top bits of `tc_index`: unlike the firewall mark that is no user's, and Cilium has the
 * low bits.
 */
#pragma once

#include "parse/inlets.h"

#define ALL_MARKS (MARK_HANDLED | MARK_HANDLED_FOR_VLAN | MARK_ANSWER | MARK_INSPECTED)

static __always_inline void set_marks(struct __sk_buff *skb, __u32 marks)
{
	__u32 index = (skb->tc_index & ~ALL_MARKS) | marks;

	skb->tc_index = index;
	/* `tc_classid` becomes the index if a later tcx program ends the chain. */
	skb->tc_classid = index;
}

/* Whether it is our answer to a SYN. Only the engine at tc both makes those and clears a stranger's
 * mark. */
static __always_inline bool is_own_answer(struct __sk_buff *skb)
{
	const struct inlet *inlet =
		unlikely(skb->tc_index & MARK_ANSWER) ? inlet_of(skb->ingress_ifindex) : NULL;

	return inlet && inlet->flags & INLET_RUNS_AT_TC;
}

/* A container can set marks, so a frame that user space returns carries the secret instead. */
static __always_inline void give_token(struct __sk_buff *skb)
{
#pragma unroll
	for (int word = 0; word < 4; word++)
		skb->cb[word] = switches.token[word / 2] >> word % 2 * 32;
}

/* Whether the frame has it. It goes no further. */
static __always_inline bool take_token(struct __sk_buff *skb)
{
#pragma unroll
	for (int word = 0; word < 4; word++)
		if (likely(skb->cb[word] != (__u32)(switches.token[word / 2] >> word % 2 * 32)))
			return false;
			/* Volatile, or clang would make it a `memset`, which the verifier refuses
			 * on a context. */
#pragma unroll
	for (int word = 0; word < 4; word++)
		((volatile struct __sk_buff *)skb)->cb[word] = 0;
	return true;
}
