/* The tc entry point: the same engine, for where XDP does not serve. It shares the XDP program's
 * maps. */
#define AT_TC
#include "marks.h"
#include "receive.h"

SEC("tc")
int sanitizer_tc(struct __sk_buff *skb)
{
	__u32 device = receiving_device(skb);
	const struct test_run *control = test_run();
	const struct inlet *inlet;
	enum result result;
	bool is_returned;

	/* A test run is given no lifted tag. */
	if (control && control->vlan_protocol)
		bpf_skb_vlan_push(skb, bpf_htons(control->vlan_protocol), control->vlan_control);
	is_returned = take_token(skb);
	inlet = inlet_for(skb, device);
	if (inlet && skb->tc_index & inlet->trusted_marks) {
		/* The marks would outlast a tunnel's header, and vouch for the inner packet. */
		if (!(inlet->flags & INLET_HAS_UPPERS))
			set_marks(skb, 0);
		return TC_ACT_UNSPEC;
	}
	set_marks(skb, inlet ? inlet->marks : 0);
	if (is_returned)
		return TC_ACT_UNSPEC;

	result = receive(skb, inlet);
	if (result == RESULT_PASS)
		return TC_ACT_UNSPEC;
	if (unlikely(is_transmit(result))) {
		set_marks(skb, MARK_ANSWER);
		return bpf_redirect(device, 0);
	}
	/* A held packet is shot too: tcx would take TC_ACT_STOLEN for "go on". */
	return TC_ACT_SHOT;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
