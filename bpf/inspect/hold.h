/* Hands user space a packet that goes no further: through an AF_XDP socket, or as a copy. */
#pragma once

#include "base/clock.h"
#include "inspect/ports.h"
#include "inspect/rings.h"

#define STUCK_TICKS 1

/* In place of a drop reason: the worker is at work, but has no room for this packet. */
#define CROWDED (PASS_UNCOUNTED + 1)

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, MAX_LANES);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

/* One for each socket, then one for each ring. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_LANES + MAX_RINGS);
	__type(key, __u32);
	__type(value, struct lane);
} lanes SEC(".maps");

/* On a quiet host a stuck worker would swallow packets for long before its lane is full. */
static __always_inline bool is_stuck(struct lane *lane, __u64 progress, bool is_empty)
{
	__u64 tick = now_in_ticks();

	if (progress == lane->last_progress && !is_empty)
		return tick - lane->last_moving > STUCK_TICKS;
	lane->last_progress = progress;
	lane->last_moving = tick;
	return false;
}

/* Whether the worker that reads the packet's ring is there to return it. */
__verified_alone int ring_status(context *ctx, const struct metadata *metadata,
				 const struct port *device)
{
	__u32 index;
	struct lane *lane;
	void *ring;

	if (!metadata || !device)
		return DROP_INTERNAL_ERROR;
	index = ring_index_for(metadata);
	ring = bpf_map_lookup_elem(&rings, &index);
	index += MAX_LANES;
	lane = bpf_map_lookup_elem(&lanes, &index);
	if (!ring || !lane)
		return DROP_OFFLOAD_UNAVAILABLE;
	/* A ring outlives the daemon's process, but its TAP device does not. */
	if (metadata->flags & METADATA_HELD && !device_exists(ctx, device->returns_by))
		return DROP_OFFLOAD_UNAVAILABLE;
	return is_stuck(lane, bpf_ringbuf_query(ring, BPF_RB_CONS_POS),
			!bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA))
		       ? DROP_OFFLOAD_FULL
		       : PROCEED;
}

#ifdef AT_TC

#define takes_copies(device) true
#define offer_to_socket(ctx, scratch, device) DROP_OFFLOAD_UNAVAILABLE

#else

#define takes_copies(device) ((device)->flags & PORT_TAKES_COPIES)

/* Returns PROCEED, or why the socket cannot have the packet. */
static __always_inline int take_room(struct lane *lane, __u32 index, __u64 buffers)
{
	__u64 allowed = lane->allowed, capacity = lane->capacity;
	__s64 used = lane->used + capacity - allowed;

	if (unlikely(is_stuck(lane, allowed, used <= 0)))
		return DROP_OFFLOAD_FULL;
	if (unlikely(used > 0 && is_filling(used, capacity)) &&
	    !take_share(index, allowed, used, capacity, buffers))
		return CROWDED;
	if (likely(__sync_fetch_and_add(&lane->used, buffers) + buffers <= allowed))
		return PROCEED;
	__sync_fetch_and_add(&lane->used, -buffers);
	return CROWDED;
}

/* Returns HELD_IN_SOCKET, why the packet cannot be held, or PROCEED if a copy is to stand in. */
static __always_inline int offer_to_socket(context *ctx, struct scratch *scratch,
					   const struct port *device)
{
	__u32 queue = ctx->rx_queue_index, index = device->first_lane + queue, buffers;
	struct lane *lane = bpf_map_lookup_elem(&lanes, &index);
	int status;

	/* A socket leaves the map when its process ends. */
	if (queue >= device->lanes || !lane || !bpf_map_lookup_elem(&sockets, &index))
		return DROP_OFFLOAD_UNAVAILABLE;

	buffers = (frame_size(ctx) + sizeof(struct metadata) - 1) / BUFFER_BYTES + 1;
	if (unlikely(buffers > device->max_buffers))
		return PROCEED;
	status = take_room(lane, index, buffers);
	if (unlikely(status != PROCEED))
		return status;
	/* A driver may leave no room for the metadata. */
	if (unlikely(bpf_xdp_adjust_head(ctx, -(int)sizeof(struct metadata)))) {
		__sync_fetch_and_add(&lane->used, -(__u64)buffers);
		return PROCEED;
	}
	frame_store(ctx, 0, &scratch->metadata);
	bpf_redirect_map(&sockets, index, XDP_DROP);
	return HELD_IN_SOCKET;
}

#endif

/* Returns how the packet is held, or why it cannot be. */
__verified_alone int hold(context *ctx, struct scratch *scratch)
{
	const struct port *device;
	int status;

	if (!scratch)
		return DROP_INTERNAL_ERROR;
	if (reported_to_test_run(&scratch->metadata))
		return HELD_AS_COPY;
	device = port_of(scratch->metadata.device);
	if (!device)
		return DROP_OFFLOAD_UNAVAILABLE;
	status = takes_copies(device) ? ring_status(ctx, &scratch->metadata, device)
				      : offer_to_socket(ctx, scratch, device);
	if (likely(status != PROCEED))
		return status;
	return send_copy(ctx, scratch) ? HELD_AS_COPY : CROWDED;
}
