/* The small tc entry points. They share the XDP program's maps. */
#define AT_TC
#include "inspect/forwarded.h"
#include "inspect/prefilter.h"
#include "inspect/rings.h"
#include "marks.h"
#include "parse/parse.h"

/* Gives the IDS copies of what is sent, where the engine for sent packets is not there to. */
SEC("tc")
int sanitizer_sent(struct __sk_buff *skb)
{
	const struct inlet *inlet = inlet_of(skb->ifindex);
	const struct port *port = port_of(skb->ifindex);
	struct scratch *scratch = this_cpus_scratch();
	struct packet packet = {};
	bool was_seen;

	if (!switches.inspecting || !scratch || !port || port->placement != PLACEMENT_HOST ||
	    (inlet && inlet->flags & INLET_FILTERS_SENT) || is_own_answer(skb) ||
	    inspects_both_ways(port_of_device(skb->ingress_ifindex)))
		return TC_ACT_UNSPEC;
	was_seen = inlet && inlet->flags & INLET_HAS_UPPERS && skb->tc_index & MARK_SENT;
	skb->tc_index &= ~MARK_SENT;
	if (inlet && inlet->flags & INLET_HAS_LOWERS)
		skb->tc_index |= MARK_SENT;
	if (was_seen || parse_any(skb, &packet, skb->ifindex) != RESULT_PASS)
		return TC_ACT_UNSPEC;

	start_metadata(&scratch->metadata, skb->ifindex, skb->ifindex, METADATA_SENT);
	run_prefilter(skb, &packet, scratch, port);
	if (scratch->metadata.flags & METADATA_INSPECT && !send_copy(skb, scratch))
		note_uninspected(&scratch->metadata);
	return TC_ACT_UNSPEC;
}

/* Takes two tags off the frame, and joins their control words. */
static __always_inline __u32 pop_number(struct __sk_buff *skb)
{
	__u32 number = 0;

#pragma unroll
	for (int half = 0; half < 2; half++) {
		number = number << 16 | skb->vlan_tci;
		bpf_skb_vlan_pop(skb);
	}
	return number;
}

/* On a TAP device: has what user space writes go on at the device that it was taken from. */
SEC("tc")
int sanitizer_back(struct __sk_buff *skb)
{
	const struct port *port = port_of(skb->ifindex);
	const struct inlet *inlet;
	__u32 how = skb->vlan_tci;

	if (!port || !skb->vlan_present || bpf_skb_vlan_pop(skb))
		return TC_ACT_SHOT;
	/* With no engine to take it, a datagram would pass unjudged. */
	inlet = inlet_of(port->returns_to);
	if (how >= RETURN_DATAGRAM && !(inlet && inlet->flags & INLET_TAKES_DATAGRAMS))
		return TC_ACT_SHOT;
	if (how == RETURN_SENT) {
		skb->mark = pop_number(skb);
		skb->priority = pop_number(skb);
	}
	give_token(skb, how);
	return bpf_redirect(port->returns_to, how == RETURN_SENT ? 0 : BPF_F_INGRESS);
}

/* Never attached. The daemon runs it on a frame of its own, which leaves as it is by the device
 * that the mark names. */
SEC("tc")
int sanitizer_emit(struct __sk_buff *skb)
{
	__u32 device = skb->mark;

	skb->mark = 0;
	give_token(skb, RETURN_COPY);
	return bpf_clone_redirect(skb, device, 0) ? TC_ACT_SHOT : TC_ACT_UNSPEC;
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
