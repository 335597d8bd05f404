/* Punts the packets that a rule offloads or the IDS has to see. */
#pragma once

#include "inspect/blocked.h"
#include "inspect/forwarded.h"
#include "inspect/hold.h"
#include "inspect/prefilter.h"

/* Whether a packet that `cause` kept from being held is dropped. */
static __always_inline bool fails_closed(const struct scratch *scratch, const struct port *port,
					 enum holding cause)
{
	__u8 flags = scratch->metadata.flags;

	if (flags & METADATA_BLOCKED ||
	    (flags & METADATA_OFFLOADED && !(port->flags & PORT_OFFLOAD_FAILS_OPEN)))
		return true;
	if (port->placement != PLACEMENT_INLINE)
		return false;
	if (port->flags & PORT_INLINE_FAILS_CLOSED &&
	    flags & (METADATA_INSPECT | METADATA_OFFLOADED))
		return true;
	/* The packet would overtake its flow. As in any full queue, the loss slows its sender. */
	return cause == HOLDING_NO_ROOM && is_behind_held(scratch);
}

/* What becomes of a packet that was to be held, and that `cause` kept from it. */
static __always_inline enum result fall_back(context *ctx, struct scratch *scratch,
					     const struct port *port, enum holding cause)
{
	struct counters *all = this_cpus_counters();
	struct metadata *metadata = &scratch->metadata;
	bool offloaded = metadata->flags & METADATA_OFFLOADED;
	bool closed = fails_closed(scratch, port, cause);

	/* The IDS can still raise its alerts. A copy would overtake what waits in a full socket. */
	metadata->flags &= ~(METADATA_HELD | METADATA_OFFLOADED);
	if (closed || cause != HOLDING_NO_WORKER || !(metadata->flags & METADATA_INSPECT) ||
	    !send_copy(ctx, scratch))
		note_uninspected(metadata);
	if (metadata->flags & METADATA_BLOCKED)
		return drop(DROP_SIGNATURE);
	if (cause == HOLDING_INTERNAL_ERROR)
		return drop(DROP_INTERNAL_ERROR);
	if (closed)
		return cause == HOLDING_NO_WORKER ? drop(DROP_OFFLOAD_UNAVAILABLE)
						  : drop(DROP_OFFLOAD_FULL);
	if (offloaded && all)
		all->offload_bypassed++;
	return port->placement == PLACEMENT_MIRROR ? drop(DROP_MIRROR) : RESULT_PASS;
}

/* Sends user space a packet whose metadata has a flag: a copy of it, or the packet to hold. */
static __always_inline enum result punt(context *ctx, struct scratch *scratch,
					const struct port *port)
{
	enum holding holding;

	if ((port->placement == PLACEMENT_HOST || (port->placement == PLACEMENT_INLINE &&
						   scratch->metadata.purpose == COPY_OF_PASSED)) &&
	    !(scratch->metadata.flags & METADATA_OFFLOADED)) {
		if (!send_copy(ctx, scratch))
			note_uninspected(&scratch->metadata);
		return RESULT_PASS;
	}
	if (port->placement != PLACEMENT_MIRROR)
		scratch->metadata.flags |= METADATA_HELD;
	holding = hold(ctx, scratch);
	if (unlikely(holding != HOLDING_IN_SOCKET && holding != HOLDING_AS_COPY))
		return fall_back(ctx, scratch, port, holding);
	/* In a test run no packet waits. */
	if (scratch->metadata.flags & METADATA_HELD && !test_run())
		note_held(scratch);
	return holding == HOLDING_IN_SOCKET ? RESULT_HELD_IN_SOCKET : RESULT_HELD_AS_COPY;
}

/* Gives the final result for a packet that the policy lets through. */
__verified_alone enum result steer(context *ctx, const struct packet *packet, bool offloaded)
{
	struct scratch *scratch = this_cpus_scratch();
	const struct port *port, *ahead;
	struct metadata *metadata;
	__u32 interface;

	if (!packet || !scratch)
		return drop(DROP_INTERNAL_ERROR);
	metadata = &scratch->metadata;
	interface = key_get(packet, FIELD_INTERFACE);
	port = port_of(interface);
	start_metadata(metadata, hooked_device(ctx), interface,
		       offloaded * METADATA_OFFLOADED | IS_SENDING * METADATA_SENT);
	metadata->fragment_bytes = packet->fragment_bytes;
	if (packets_on_wire(packet) > 1)
		metadata->segment_bytes = segment_bytes_of(ctx);
	if (!port) {
		if (!offloaded)
			return RESULT_PASS;
		return reported_to_test_run(metadata) ? RESULT_HELD_AS_COPY
						      : drop(DROP_OFFLOAD_UNAVAILABLE);
	}

	if (!IS_SENDING && unlikely(port->flags & PORT_FEEDS_INLINE) && !offloaded &&
	    (ahead = inline_port_ahead(ctx, packet, port))) {
		port = ahead;
		metadata->purpose = BOUND_FOR_INLINE;
	}
	if (port->placement != PLACEMENT_OFF)
		run_prefilter(ctx, packet, scratch, port);
	if (!IS_SENDING && unlikely(metadata->purpose == BOUND_FOR_INLINE))
		note_inline_arrival(scratch);
	if (offloaded && !metadata->generation) {
		describe_flow(packet, &scratch->search, 0, 0);
		metadata->owner = scratch->search.owner;
	}
	if (likely(metadata->flags == IS_SENDING * METADATA_SENT))
		return port->placement == PLACEMENT_MIRROR ? drop(DROP_MIRROR) : RESULT_PASS;
	if (port->placement == PLACEMENT_INLINE && metadata->flags & METADATA_INSPECT &&
	    unlikely(is_blocked(packet))) {
		withdraw(metadata);
		return drop(DROP_SIGNATURE);
	}
	return punt(ctx, scratch, port);
}
