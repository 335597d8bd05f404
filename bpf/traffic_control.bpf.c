/* The tc entry points. They share the XDP program's maps. */

#define AT_TC

#include "sent.h"

SEC("tc")
int sanitizer_sent(struct __sk_buff *skb)
{
	/* What is forwarded from a watched interface has been seen there. */
	if (switches.inspecting &&
	    !(skb->ingress_ifindex && watches_both_ways(port_of(skb->ingress_ifindex))))
		watch_sent(skb, skb->ifindex);
	return TC_ACT_UNSPEC;
}

/* On a TAP device: has what user space writes arrive on the interface that it was taken from. */
SEC("tc")
int sanitizer_back(struct __sk_buff *skb)
{
	const struct port *port = port_of(skb->ifindex);

	return port ? bpf_redirect(port->returns_to, BPF_F_INGRESS) : TC_ACT_SHOT;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
