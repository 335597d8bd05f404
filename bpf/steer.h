/* Sends up the received packets that a rule offloads or the IDS has to see. */
#pragma once

#include "ports.h"
#include "rings.h"
#include "watch.h"

#define STUCK_TICKS 1

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, MAX_LANES);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_LANES);
	__type(key, __u32);
	__type(value, struct lane);
} lanes SEC(".maps");

static __always_inline bool take_room(struct lane *lane, __u64 buffers)
{
	__u64 allowed = lane->allowed, tick = now_in_ticks();

	/* On a quiet host a stuck worker would swallow packets for long before its socket is full.
	 */
	if (allowed != lane->last_allowed || allowed - lane->used >= lane->capacity) {
		lane->last_allowed = allowed;
		lane->last_moving = tick;
	} else if (unlikely(tick - lane->last_moving > STUCK_TICKS)) {
		return false;
	}
	if (likely(__sync_fetch_and_add(&lane->used, buffers) + buffers <= allowed))
		return true;
	__sync_fetch_and_add(&lane->used, -buffers);
	return false;
}

/* Hands a packet to the worker of its queue. Returns how it is held, or why it cannot be. */
__verified_alone int hold(struct xdp_md *ctx, struct scratch *scratch, const struct port *port)
{
	__u32 queue = ctx->rx_queue_index, index, buffers;
	struct lane *lane;
	struct hint *hint;

	if (!scratch || !port)
		return DROP_INTERNAL_ERROR;
	if (shown_on_bench(&scratch->hint))
		return HELD_AS_COPY;
	index = port->first_lane + queue;
	lane = bpf_map_lookup_elem(&lanes, &index);
	/* A socket leaves the map when its process ends. */
	if (queue >= port->lanes || !lane || !bpf_map_lookup_elem(&sockets, &index))
		return DROP_OFFLOAD_UNAVAILABLE;

	buffers = (frame_size(ctx) + sizeof(*hint) - 1) / BUFFER_BYTES + 1;
	if (likely(buffers <= port->max_buffers)) {
		if (unlikely(!take_room(lane, buffers)))
			return DROP_OFFLOAD_FULL;
		if (likely(!bpf_xdp_adjust_head(ctx, -(int)sizeof(*hint)))) {
			hint = frame_direct(ctx, 0, sizeof(*hint));
			if (unlikely(!hint))
				return DROP_INTERNAL_ERROR;
			*hint = scratch->hint;
			bpf_redirect_map(&sockets, index, XDP_DROP);
			return HELD_IN_SOCKET;
		}
		__sync_fetch_and_add(&lane->used, -(__u64)buffers);
	}
	/* The socket takes no frame so long, or the driver leaves no room for the hint. */
	return send_copy(ctx, scratch) ? HELD_AS_COPY : DROP_OFFLOAD_FULL;
}

/* What becomes of a packet that was to be held, and that `cause` kept from it. */
static __always_inline int fall_back(struct xdp_md *ctx, struct scratch *scratch,
				     const struct port *port, int cause)
{
	struct counters *all = this_cpus_counters();
	struct hint *hint = &scratch->hint;
	bool offloaded = hint->flags & HINT_OFFLOADED;
	bool closed =
		(offloaded && !(port->flags & PORT_OFFLOAD_FAILS_OPEN)) ||
		(port->placement == PLACEMENT_INLINE && port->flags & PORT_INLINE_FAILS_CLOSED);

	/* The IDS can still raise its alerts. A copy would overtake what waits in a full socket. */
	hint->flags &= ~(HINT_HELD | HINT_OFFLOADED);
	if (closed || cause != DROP_OFFLOAD_UNAVAILABLE || !(hint->flags & HINT_INSPECT) ||
	    !send_copy(ctx, scratch))
		note_uninspected(hint);
	if (closed || cause == DROP_INTERNAL_ERROR)
		return cause;
	if (offloaded && all)
		all->offload_bypassed++;
	return port->placement == PLACEMENT_MIRROR ? DROP_MIRROR : PROCEED;
}

/* Sends up a packet whose hint has a flag, and returns its status. */
__verified_alone int send_up(struct xdp_md *ctx, struct scratch *scratch, const struct port *port)
{
	int status;

	if (!scratch || !port)
		return DROP_INTERNAL_ERROR;
	if (port->placement == PLACEMENT_HOST && !(scratch->hint.flags & HINT_OFFLOADED)) {
		if (!send_copy(ctx, scratch))
			note_uninspected(&scratch->hint);
		return PROCEED;
	}
	if (port->placement != PLACEMENT_MIRROR)
		scratch->hint.flags |= HINT_HELD;
	status = hold(ctx, scratch, port);
	return likely(status > PROCEED) ? status : fall_back(ctx, scratch, port, status);
}

/* Takes a packet that the policy lets through, and returns its status. */
__verified_alone int steer(struct xdp_md *ctx, const struct packet *packet, bool offloaded)
{
	struct scratch *scratch = this_cpus_scratch();
	const struct port *port;
	struct hint *hint;
	__u32 interface;

	if (!packet || !scratch)
		return DROP_INTERNAL_ERROR;
	hint = &scratch->hint;
	interface = key_get(packet, FIELD_INTERFACE);
	port = port_of(interface);
	start_hint(hint, interface, offloaded ? HINT_OFFLOADED : 0);
	if (!port) {
		if (!offloaded)
			return PROCEED;
		return shown_on_bench(hint) ? HELD_AS_COPY : DROP_OFFLOAD_UNAVAILABLE;
	}

	if (port->placement != PLACEMENT_OFF)
		watch(ctx, packet, scratch, port);
	if (offloaded && !hint->generation) {
		describe_flow(packet, &scratch->search, 0, 0);
		hint->owner = scratch->search.owner;
	}
	if (likely(!hint->flags))
		return port->placement == PLACEMENT_MIRROR ? DROP_MIRROR : PROCEED;
	return send_up(ctx, scratch, port);
}
