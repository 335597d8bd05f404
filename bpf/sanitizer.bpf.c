/* The XDP entry point. One program serves every policy: the rules are data. */
#include "conntrack/sent.h"
#include "inspect/sent.h"
#include "receive.h"

SEC("xdp.frags")
int sanitizer(struct xdp_md *ctx)
{
	enum result result = receive(ctx, NULL);

	if (result == RESULT_PASS)
		return XDP_PASS;
	if (unlikely(is_transmit(result)))
		return XDP_TX;
	return unlikely(result == RESULT_HELD_IN_SOCKET) ? XDP_REDIRECT : XDP_DROP;
}

/* Stands in for the tc hooks in a test run, where a tc test run would refuse long frames. */
SEC("xdp.frags")
int sent_in_test_run(struct xdp_md *ctx)
{
	track_sent(ctx);
	inspect_sent(ctx, receiving_device(ctx));
	return XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
