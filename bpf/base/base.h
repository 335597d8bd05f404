/* What every other header builds on. */
#pragma once

#include "base/vmlinux.h"

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "abi.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define BIT(position) (1U << (position))

volatile struct switches switches;

/* Set before the program is loaded, so the verifier removes what they rule out. */
const volatile struct variant variant SEC(".rodata.variant") = {};

/*
 * The parser and the classifier are each compiled twice from one source. On the fast path this
 * constant removes every rare case and with it every call, so that the packet stays in registers.
 */
enum code_path {
	FAST_PATH,
	GENERAL_PATH
};

/*
 * A global function. The verifier checks it once, whoever calls it, and knows nothing of its
 * arguments: pointers must be tested and indexes bounded again.
 */
#define __verified_alone __noinline

/* A function with a stack frame of its own, which unlike a global one may return a pointer. */
#define __called __noinline __attribute__((unused))

/* The same value, of which the compiler then assumes nothing. */
static __always_inline __u64 opaque(__u64 value)
{
	barrier_var(value);
	return value;
}

/* `value & mask`, in a form that the compiler cannot prove redundant and hide from the verifier. */
static __always_inline __u64 bounded(__u64 value, __u64 mask)
{
	return opaque(value) & mask;
}

static __always_inline __u32 at_most(__u64 value, __u32 limit)
{
	return value < limit ? value : limit;
}

/* Whether `one` comes before `other`, among numbers that wrap around. */
static __always_inline bool precedes(__u32 one, __u32 other)
{
	return (__s32)(one - other) < 0;
}

/*
 * A loop of at most `limit` turns. Its counter stays 64 bits wide and in plain sight: Linux 6.1
 * forgets a narrower one that the compiler spills to the stack, and then sees no end to the loop.
 */
#define for_each_turn(turn, limit) for (__u64 turn = 0; turn < (limit); turn = opaque(turn + 1))
