/* The filter that sansock puts on a socket. Each socket has an instance of its own. */

#include "base/base.h"

#define IPV4_SOURCE_OFFSET 12
#define IPV6_SOURCE_OFFSET 8
/* The upper half of the low word of an IPv4-mapped address. */
#define IPV4_MAPPED 0xffffULL

struct source {
	__u64 high;
	__u64 low;
};

struct knocker {
	__u64 deadline;
	__u64 knocks;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct socket_settings);
} socket_settings SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct socket_counters);
} socket_counters SEC(".maps");

/* The loader sizes the other maps. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct source_range);
} source_ranges SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct source_check);
} source_checks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, struct source);
	__type(value, struct knocker);
} knockers SEC(".maps");

/* Until when. Apart from the knockers, so that a flood of first knocks shuts nobody out again. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, struct source);
	__type(value, __u64);
} admitted SEC(".maps");

static __always_inline void *element(void *array, __u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

/* A socket filter's packet starts at the transport header. */
static __always_inline bool load_ip(struct __sk_buff *skb, __u32 offset, void *to, __u32 length)
{
	return !bpf_skb_load_bytes_relative(skb, offset, to, length, BPF_HDR_START_NET);
}

static __always_inline bool read_source(struct __sk_buff *skb, struct source *source)
{
	__u8 ipv4[IPV4_SOURCE_OFFSET + sizeof(__be32)] __attribute__((aligned(4)));

	if (!load_ip(skb, 0, ipv4, sizeof(ipv4)))
		return false;
	if (ipv4[0] >> 4 == 4) {
		source->high = 0;
		source->low = IPV4_MAPPED << 32 | bpf_ntohl(*(__be32 *)&ipv4[IPV4_SOURCE_OFFSET]);
		return true;
	}
	if (!load_ip(skb, IPV6_SOURCE_OFFSET, source, sizeof(*source)))
		return false;
	source->high = bpf_be64_to_cpu(source->high);
	source->low = bpf_be64_to_cpu(source->low);
	/* An IPv6 packet from a mapped address poses as IPv4. */
	return source->high || source->low >> 32 != IPV4_MAPPED;
}

static __always_inline const struct source_range *range_of(const struct source *source, __u32 count)
{
	__u32 first = 0;

	for_each_turn (step, SOURCE_SEARCH_STEPS) {
		const struct source_range *middle;
		__u32 half = count / 2;

		if (!half)
			break;
		middle = element(&source_ranges, first + half);
		if (!middle)
			return NULL;
		if (middle->high < source->high ||
		    (middle->high == source->high && middle->low <= source->low))
			first += half;
		count -= half;
	}
	return element(&source_ranges, first);
}

static __always_inline bool rules_pass(struct __sk_buff *skb, const struct source *source,
				       __u32 range_count)
{
	const struct source_range *range = range_of(source, range_count);
	__u32 interface = skb->ifindex;
	__be16 source_port;

	if (!range || bpf_skb_load_bytes(skb, 0, &source_port, sizeof(source_port)))
		return false;
	for_each_turn (turn, MAX_CHECKS_IN_TURN) {
		const struct source_check *check =
			element(&source_checks, range->first_check + turn);
		__u16 port;

		if (!check)
			break;
		port = bpf_ntohs(source_port) & check->port_mask;
		if (interface >= check->first_interface && interface <= check->last_interface &&
		    port >= check->first_port && port <= check->last_port)
			return check->passes;
	}
	return false;
}

static __always_inline void hear_knock(const struct socket_settings *settings,
				       const struct source *source)
{
	__u64 now = bpf_ktime_get_boot_ns();
	struct knocker next = {.deadline = now + settings->knock_within, .knocks = settings->knock};

	if (next.knocks > 1) {
		const struct knocker *last = bpf_map_lookup_elem(&knockers, source);

		/* A knock may come twice: TCP sends its SYN again. */
		if (!last || last->knocks == next.knocks)
			return;
		if (last->knocks + 1 != next.knocks || now > last->deadline) {
			bpf_map_delete_elem(&knockers, source);
			return;
		}
		next.deadline = last->deadline;
	}
	if (next.knocks == settings->knocks) {
		__u64 until = now + settings->open_for;

		bpf_map_update_elem(&admitted, source, &until, BPF_ANY);
		bpf_map_delete_elem(&knockers, source);
	} else {
		bpf_map_update_elem(&knockers, source, &next, BPF_ANY);
	}
}

static __always_inline bool has_knocked(const struct source *source)
{
	const __u64 *until = bpf_map_lookup_elem(&admitted, source);

	return until && bpf_ktime_get_boot_ns() <= *until;
}

static __always_inline bool passes(struct __sk_buff *skb, const struct socket_settings *settings)
{
	const struct bpf_sock *socket = skb->sk;
	struct source source;

	/* A connection inherits its listener's filter, which has judged the whole handshake. */
	if (settings->is_tcp && socket && socket->state != BPF_TCP_LISTEN)
		return true;
	if (!read_source(skb, &source))
		return false;
	if (settings->knock) {
		hear_knock(settings, &source);
		return false;
	}
	return rules_pass(skb, &source, settings->range_count) &&
	       (!settings->knocks || has_knocked(&source));
}

/* Returns how many bytes to keep: all or none. */
SEC("socket")
int sansock(struct __sk_buff *skb)
{
	const struct socket_settings *settings = element(&socket_settings, 0);
	struct socket_counters *counters = element(&socket_counters, 0);
	struct tally *tally;
	bool is_passed;

	if (!settings || !counters)
		return 0;
	is_passed = passes(skb, settings);
	tally = is_passed ? &counters->passed : &counters->dropped;
	tally->packets++;
	tally->bytes += skb->len;
	return is_passed ? skb->len : 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
