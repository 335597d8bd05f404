/* The small tc entry points. They share the XDP program's maps. */
#define AT_TC
#include "inspect/sent.h"
#include "marks.h"

/* Whether the IDS has seen a forwarded packet as it came in. */
static __always_inline bool was_received(struct __sk_buff *skb)
{
	const struct inlet *inlet = skb->ingress_ifindex ? inlet_of(skb->ingress_ifindex) : NULL;

	return inlet && inspects_both_ways(port_of(inlet->interface));
}

SEC("tc")
int sanitizer_sent(struct __sk_buff *skb)
{
	const struct inlet *inlet;

	if (!switches.inspecting || is_own_answer(skb) || was_received(skb))
		return TC_ACT_UNSPEC;
	inlet = inlet_of(skb->ifindex);
	if (inlet && inlet->flags & INLET_HAS_UPPERS && skb->tc_index & MARK_INSPECTED)
		return TC_ACT_UNSPEC;
	inspect_sent(skb, skb->ifindex);
	skb->tc_index |= MARK_INSPECTED;
	return TC_ACT_UNSPEC;
}

/* On a TAP device: has what user space writes arrive on the device that it was taken from. */
SEC("tc")
int sanitizer_back(struct __sk_buff *skb)
{
	const struct port *port = port_of(skb->ifindex);

	if (!port)
		return TC_ACT_SHOT;
	give_token(skb);
	return bpf_redirect(port->returns_to, BPF_F_INGRESS);
}

/* Behind the XDP program, which has no way to mark a packet for the hooks of devices above. */
SEC("tc")
int sanitizer_mark(struct __sk_buff *skb)
{
	const struct inlet *inlet = inlet_for(skb, skb->ifindex);

	take_token(skb);
	set_marks(skb, inlet ? inlet->marks : 0);
	return TC_ACT_UNSPEC;
}

/* Holds the engine's place for the moment that it takes to move ahead of another program. */
SEC("tc")
int sanitizer_shut(struct __sk_buff *skb)
{
	return TC_ACT_SHOT;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
