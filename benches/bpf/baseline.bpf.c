/* A driver that feeds varied frames to any XDP program, and programs to compare with. */

#include "parse/ipv4.h"
#include "parse/ipv6.h"
#include "parse/transport.h"

#define FRAMES 8192
#define LINEAR_RULES 64
#define IP_OFFSET 14
#define DROP_MARK 0xdd

/* 64 bytes are enough for IPv4; only IPv6 runs copy the rest. */
struct frame {
	__u64 words[8];
};

struct frame_tail {
	__u64 words[2];
};

struct linear_rule {
	/* The first and last source, destination, source port and destination port. */
	__u32 ranges[4][2];
	__u32 protocol;
};

#define ARRAY(name, kind, value_type, entries) \
	struct {                               \
		__uint(type, kind);            \
		__uint(max_entries, entries);  \
		__type(key, __u32);            \
		__type(value, value_type);     \
	} name SEC(".maps")

ARRAY(frames, BPF_MAP_TYPE_ARRAY, struct frame, FRAMES);
ARRAY(tails, BPF_MAP_TYPE_ARRAY, struct frame_tail, FRAMES);
ARRAY(rules, BPF_MAP_TYPE_ARRAY, struct linear_rule, LINEAR_RULES);
ARRAY(seen, BPF_MAP_TYPE_PERCPU_ARRAY, __u64, 1);
ARRAY(subject, BPF_MAP_TYPE_PROG_ARRAY, __u32, 1);

__u32 next_frame;

/* A repeated test run reuses one frame, which would hide every cache miss and branch miss. */
SEC("xdp.frags")
int driver(struct xdp_md *ctx)
{
	__u32 index = next_frame++ % FRAMES, length = ctx->data_end - ctx->data;
	struct frame *from = bpf_map_lookup_elem(&frames, &index), *to;
	struct frame_tail *tail;

	/* The subject may have cut the last frame short. */
	if (unlikely(length < sizeof(*to)))
		bpf_xdp_adjust_tail(ctx, sizeof(*to) - length);
	to = frame_direct(ctx, 0, sizeof(*to));
	if (!from || !to)
		return XDP_ABORTED;
	*to = *from;

	tail = frame_direct(ctx, sizeof(*to), sizeof(*tail));
	if (tail) {
		struct frame_tail *rest = bpf_map_lookup_elem(&tails, &index);

		if (rest)
			*tail = *rest;
	}
	bpf_tail_call(ctx, &subject, 0);
	return XDP_ABORTED;
}

SEC("xdp.frags")
int empty(struct xdp_md *ctx)
{
	return XDP_PASS;
}

SEC("xdp.frags")
int drop_all(struct xdp_md *ctx)
{
	return XDP_DROP;
}

SEC("xdp.frags")
int send_back(struct xdp_md *ctx)
{
	return XDP_TX;
}

/* Gives each frame the verdict that its sender has written into its source address. */
SEC("xdp.frags")
int obey(struct xdp_md *ctx)
{
	const __u8 *addresses = frame_direct(ctx, 0, 12);

	return addresses && addresses[11] == DROP_MARK ? XDP_DROP : XDP_PASS;
}

static __always_inline bool within(__u32 value, const __u32 range[2])
{
	return value - range[0] <= range[1] - range[0];
}

/* The usual XDP firewall: the entries of an array, tried in turn. */
SEC("xdp.frags")
int baseline(struct xdp_md *ctx)
{
	const struct ipv4_header *ip = frame_direct(ctx, IP_OFFSET, sizeof(*ip));
	const struct ports *ports;
	__u32 zero = 0, fields[4];
	__u64 *count;

	if (!ip)
		return XDP_PASS;
	ports = frame_direct(ctx, IP_OFFSET + (ip->version_and_words & 0xf) * 4, sizeof(*ports));
	if (!ports)
		return XDP_PASS;
	fields[0] = bpf_ntohl(ip->src);
	fields[1] = bpf_ntohl(ip->dst);
	fields[2] = bpf_ntohs(ports->src);
	fields[3] = bpf_ntohs(ports->dst);
	count = bpf_map_lookup_elem(&seen, &zero);
	if (count)
		++*count;

	for (__u32 index = 0; index < LINEAR_RULES; index++) {
		__u32 key = index;
		const struct linear_rule *rule = bpf_map_lookup_elem(&rules, &key);

		if (rule && within(fields[0], rule->ranges[0]) &&
		    within(fields[1], rule->ranges[1]) && within(fields[2], rule->ranges[2]) &&
		    within(fields[3], rule->ranges[3]) &&
		    (!rule->protocol || rule->protocol == ip->protocol))
			return XDP_DROP;
	}
	return XDP_PASS;
}

#define BPF_MAP_TYPE_LPM_TRIE 11

#define TRIE(name, address_bytes)                                \
	struct {                                                 \
		__uint(type, BPF_MAP_TYPE_LPM_TRIE);             \
		__uint(map_flags, BPF_F_NO_PREALLOC);            \
		__uint(max_entries, MAX_LIST_ENTRIES);           \
		__uint(key_size, sizeof(__u32) + address_bytes); \
		__uint(value_size, 1);                           \
	} name SEC(".maps")

TRIE(ipv4_trie, 4);
TRIE(ipv6_trie, 16);

/* The usual XDP blocklist: the kernel's trie of prefixes. It checks and counts nothing. */
SEC("xdp.frags")
int trie(struct xdp_md *ctx)
{
	const struct ipv6_header *ipv6 = frame_direct(ctx, IP_OFFSET, sizeof(*ipv6));
	const struct ipv4_header *ipv4 = (const void *)ipv6;
	__u32 key[5];

	if (!ipv6)
		return XDP_PASS;
	if (ipv4->version_and_words == IPV4_WITHOUT_OPTIONS) {
		key[0] = 32;
		key[1] = ipv4->src;
		return bpf_map_lookup_elem(&ipv4_trie, key) ? XDP_DROP : XDP_PASS;
	}
	key[0] = 128;
	__builtin_memcpy(&key[1], ipv6->addresses, 16);
	return bpf_map_lookup_elem(&ipv6_trie, key) ? XDP_DROP : XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
