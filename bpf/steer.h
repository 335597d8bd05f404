/* Sends up the received packets that a rule offloads or the IDS has to see. */
#pragma once

#include "hold.h"
#include "watch.h"

/* What becomes of a packet that was to be held, and that `cause` kept from it. */
static __always_inline int fall_back(context *ctx, struct scratch *scratch, const struct port *port,
				     int cause)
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
__verified_alone int send_up(context *ctx, struct scratch *scratch, const struct port *port)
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
	status = hold(ctx, scratch);
	return likely(status > PROCEED) ? status : fall_back(ctx, scratch, port, status);
}

/* Takes a packet that the policy lets through, and returns its status. */
__verified_alone int steer(context *ctx, const struct packet *packet, bool offloaded)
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
	start_hint(hint, receiving_device(ctx), interface, offloaded ? HINT_OFFLOADED : 0);
	if (packets_on_wire(packet) > 1)
		hint->segment_bytes = segment_bytes_of(ctx);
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
