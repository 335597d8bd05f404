/* Sends the fragments that `reassemble` holds to user space, and the datagrams that it must cut. */
#pragma once

#include "base/counters.h"
#include "base/generation.h"
#include "inspect/hold.h"
#include "normalize/edits.h"

static __always_inline void start_holding(context *ctx, const struct packet *packet,
					  struct scratch *scratch)
{
	start_metadata(&scratch->metadata, hooked_device(ctx), key_get(packet, FIELD_INTERFACE),
		       METADATA_HELD);
	describe_flow(packet, &scratch->search, 0, 0);
	scratch->metadata.owner = scratch->search.owner;
	scratch->metadata.fragment_bytes = packet->fragment_bytes;
}

/* Whether user space is there to reassemble the fragment. A mirror passes nothing on. */
__verified_alone bool can_join(context *ctx, const struct packet *packet)
{
	struct scratch *scratch = this_cpus_scratch();
	struct counters *all = this_cpus_counters();
	struct test_run *control = test_run();
	const struct port *port, *device;

	if (!packet || !scratch || !all || packet->fragment_bytes)
		return false;
	port = port_of(key_get(packet, FIELD_INTERFACE));
	if (port && port->placement == PLACEMENT_MIRROR)
		return false;
	if (control)
		return !control->cannot_reassemble;
	start_holding(ctx, packet, scratch);
	device = port_of(hooked_device(ctx));
	if (device && device->flags & PORT_REASSEMBLES &&
	    check_ring(ctx, &scratch->metadata, device) == HOLDING_AS_COPY)
		return true;
	all->unreassembled++;
	return false;
}

/* With the ring full it is dropped, or a flood would be a way round reassembly. */
__verified_alone enum result hold_for(context *ctx, const struct packet *packet, __u32 purpose)
{
	struct scratch *scratch = this_cpus_scratch();

	if (!packet || !scratch)
		return drop(DROP_INTERNAL_ERROR);
	start_holding(ctx, packet, scratch);
	scratch->metadata.purpose = purpose;
	return send_copy(ctx, scratch) ? RESULT_HELD_AS_COPY : drop(DROP_OFFLOAD_FULL);
}

/* `action` is that of the rule that has matched, if one has. */
__verified_alone __u32 purpose_of_joining(__u32 action)
{
	const struct page *first = page_in_slot(SELECTOR_SLOT), *page;

	if (!first)
		return FRAGMENT_TO_JOIN;
	page = action >> LINK_LINE_SHIFT ? page_of(first, action) : NULL;
	return wants(&header_of(first)->scrub, OPERATOR_DROP_OVERLAPPING_FRAGMENTS) ||
			       (page &&
				wants(line_at(page, action), OPERATOR_DROP_OVERLAPPING_FRAGMENTS))
		       ? FRAGMENT_TO_JOIN_STRICTLY
		       : FRAGMENT_TO_JOIN;
}
