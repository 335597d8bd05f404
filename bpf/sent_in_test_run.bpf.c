/* Stands in for the engine for sent packets in a test run, where tc would refuse long frames. */
#define SENDING
#include "send.h"

SEC("xdp.frags")
int sent_in_test_run(struct xdp_md *ctx)
{
	return send(ctx, NULL, false) == RESULT_PASS ? XDP_PASS : XDP_DROP;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
