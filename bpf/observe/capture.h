/*
 * Copies chosen packets to user space, with their verdicts. Which are chosen is known only
 * after operators have rewritten them, so while a capture runs each frame is first put aside.
 */
#pragma once

#include "base/clock.h"
#include "base/counters.h"
#include "classify/sets.h"
#include "inspect/rings.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct capture_control);
} capture_control SEC(".maps");

struct capture_desk {
	struct capture_misses misses;
	struct capture_record record;
	__u8 frames[2 * MAX_SNAP_BYTES + sizeof(struct link_bytes)];
};

/* One for each CPU; the loader sets their number. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct capture_desk));
} capture_desks SEC(".maps");

/* Each capture brings its own ring. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct ring);
} capture_ring SEC(".maps");

static __always_inline void *entry_of(void *array, __u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

static __always_inline bool is_chosen(const __u64 choices[MAX_CHOICES], __u64 value)
{
#pragma unroll
	for (int index = 0; index < MAX_CHOICES; index++) {
		if (!choices[index])
			return index == 0;
		if (choices[index] == value)
			return true;
	}
	return false;
}

/* Copies the start of the frame that begins at `offset`, as the first or the second of a record. */
static __always_inline void keep_frame(context *ctx, const struct capture_control *control,
				       struct capture_desk *desk, const bool second, __u32 offset)
{
	__u64 place = second ? opaque(desk->record.kept[0]) : 0, last;
	struct link_header header;
	__u32 length;

	desk->record.kept[second] = 0;
	if (place > MAX_SNAP_BYTES)
		return;
	header = restore_link_header(ctx, (void *)&desk->frames[place]);
	offset += header.replaced;
	length = frame_size(ctx) - offset;
	last = opaque((__u64)at_most(length, control->snap_bytes) - 1);
	desk->record.lengths[second] = length += header.length;
	if (last < MAX_SNAP_BYTES &&
	    !frame_load_bytes(ctx, offset, &desk->frames[place + header.length], last + 1))
		desk->record.kept[second] = at_most(length, control->snap_bytes);
}

/* Returns whether the frame has been put aside for `finish_capture`. */
__verified_alone bool begin_capture(context *ctx, __u32 sampling_phase)
{
	__u32 device = hooked_device(ctx);
	const struct inlet *inlet = inlet_for(ctx, device);
	struct capture_desk *desk = entry_of(&capture_desks, bpf_get_smp_processor_id());
	const struct capture_control *control = entry_of(&capture_control, 0);

	if (!desk || !control)
		return false;
	/* This program outlives the daemon, and the capture must not. */
	if (!precedes(now_in_ticks(), control->lease_end)) {
		__sync_fetch_and_and(&switches.watching, ~WATCHING_CAPTURE);
		return false;
	}
	desk->record.interface = inlet ? inlet->named : device;
	desk->record.direction = IS_SENDING;
	if (sampling_phase >= control->sampling_threshold ||
	    !(control->filter.directions & BIT(IS_SENDING)) ||
	    !is_chosen(control->filter.interfaces, desk->record.interface))
		return false;
	keep_frame(ctx, control, desk, false, 0);
	return true;
}

static __always_inline bool is_in_prefix(const struct capture_filter *filter,
					 const struct packet *packet, bool destination)
{
	struct address address = address_in(packet, destination);

	return !((address.high ^ filter->address[0]) & filter->mask[0]) &&
	       !((address.low ^ filter->address[1]) & filter->mask[1]);
}

static __always_inline bool has_wanted_ends(const struct capture_filter *filter,
					    const struct packet *packet)
{
	if (filter->ip_version &&
	    (packet->class == CLASS_NON_IP || filter->ip_version != (packet->ipv6 ? 6 : 4) ||
	     !(is_in_prefix(filter, packet, false) || is_in_prefix(filter, packet, true))))
		return false;
	return !filter->port || (key_get(packet, FIELD_HEADERS) & HAS_PORTS &&
				 (key_get(packet, FIELD_SRC_PORT) + 1 == filter->port ||
				  key_get(packet, FIELD_DST_PORT) + 1 == filter->port));
}

static __always_inline bool has_wanted_verdict(const struct capture_filter *filter,
					       const struct capture_record *record)
{
	return filter->verdicts >> record->verdict & 1 &&
	       (record->verdict != VERDICT_DROP || filter->drop_reasons >> record->drop_reason & 1);
}

/* A packet over the rate only reads, so CPUs do not contend under a flood. */
static __always_inline bool is_within_rate(struct capture_control *control, __u64 time)
{
	if (control->paid_until + control->cost > time + CAPTURE_BURST)
		return false;
	if (control->paid_until < time)
		control->paid_until = time;
	__sync_fetch_and_add(&control->paid_until, control->cost);
	return true;
}

/* Sends user space the frame that was put aside, if its packet has turned out to be wanted. */
__verified_alone int finish_capture(context *ctx, const struct packet *packet, enum result result,
				    __u32 counter)
{
	struct capture_desk *desk = entry_of(&capture_desks, bpf_get_smp_processor_id());
	struct capture_control *control = entry_of(&capture_control, 0);
	void *ring = entry_of(&capture_ring, 0);
	struct capture_record *record;
	__u64 bytes;

	if (!packet || !desk || !control || !ring)
		return 0;
	record = &desk->record;
	record->verdict = verdict_of(result);
	record->drop_reason = reason_of(result);
	if (!has_wanted_verdict(&control->filter, record) ||
	    (control->filter.rewritten && !packet->operators) ||
	    !has_wanted_ends(&control->filter, packet))
		return 0;
	record->rule = identity_of(counter);
	if (!is_chosen(control->filter.rules, record->rule) ||
	    control->packets >= control->max_packets)
		return 0;
	record->time = now();
	if (!is_within_rate(control, record->time)) {
		desk->misses.over_rate++;
		return 0;
	}

	record->operators = packet->operators;
	record->lengths[1] = record->kept[1] = 0;
	if (packet->operators && record->verdict != VERDICT_DROP)
		keep_frame(ctx, control, desk, true,
			   result == RESULT_HELD_IN_SOCKET ? sizeof(struct metadata) : 0);
	bytes = opaque((__u64)record->kept[0] + record->kept[1]);
	/* The daemon polls, which spares the packet an interrupt. */
	if (bytes > 2 * MAX_SNAP_BYTES ||
	    bpf_ringbuf_output(ring, record, sizeof(*record) + bytes, BPF_RB_NO_WAKEUP))
		desk->misses.lost++;
	else
		__sync_fetch_and_add(&control->packets, 1);
	return 0;
}
