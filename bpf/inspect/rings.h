/* Sends copies of frames up, through ring buffers. */
#pragma once

#include "base/test_run.h"
#include "inspect/shares.h"
#include "parse/link_layer.h"

/* The kernel copies less than 64 KiB at a time. */
#define FIRST_PART_BYTES 0x8000

struct ring {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 0x10000);
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, MAX_RINGS);
	__type(key, __u32);
	__array(values, struct ring);
} rings SEC(".maps");

/* Starts the metadata for a packet. */
static __always_inline void start_metadata(struct metadata *metadata, __u32 device, __u32 interface,
					   __u8 flags)
{
	metadata->device = device;
	metadata->interface = interface;
	metadata->generation = metadata->owner = 0;
	metadata->segment_bytes = metadata->fragment_bytes = 0;
	metadata->flow = NO_FLOW;
	metadata->flags = flags;
	metadata->purpose = 0;
}

/* In a test run the metadata is reported, and nothing is sent. */
static __always_inline bool reported_to_test_run(const struct metadata *metadata)
{
	struct test_run *control = test_run();

	if (control)
		control->metadata = *metadata;
	return control;
}

static __always_inline __u32 ring_index_for(const struct metadata *metadata)
{
	return scale(metadata->owner, switches.rings);
}

/* Whether a ring has room for a frame of the packet's flow. */
static __always_inline bool has_room_in(void *ring, __u32 index, __u32 length)
{
	__u64 used = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
	__u64 capacity = bpf_ringbuf_query(ring, BPF_RB_RING_SIZE);

	return likely(!is_filling(used, capacity)) ||
	       take_share(MAX_LANES + index, bpf_ringbuf_query(ring, BPF_RB_CONS_POS), used,
			  capacity, sizeof(struct metadata) + length);
}

/* Copies the metadata and the frame to the ring of the packet's owner. */
__verified_alone bool send_copy(context *ctx, struct scratch *scratch)
{
	__u64 length, first, rest;
	struct link_header header;
	__u32 index;
	void *ring;
	__u8 *to;

	if (!scratch)
		return false;
	header = restore_link_header(ctx, (void *)scratch->bytes);
	length = opaque((__u32)(frame_size(ctx) - header.replaced));
	if (length + header.length > MAX_PUNTED_BYTES)
		return false;
	if (reported_to_test_run(&scratch->metadata))
		return true;
#if defined(AT_TC) && defined(SENDING)
	scratch->metadata.mark = ctx->mark;
	scratch->metadata.priority = ctx->priority;
#endif
	index = ring_index_for(&scratch->metadata);
	ring = bpf_map_lookup_elem(&rings, &index);
	if (!ring || !has_room_in(ring, index, length))
		return false;
	to = &scratch->bytes[header.length];
	first = length < FIRST_PART_BYTES ? length : FIRST_PART_BYTES;
	if (frame_load_bytes(ctx, header.replaced, to,
			     bounded(first - 1, FIRST_PART_BYTES - 1) + 1))
		return false;
	rest = opaque(length - first - 1);
	if (unlikely(rest < MAX_PUNTED_BYTES - FIRST_PART_BYTES) &&
	    frame_load_bytes(ctx, header.replaced + FIRST_PART_BYTES, &to[FIRST_PART_BYTES],
			     rest + 1))
		return false;
	length = opaque(length + header.length);
	return length <= MAX_PUNTED_BYTES &&
	       !bpf_ringbuf_output(ring, &scratch->metadata, sizeof(struct metadata) + length, 0);
}
