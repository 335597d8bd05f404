/* The tc entry point: the same engine, for where XDP does not serve. It shares the XDP program's
 * maps. */
#define AT_TC
#include "marks.h"
#include "receive.h"

SEC("tc")
int sanitizer_tc(struct __sk_buff *skb)
{
	__u32 device = hooked_device(skb);
	const struct inlet *inlet;
	enum result result;
	__u32 returned;

	lift_tag_in_test_run(skb);
	returned = take_token(skb);
	inlet = inlet_for(skb, device);
	if (!variant.is_behind_xdp && inlet && skb->tc_index & inlet->trusted_marks) {
		/* The marks would outlast a tunnel's header, and vouch for the inner packet. */
		if (!(inlet->flags & INLET_HAS_UPPERS))
			set_marks(skb, 0);
		return TC_ACT_UNSPEC;
	}
	set_marks(skb, inlet ? inlet->marks : 0);
	if (returned < RETURN_DATAGRAM && (returned || variant.is_behind_xdp))
		return TC_ACT_UNSPEC;

	result = receive(skb, inlet, returned);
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
