/*
 * Keeps an inline flow in order. While a packet waits in user space, the later ones of its side
 * take the same way, whether or not they are of interest.
 *
 * The kernel notes the last packet that it held, and user space the last that it settled. If one
 * is lost on the way, the next makes the two equal again.
 */
#pragma once

#include "inspect/scratch.h"

/* Whether earlier packets of the sender wait in user space. */
__verified_alone bool is_behind_held(const struct scratch *scratch)
{
	const volatile struct queue *queue;
	struct flow_place place;

	if (!scratch || scratch->metadata.flow == NO_FLOW ||
	    !flow_at(scratch->metadata.flow, &place))
		return false;
	queue = &place.flow->queues[bounded(scratch->search.side, 1)];
	return queue->held != queue->settled;
}

/* Has a packet of no interest held, and gives it its place in the flow. */
__verified_alone int join_queue(struct scratch *scratch)
{
	struct flow_place place;

	if (!scratch || !flow_at(scratch->metadata.flow, &place))
		return 0;
	scratch->metadata.serial = __sync_fetch_and_add(&place.flow->serial, 1) + 1;
	scratch->metadata.first_serial = place.flow->first_serial;
	scratch->metadata.flags |= METADATA_HELD | scratch->search.side * METADATA_SECOND_SIDE;
	return 0;
}

__verified_alone int note_held(const struct scratch *scratch)
{
	struct flow_place place;

	if (scratch && scratch->metadata.flow != NO_FLOW && flow_at(scratch->metadata.flow, &place))
		place.flow->queues[bounded(scratch->search.side, 1)].held =
			scratch->metadata.serial;
	return 0;
}

/* Takes back the serial of a packet that user space will not get, so that none waits for it. */
__verified_alone int withdraw(const struct metadata *metadata)
{
	struct flow_place place;

	if (metadata && metadata->flow != NO_FLOW && flow_at(metadata->flow, &place))
		__sync_val_compare_and_swap(&place.flow->serial, metadata->serial,
					    metadata->serial - 1);
	return 0;
}
