/* Sends up the received packets that a rule offloads or the IDS has to see. */
#pragma once

#include "inspect/blocked.h"
#include "inspect/hold.h"
#include "inspect/prefilter.h"

/* Whether a packet that `cause` kept from being held is dropped. */
static __always_inline bool fails_closed(const struct scratch *scratch, const struct port *port,
					 int cause)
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
	/* It would overtake its flow. As in any full queue, the loss also slows its sender. */
	return cause == CROWDED && is_behind_held(scratch);
}

/* What becomes of a packet that was to be held, and that `cause` kept from it. */
static __always_inline int fall_back(context *ctx, struct scratch *scratch, const struct port *port,
				     int cause)
{
	struct counters *all = this_cpus_counters();
	struct metadata *metadata = &scratch->metadata;
	bool offloaded = metadata->flags & METADATA_OFFLOADED;
	bool closed = fails_closed(scratch, port, cause);

	/* The IDS can still raise its alerts. A copy would overtake what waits in a full socket. */
	metadata->flags &= ~(METADATA_HELD | METADATA_OFFLOADED);
	if (closed || cause != DROP_OFFLOAD_UNAVAILABLE || !(metadata->flags & METADATA_INSPECT) ||
	    !send_copy(ctx, scratch))
		note_uninspected(metadata);
	if (metadata->flags & METADATA_BLOCKED)
		return DROP_SIGNATURE;
	if (closed || cause == DROP_INTERNAL_ERROR)
		return cause == CROWDED ? DROP_OFFLOAD_FULL : cause;
	if (offloaded && all)
		all->offload_bypassed++;
	return port->placement == PLACEMENT_MIRROR ? DROP_MIRROR : PROCEED;
}

/* Sends up a packet whose metadata has a flag, and returns its status. */
__verified_alone int punt(context *ctx, struct scratch *scratch, const struct port *port)
{
	int status;

	if (!scratch || !port)
		return DROP_INTERNAL_ERROR;
	if (port->placement == PLACEMENT_HOST && !(scratch->metadata.flags & METADATA_OFFLOADED)) {
		if (!send_copy(ctx, scratch))
			note_uninspected(&scratch->metadata);
		return PROCEED;
	}
	if (port->placement != PLACEMENT_MIRROR)
		scratch->metadata.flags |= METADATA_HELD;
	status = hold(ctx, scratch);
	if (unlikely(status != HELD_IN_SOCKET && status != HELD_AS_COPY))
		return fall_back(ctx, scratch, port, status);
	/* In a test run no packet waits. */
	if (scratch->metadata.flags & METADATA_HELD && !test_run())
		note_held(scratch);
	return status;
}

/* Takes a packet that the policy lets through, and returns its status. */
__verified_alone int steer(context *ctx, const struct packet *packet, bool offloaded)
{
	struct scratch *scratch = this_cpus_scratch();
	const struct port *port;
	struct metadata *metadata;
	__u32 interface;

	if (!packet || !scratch)
		return DROP_INTERNAL_ERROR;
	metadata = &scratch->metadata;
	interface = key_get(packet, FIELD_INTERFACE);
	port = port_of(interface);
	start_metadata(metadata, receiving_device(ctx), interface,
		       offloaded ? METADATA_OFFLOADED : 0);
	if (packets_on_wire(packet) > 1)
		metadata->segment_bytes = segment_bytes_of(ctx);
	if (!port) {
		if (!offloaded)
			return PROCEED;
		return reported_to_test_run(metadata) ? HELD_AS_COPY : DROP_OFFLOAD_UNAVAILABLE;
	}

	if (port->placement != PLACEMENT_OFF)
		run_prefilter(ctx, packet, scratch, port);
	if (offloaded && !metadata->generation) {
		describe_flow(packet, &scratch->search, 0, 0);
		metadata->owner = scratch->search.owner;
	}
	if (likely(!metadata->flags))
		return port->placement == PLACEMENT_MIRROR ? DROP_MIRROR : PROCEED;
	if (port->placement == PLACEMENT_INLINE && metadata->flags & METADATA_INSPECT &&
	    unlikely(is_blocked(packet))) {
		withdraw(metadata);
		return DROP_SIGNATURE;
	}
	return punt(ctx, scratch, port);
}
