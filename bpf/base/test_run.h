/* Lets a private instance be run in a test run. In a live instance the verifier removes all of it.
 */
#pragma once

#include "base/context.h"
#include "base/packet.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct test_run);
} test_control SEC(".maps");

static __always_inline struct test_run *test_run(void)
{
	/* The key is made only in this branch, or a live instance would be left with the store. */
	return unlikely(variant.is_test_run) ? bpf_map_lookup_elem(&test_control, &(__u32){0})
					     : NULL;
}

static __always_inline __u32 hooked_device(context *ctx)
{
	struct test_run *control = test_run();
	__u32 real = device_of(ctx);

	/* Keeps clang from choosing between the two addresses, which the verifier refuses. */
	barrier_var(real);
	return control ? control->interface : real;
}

/* The device that a sent packet has come in by, or 0 if it is the host's own. */
static __always_inline __u32 forwarded_from(context *ctx)
{
	struct test_run *control = test_run();
	__u32 real = 0;

#ifdef AT_TC
	real = ctx->ingress_ifindex;
	barrier_var(real);
#endif
	return control ? control->forwarded_from : real;
}

static __always_inline void report_to_test_run(const struct packet *packet, enum result result,
					       __u32 rank)
{
	struct test_run *control = test_run();

	if (control) {
		control->rank = rank;
		control->drop_reason = reason_of(result);
		control->operators = packet->operators;
		control->is_answer = is_transmit(result);
	}
}
