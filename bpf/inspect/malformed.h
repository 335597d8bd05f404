/* Shows the IDS the frames that the parser drops, for the signatures on headers and events. */
#pragma once

#include "inspect/ports.h"
#include "inspect/prefilter.h"
#include "inspect/rings.h"

static __always_inline bool is_malformed(enum result result)
{
	return result >= drop(DROP_TRUNCATED_ETHERNET) && result <= drop(DROP_TRUNCATED_SCTP);
}

__verified_alone int copy_malformed(context *ctx, const struct packet *packet)
{
	const struct prefilter *header = (const void *)prefilter_in_force();
	struct scratch *scratch = this_cpus_scratch();
	const struct port *port;

	if (!packet || !scratch || !header || !(header->checks & CHECK_MALFORMED))
		return 0;
	port = port_of(key_get(packet, FIELD_INTERFACE));
	if (!port || port->placement == PLACEMENT_OFF)
		return 0;
	start_metadata(&scratch->metadata, hooked_device(ctx), key_get(packet, FIELD_INTERFACE),
		       METADATA_INSPECT);
	scratch->metadata.generation = header->generation;
	scratch->metadata.purpose = COPY_OF_MALFORMED;
	if (!send_copy(ctx, scratch))
		note_uninspected(&scratch->metadata);
	return 0;
}
