/* The XDP entry point. One program serves every policy: the rules are data. */
#include "receive.h"

SEC("xdp.frags")
int sanitizer(struct xdp_md *ctx)
{
	enum result result = receive(ctx, NULL, 0);

	if (result == RESULT_PASS)
		return XDP_PASS;
	if (unlikely(is_transmit(result)))
		return XDP_TX;
	return unlikely(result == RESULT_HELD_IN_SOCKET) ? XDP_REDIRECT : XDP_DROP;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
