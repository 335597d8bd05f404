/* Each CPU's room for the packet that the IDS's kernel stage has in hand. */
#pragma once

#include "conntrack/flows.h"

/* Searches read whole blocks, and may look this far past the payload. */
#define SEARCH_SLACK 1280

/* A search of one payload. It lives in a map, so that the verifier follows none of its values. */
struct scan {
	struct scope scope;
	/* Where its protocol's section begins. */
	__u32 section;
	/* Places count from the start of the tail, so the payload begins at TAIL_BYTES. */
	__u32 first;
	__u32 end;
	__u32 place;
	/* The candidates that may still be tried. */
	__s32 budget;
	__u16 src_port;
	__u16 dst_port;
	/* The lone pair that is being searched for. */
	__u8 pair[2];
	/* The value that picks a word from each row after the payload's. */
	__u8 fields[HEAD_ROWS - HEAD_BYTES];
	/* What has been found. */
	__u8 interest;
};

/* What a TCP segment or a datagram carries. */
struct payload {
	__u32 offset;
	__u32 length;
	__u32 sequence;
	__u32 acknowledgment;
	__u32 flags;
	__u32 window;
};

struct scratch {
	/* The flow's word of that name, as it was before the search. */
	__u64 bypass;
	struct payload payload;
	struct flow_search search;
	struct scan scan;
	/* The TCP or UDP header, if the prefilter has checks. */
	__be32 header[16];
	/* Right in front of `bytes`, so that one copy takes both to a ring. */
	struct metadata metadata;
	/* First the tail and the payload that are searched, later the frame that is copied. */
	__u8 bytes[TAIL_BYTES + 0x10000 + SEARCH_SLACK];
};

/* One for each CPU; the loader sets their number. A per-CPU map takes no value of this size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct scratch));
} scratches SEC(".maps");

static __always_inline struct scratch *this_cpus_scratch(void)
{
	__u32 cpu = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(&scratches, &cpu);
}

/* The byte at a place in the tail and the payload. */
static __always_inline const __u8 *text_at(const struct scratch *scratch, __u64 place)
{
	place = opaque(place);
	if (unlikely(place > 0xffff + TAIL_BYTES))
		place = 0;
	return scratch->bytes + place;
}
