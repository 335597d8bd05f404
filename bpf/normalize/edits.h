/* What all operators share. */
#pragma once

#include "base/checksum.h"

#define OPERATOR_BIT(name) (1ULL << OPERATOR_##name)
/* The operators from one to another, in their running order. */
#define OPERATOR_RUN(first, last) (2 * OPERATOR_BIT(last) - OPERATOR_BIT(first))

/* What the operators of one `normalize` list have done to a header. */
struct edits {
	/* A bit for each operator that has acted. */
	__u64 acted;
	/* What they have added to its sum. */
	__u32 changes;
};

static __always_inline bool wants(const struct normalization *normalization, enum operator_id which)
{
	return normalization->operators & 1ULL << which;
}

/* Audited operators do all their work but for writing to the frame. */
static __always_inline bool writes(const struct normalization *normalization)
{
	return !normalization->audit;
}

/*
 * No edits yet. The verifier does not know that this is zero, nor any bit of it after an exclusive
 * or; else Linux 6.1 would verify the rest of the program for each combination of operators.
 */
static __always_inline struct edits no_edits(const struct normalization *normalization)
{
	return (struct edits){normalization->zero, normalization->zero};
}

/* Sets a word of a fixed header for an operator. None does so twice. */
static __always_inline void edit(struct edits *edits, enum operator_id which, __be16 *field,
				 __u16 new)
{
	__u16 old = bpf_ntohs(*field);

	if (old == new)
		return;
	*field = bpf_htons(new);
	edits->changes += change(old, new);
	edits->acted ^= 1ULL << which;
}

static __always_inline enum result drop_for(struct packet *packet, enum operator_id which,
					    enum drop_reason reason)
{
	packet->operators |= 1ULL << which;
	return drop(reason);
}
