/*
 * A forwarded packet is inspected once, as it comes in, if it comes by an interface that the IDS
 * looks at. If it will leave by an inline one, it is then inspected inline.
 */
#pragma once

#include "classify/sets.h"
#include "inspect/ports.h"
#include "inspect/scratch.h"
#include "parse/routes.h"

static __always_inline bool inspects_both_ways(const struct port *port)
{
	return port && (port->placement == PLACEMENT_HOST || port->placement == PLACEMENT_INLINE);
}

static __always_inline const struct port *port_of_device(__u32 device)
{
	const struct inlet *inlet = device ? inlet_of(device) : NULL;

	return inlet ? port_of(inlet->interface) : NULL;
}

/* The inline port that a received packet will leave by, or NULL. */
static __always_inline const struct port *
inline_port_ahead(context *ctx, const struct packet *packet, const struct port *own)
{
	const struct port *port;

	if (!is_framed_for_host(ctx, packet))
		return own->inline_sibling ? port_of(own->inline_sibling) : NULL;
	port = packet->class == CLASS_NON_IP ? NULL
					     : port_of_device(forwarding_device(ctx, packet));
	return port && port->placement == PLACEMENT_INLINE ? port : NULL;
}

__verified_alone int note_inline_arrival(const struct scratch *scratch)
{
	struct flow_place place;

	if (scratch && scratch->metadata.flow != NO_FLOW && flow_at(scratch->metadata.flow, &place))
		place.flow->arrives_inline[bounded(scratch->search.side, 1)] = true;
	return 0;
}

/* Whether a sent packet has come in so. After NAT it is of another flow, which has not. */
__verified_alone bool has_arrived_inline(const struct packet *packet)
{
	struct scratch *scratch = this_cpus_scratch();
	struct flow_place place;
	__u32 flow;

	if (!packet || !scratch || !(key_get(packet, FIELD_HEADERS) & (HAS_TCP | HAS_UDP)))
		return true;
	describe_flow(packet, &scratch->search, 0, now_in_ticks());
	flow = find_flow(&scratch->search);
	return flow != NO_FLOW && flow_at(flow, &place) &&
	       place.flow->arrives_inline[bounded(scratch->search.side, 1)];
}

/* Whether the IDS has yet to see a packet that leaves by this port, or to see it inline. */
static __always_inline bool is_due_on_way_out(context *ctx, const struct packet *packet,
					      const struct port *port)
{
	const struct port *in;

	if (!inspects_both_ways(port))
		return false;
	in = port_of_device(forwarded_from(ctx));
	if (likely(!inspects_both_ways(in)))
		return true;
	return port->placement == PLACEMENT_INLINE && in->placement != PLACEMENT_INLINE &&
	       !has_arrived_inline(packet);
}
