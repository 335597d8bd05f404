/*
 * What a stage decides for a packet, and in the end what the hook does with it.
 *
 *   result            the hook                            users see
 *   RESULT_PASS       lets it go on                       pass
 *   drop(reason)      frees it                            drop, for the reason
 *   transmit(reason)  sends the frame back where it came  drop, for the reason
 *   RESULT_HELD_...   leaves it to user space             offload
 *
 * A result is one byte in a register. Only this header knows how that is encoded.
 */
#pragma once

#include "base/base.h"

/* Clang refuses a drop reason, or any other enum, in place of a result. */
#pragma clang diagnostic error "-Wenum-conversion"
#pragma clang diagnostic error "-Wenum-compare"

/* The common results come first, so that one comparison sets the rare ones apart. */
enum result {
	/* The first of those that `drop` makes. Each is its reason's number. */
	RESULT_FIRST_DROP,
	/* From a stage: nothing here stops the packet. */
	RESULT_PASS = DROP_COUNT,
	/* The packet was counted before user space returned it, or a hook above counts it. */
	RESULT_PASS_UNCOUNTED,
	/* The stage leaves the packet to another, as the fast path does to the general one. */
	RESULT_UNDECIDED,
	/* A rule wants the packet in user space. `steer` tries for a RESULT_HELD_ one. */
	RESULT_HOLD,
	/* `reassemble` wants the fragment in user space. */
	RESULT_JOIN,
	RESULT_HELD_IN_SOCKET,
	/* User space has a copy, which stands in for the packet. */
	RESULT_HELD_AS_COPY,
	/* The first of those that `transmit` makes. */
	RESULT_FIRST_TRANSMIT,
};

/* In place of the drop reason of a packet that has none. */
#define NO_DROP_REASON DROP_COUNT

/* Captures and audits keep a set of reasons in one word. */
#define MAX_DROP_REASONS 64
_Static_assert(DROP_COUNT <= MAX_DROP_REASONS, "too many drop reasons");

static __always_inline enum result drop(enum drop_reason reason)
{
	return RESULT_FIRST_DROP + reason;
}

/* The frame has been rewritten into an answer, so the packet that came counts as dropped. */
static __always_inline enum result transmit(enum drop_reason reason)
{
	return RESULT_FIRST_TRANSMIT + reason;
}

static __always_inline bool is_drop(enum result result)
{
	return result < RESULT_PASS;
}

static __always_inline bool is_transmit(enum result result)
{
	return result >= RESULT_FIRST_TRANSMIT;
}

static __always_inline bool is_pass_or_drop(enum result result)
{
	return result <= RESULT_PASS;
}

/* The reason that `drop` or `transmit` was given, or else NO_DROP_REASON. */
static __always_inline enum drop_reason reason_of(enum result result)
{
	if (is_transmit(result))
		return result - RESULT_FIRST_TRANSMIT;
	return is_drop(result) ? result - RESULT_FIRST_DROP : NO_DROP_REASON;
}

/* What users are told of a packet's final result. */
static __always_inline enum verdict verdict_of(enum result result)
{
	if (is_drop(result) || is_transmit(result))
		return VERDICT_DROP;
	return result == RESULT_PASS ? VERDICT_PASS : VERDICT_OFFLOAD;
}
