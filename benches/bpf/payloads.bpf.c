/* A driver that feeds one TCP stream of varied payloads to any XDP program, and one to compare
 * with. */

#include "parse/ethernet.h"
#include "parse/ipv4.h"
#include "parse/tcp.h"

#define PAYLOADS 1024
#define PAYLOAD_BYTES 1000
#define TCP_OFFSET (ETHERNET_HEADER_BYTES + sizeof(struct ipv4_header))
#define PAYLOAD_OFFSET (TCP_OFFSET + sizeof(struct tcp_header))
#define STATES 0x8000
#define MATCHED 0x8000

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, PAYLOADS);
	__type(key, __u32);
	__type(value, __u8[PAYLOAD_BYTES]);
} payloads SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} subject SEC(".maps");

/* The next state for each state and byte, with MATCHED set in those that end a pattern. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, STATES * 256 * sizeof(__u16));
} transitions SEC(".maps");

__u32 sent;

SEC("xdp.frags")
int driver(struct xdp_md *ctx)
{
	__u32 index = sent % PAYLOADS;
	void *payload = bpf_map_lookup_elem(&payloads, &index);
	struct tcp_header *tcp;

	if (!payload || bpf_xdp_store_bytes(ctx, PAYLOAD_OFFSET, payload, PAYLOAD_BYTES))
		return XDP_ABORTED;
	tcp = frame_direct(ctx, TCP_OFFSET, sizeof(*tcp));
	if (!tcp)
		return XDP_ABORTED;
	tcp->sequence = bpf_htonl(sent++ * PAYLOAD_BYTES);
	bpf_tail_call(ctx, &subject, 0);
	return XDP_ABORTED;
}

SEC("xdp.frags")
int empty(struct xdp_md *ctx)
{
	return XDP_PASS;
}

/* Aho-Corasick as a table, a step a byte. It parses nothing and keeps no flows. */
SEC("xdp.frags")
int baseline(struct xdp_md *ctx)
{
	const __u8 *payload = frame_direct(ctx, PAYLOAD_OFFSET, PAYLOAD_BYTES);
	__u32 zero = 0;
	const __u16(*next)[256] = bpf_map_lookup_elem(&transitions, &zero);
	__u64 state = 0, seen = 0;

	if (!payload || !next)
		return XDP_ABORTED;
#pragma unroll 20
	for (int place = 0; place < PAYLOAD_BYTES; place++) {
		state = next[state % STATES][payload[place]];
		seen |= state;
	}
	return seen & MATCHED ? XDP_DROP : XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
