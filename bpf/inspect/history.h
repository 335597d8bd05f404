/* Keeps the payload that passes unseen, for a signature whose trigger comes later. */
#pragma once

#include "base/frame.h"
#include "inspect/scratch.h"

struct arena {
	__u8 bytes[ARENA_MAP_BYTES];
};

struct arena_map {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct arena));
};

/* Each is made when first needed. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 2 * MAX_ARENAS);
	__type(key, __u32);
	__array(values, struct arena_map);
} histories SEC(".maps");

/* Copies `length` bytes of the frame, which are no more than a ring holds. */
static __always_inline bool copy_to_arena(context *ctx, __u32 from, struct arena *arena, __u32 to,
					  __u32 length)
{
	return !frame_load_bytes(ctx, from, &arena->bytes[bounded(to, ARENA_BYTES - 1)],
				 bounded(length - 1, LONG_HISTORY_BYTES - 1) + 1);
}

/* Adds the payload to its sender's history. Returns whether that has one which is long enough. */
__verified_alone bool add_to_history(context *ctx, const struct scratch *scratch)
{
	__u32 size = LONG_HISTORY_BYTES, index = MAX_ARENAS, zero = 0;
	__u32 start, place, first;
	const struct payload *payload;
	struct arena *arena;
	void *map;

	if (!scratch)
		return false;
	payload = &scratch->payload;
	if (!(scratch->scan.scope.flags & SCOPE_LONG_HISTORY)) {
		if (!(scratch->scan.scope.flags & SCOPE_SHORT_HISTORY) ||
		    (__u64)scratch->metadata.sender.message_bytes + payload->length >
			    SHORT_MESSAGE_BYTES)
			return false;
		size = SHORT_HISTORY_BYTES;
		index = 0;
	}
	start = scratch->scan.scope.history * size;
	index += start / ARENA_BYTES;
	map = bpf_map_lookup_elem(&histories, &index);
	arena = map ? bpf_map_lookup_elem(map, &zero) : NULL;
	place = payload->sequence & (size - 1);
	first = at_most(payload->length, size - place);
	return arena && copy_to_arena(ctx, payload->offset, arena, start + place, first) &&
	       (first == payload->length ||
		copy_to_arena(ctx, payload->offset + first, arena, start, payload->length - first));
}
