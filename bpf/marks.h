/*
 * What one tc hook tells the next about a packet, so that stacked devices handle it once. The marks
 * are the top bits of `tc_index`: unlike the firewall mark that is no user's, and Cilium has the
 * low bits.
 */
#pragma once

#include "base/test_run.h"
#include "base/token.h"
#include "parse/inlets.h"

#define ALL_MARKS (MARK_HANDLED | MARK_HANDLED_FOR_VLAN | MARK_ANSWER | MARK_SENT)

static __always_inline void set_marks(struct __sk_buff *skb, __u32 marks)
{
	__u32 index = (skb->tc_index & ~ALL_MARKS) | marks;

	skb->tc_index = index;
	/* `tc_classid` becomes the index if a later tcx program ends the chain. */
	skb->tc_classid = index;
}

/* A test run is given no lifted tag. */
static __always_inline void lift_tag_in_test_run(struct __sk_buff *skb)
{
	const struct test_run *control = test_run();

	if (control && control->vlan_protocol)
		bpf_skb_vlan_push(skb, bpf_htons(control->vlan_protocol), control->vlan_control);
}

/* Whether it is our answer to a packet. Only the engine at tc both makes those and clears a
 * stranger's mark. */
static __always_inline bool is_own_answer(struct __sk_buff *skb)
{
	const struct inlet *inlet =
		unlikely(skb->tc_index & MARK_ANSWER) ? inlet_of(skb->ingress_ifindex) : NULL;

	return inlet && inlet->flags & INLET_RUNS_AT_TC;
}
