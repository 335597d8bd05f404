/* Shows the IDS what the host sends. */
#pragma once

#include "inspect/blocked.h"
#include "inspect/ports.h"
#include "inspect/prefilter.h"
#include "inspect/rings.h"
#include "parse/parse.h"

static __always_inline bool inspects_both_ways(const struct port *port)
{
	return port && (port->placement == PLACEMENT_HOST || port->placement == PLACEMENT_INLINE);
}

static __always_inline void inspect_sent(context *ctx, __u32 interface)
{
	const struct port *port = port_of(interface);
	struct scratch *scratch = this_cpus_scratch();
	struct packet packet = {};

	if (!scratch || !inspects_both_ways(port) ||
	    parse_any(ctx, &packet, interface) != RESULT_PASS)
		return;
	start_metadata(&scratch->metadata, interface, interface, METADATA_SENT);
	run_prefilter(ctx, &packet, scratch, port);
	if (!(scratch->metadata.flags & METADATA_INSPECT))
		return;
	/* A daemon that has not blocked the flow itself would take it for a clean one. */
	if (port->placement == PLACEMENT_INLINE && unlikely(is_blocked(&packet)))
		withdraw(&scratch->metadata);
	else if (!send_copy(ctx, scratch))
		note_uninspected(&scratch->metadata);
}
