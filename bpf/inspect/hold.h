/* Hands user space a packet that goes no further: through an AF_XDP socket, or as a copy. */
#pragma once

#include "base/clock.h"
#include "inspect/ports.h"
#include "inspect/rings.h"

#define STUCK_TICKS 1

/* How an attempt to hold a packet has gone. */
enum holding {
	HOLDING_IN_SOCKET,
	/* A ring is to take a copy, or has. */
	HOLDING_AS_COPY,
	/* No worker reads the socket or the ring. */
	HOLDING_NO_WORKER,
	HOLDING_WORKER_STUCK,
	/* The worker is at work, but has no room for this packet. */
	HOLDING_NO_ROOM,
	HOLDING_INTERNAL_ERROR,
};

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

/* HOLDING_AS_COPY if the worker that reads the packet's ring is there to return it. */
__verified_alone enum holding check_ring(context *ctx, const struct metadata *metadata,
					 const struct port *device)
{
	__u32 index;
	struct lane *lane;
	void *ring;

	if (!metadata || !device)
		return HOLDING_INTERNAL_ERROR;
	index = ring_index_for(metadata);
	ring = bpf_map_lookup_elem(&rings, &index);
	index += MAX_LANES;
	lane = bpf_map_lookup_elem(&lanes, &index);
	if (!ring || !lane)
		return HOLDING_NO_WORKER;
	/* A ring outlives the daemon's process, but its TAP device does not. */
	if (metadata->flags & METADATA_HELD && !device_exists(ctx, device->returns_by))
		return HOLDING_NO_WORKER;
	return is_stuck(lane, bpf_ringbuf_query(ring, BPF_RB_CONS_POS),
			!bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA))
		       ? HOLDING_WORKER_STUCK
		       : HOLDING_AS_COPY;
}

#ifdef AT_TC

#define takes_copies(device) true
#define offer_to_socket(ctx, scratch, device) HOLDING_NO_WORKER

#else

#define takes_copies(device) ((device)->flags & PORT_TAKES_COPIES)

/* HOLDING_IN_SOCKET if the socket has room for the packet. */
static __always_inline enum holding take_room(struct lane *lane, __u32 index, __u64 buffers)
{
	__u64 allowed = lane->allowed, capacity = lane->capacity;
	__s64 used = lane->used + capacity - allowed;

	if (unlikely(is_stuck(lane, allowed, used <= 0)))
		return HOLDING_WORKER_STUCK;
	if (unlikely(used > 0 && is_filling(used, capacity)) &&
	    !take_share(index, allowed, used, capacity, buffers))
		return HOLDING_NO_ROOM;
	if (likely(__sync_fetch_and_add(&lane->used, buffers) + buffers <= allowed))
		return HOLDING_IN_SOCKET;
	__sync_fetch_and_add(&lane->used, -buffers);
	return HOLDING_NO_ROOM;
}

/* HOLDING_AS_COPY if the frame does not suit the socket, and a copy is to stand in. */
static __always_inline enum holding offer_to_socket(context *ctx, struct scratch *scratch,
						    const struct port *device)
{
	__u32 queue = ctx->rx_queue_index, index = device->first_lane + queue, buffers;
	struct lane *lane = bpf_map_lookup_elem(&lanes, &index);
	enum holding holding;

	/* A socket leaves the map when its process ends. */
	if (queue >= device->lanes || !lane || !bpf_map_lookup_elem(&sockets, &index))
		return HOLDING_NO_WORKER;

	buffers = (frame_size(ctx) + sizeof(struct metadata) - 1) / BUFFER_BYTES + 1;
	if (unlikely(buffers > device->max_buffers))
		return HOLDING_AS_COPY;
	holding = take_room(lane, index, buffers);
	if (unlikely(holding != HOLDING_IN_SOCKET))
		return holding;
	/* A driver may leave no room for the metadata. */
	if (unlikely(bpf_xdp_adjust_head(ctx, -(int)sizeof(struct metadata)))) {
		__sync_fetch_and_add(&lane->used, -(__u64)buffers);
		return HOLDING_AS_COPY;
	}
	frame_store(ctx, 0, &scratch->metadata);
	bpf_redirect_map(&sockets, index, XDP_DROP);
	return HOLDING_IN_SOCKET;
}

#endif

__verified_alone enum holding hold(context *ctx, struct scratch *scratch)
{
	const struct port *device;
	enum holding holding;

	if (!scratch)
		return HOLDING_INTERNAL_ERROR;
	if (reported_to_test_run(&scratch->metadata))
		return HOLDING_AS_COPY;
	device = port_of(scratch->metadata.device);
	if (!device)
		return HOLDING_NO_WORKER;
	holding = takes_copies(device) ? check_ring(ctx, &scratch->metadata, device)
				       : offer_to_socket(ctx, scratch, device);
	if (likely(holding != HOLDING_AS_COPY))
		return holding;
	return send_copy(ctx, scratch) ? HOLDING_AS_COPY : HOLDING_NO_ROOM;
}
