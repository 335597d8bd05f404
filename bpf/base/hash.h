/* Hashing, for the flow table and the limits. */
#pragma once

#include "base/base.h"

static __always_inline __u64 mix(__u64 hash, __u64 word, __u64 seed)
{
	hash = (hash ^ word) * seed;
	return hash ^ hash >> 32;
}

/* Maps a hash to a number below `count`. */
static __always_inline __u32 scale(__u32 hash, __u32 count)
{
	return (__u64)hash * count >> 32;
}
