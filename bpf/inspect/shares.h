/*
 * Keeps heavy flows from filling a ring or a socket. Once that is half full, a flow pays for each
 * packet, the more the less room is left, and the reader's progress pays its debt off. A flow that
 * owes more than the room that is left is refused. So N heavy flows leave about 1/N to the others.
 *
 * It needs no place in the flow table and no help from user space, so it holds for tunnels,
 * fragments and ICMP too.
 */
#pragma once

#include "inspect/scratch.h"

#define SHARES 4096

struct share {
	/* Of the flow and its lane. Another flow that hashes here starts without debt. */
	__u32 tag;
	/* The reader's position at which the flow owes nothing. */
	__u32 paid_at;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SHARES);
	__type(key, __u32);
	__type(value, struct share);
} shares SEC(".maps");

static __always_inline bool is_filling(__u64 used, __u64 capacity)
{
	return 2 * used > capacity;
}

/* Whether the packet in hand may take `size` of a lane that is filling, in bytes or in buffers. */
__verified_alone bool take_share(__u32 lane, __u32 position, __u32 used, __u32 capacity, __u32 size)
{
	const struct scratch *scratch = this_cpus_scratch();
	__u32 tag, index, debt, room = capacity - used;
	struct share *share;

	if (!scratch || used + size > capacity)
		return false;
	/* Where the IDS does not look, all of the room is the consumer's. */
	if ((scratch->metadata.flags & (METADATA_OFFLOADED | METADATA_INSPECT)) ==
	    METADATA_OFFLOADED)
		return true;
	/* Frames whose addresses the kernel cannot read count as one flow. */
	tag = (scratch->metadata.owner ? scratch->search.tag / 2 : 0) + lane;
	index = tag % SHARES;
	share = bpf_map_lookup_elem(&shares, &index);
	if (!share)
		return true;
	debt = share->paid_at - position;
	if (share->tag != tag || debt > 2 * capacity)
		debt = 0;
	if (debt > room)
		return false;
	share->tag = tag;
	share->paid_at = position + debt + (__u64)size * capacity / room;
	return true;
}
