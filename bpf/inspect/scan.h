/* Searches a payload for the signatures' patterns. The abi crate describes the tables. */
#pragma once

#include "inspect/scratch.h"

/* A search is unrolled for a block, which the CPU can keep decoded, and returns after a stretch. */
#define BLOCK_BYTES 48
#define STRETCH_BYTES (21 * BLOCK_BYTES)
#define STRETCH_MASK 1023
_Static_assert(BLOCK_BYTES % GRAM_STRIDE == 0 && BLOCK_BYTES % sizeof(__u64) == 0, "odd block");
/* A pattern that ends in the payload begins no earlier than this, a whole number of strides back.
 */
#define EARLIEST_PLACE (TAIL_BYTES - PATTERN_BYTES + 1)
_Static_assert((TAIL_BYTES - EARLIEST_PLACE) % GRAM_STRIDE == 0, "out of step with the payload");
/* Text is full of near misses. They may cost about as much as user space would, and no more. */
#define BYTES_PER_CANDIDATE 2
#define SPARE_CANDIDATES 10
#define LEAP_BYTES 24
_Static_assert(LEAP_BYTES % GRAM_STRIDE == 0 && LEAP_BYTES >= PATTERN_BYTES + 2 * GRAM_STRIDE,
	       "a leap could miss a pattern");

struct search_tables {
	__u8 bytes[PREFILTER_BYTES];
};

struct search_map {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct search_tables));
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct search_map);
} prefilter SEC(".maps");

static __always_inline const struct search_tables *prefilter_in_force(void)
{
	__u32 zero = 0;
	void *map = bpf_map_lookup_elem(&prefilter, &zero);

	return likely(map) ? bpf_map_lookup_elem(map, &zero) : NULL;
}

static __always_inline const void *section_at(const struct search_tables *tables,
					      const struct scan *scan, const __u32 offset)
{
	return &tables->bytes[bounded(scan->section, SECTION_BYTES) + offset];
}

/* Notes the head groups that the header's fields and the bytes from `start` on all allow. */
__verified_alone int search_heads(struct scratch *scratch, const struct search_tables *tables,
				  __u32 start)
{
	const __u64(*rows)[256];
	struct scan *scan;
	const __u8 *text;
	__u64 groups;

	if (!scratch || !tables)
		return 0;
	scan = &scratch->scan;
	rows = section_at(tables, scan, HEADS_OFFSET);
	text = text_at(scratch, start);
	scan->fields[ROW_LENGTH - HEAD_BYTES] = at_most(scan->end - start, 255);
	scan->fields[ROW_LENGTH_EIGHTHS - HEAD_BYTES] = at_most((scan->end - start) / 8, 255);
	groups = scan->scope.heads;
#pragma unroll
	for (int row = HEAD_BYTES; row < HEAD_ROWS; row++)
		groups &= rows[row][scan->fields[row - HEAD_BYTES]];
#pragma unroll
	for (int row = 0; row < HEAD_BYTES; row++) {
		if (row % 4 == 0 && !groups)
			return 0;
		groups &= rows[row][text[row]];
	}
	if (groups)
		scan->interest = INTEREST_HEADER;
	return 0;
}

/* `base + index`. Here and below, assembly keeps clang from copying a register at every step. */
static __always_inline const __u8 *add_base(__u64 index, const __u8 *base)
{
	asm("%0 += %1" : "+r"(index) : "r"(base));
	return (const __u8 *)index;
}

static __always_inline __u32 gram_at(const __u8 *text)
{
	return *(const __u32 *)text | GRAM_FOLD;
}

/* What a search keeps in registers. */
struct sieve {
	const __u8 *filter;
	__u64 multiplier;
	__u64 mask;
};

/* Whether the gram at `text` may be a pattern's. */
static __always_inline bool is_likely(const __u8 *text, const struct sieve sieve)
{
	__u64 hash = gram_at(text);

	asm("%0 *= %1" : "+r"(hash) : "r"(sieve.multiplier));
	return !(hash & *(const __u64 *)add_base(hash >> GRAM_SHIFT & sieve.mask, sieve.filter));
}

/*
 * How far from the scan's place the next likely gram is; STRETCH_BYTES if none is so near.
 * The loop only finds the block, which spares each step the loading of its own offset.
 */
__verified_alone __u32 next_gram(const struct scratch *scratch, const struct search_tables *tables)
{
	const struct prefilter *header = (const void *)tables;
	struct sieve sieve;
	const __u8 *text;
	__u64 left, block;

	if (!scratch || !tables)
		return STRETCH_BYTES;
	sieve = (struct sieve){
		.filter = section_at(tables, &scratch->scan, GRAMS_OFFSET),
		.multiplier = opaque(GRAM_MULTIPLIER),
		.mask = bounded(header->gram_masks[bounded(scratch->scan.section != 0, 1)],
				-1ULL >> GRAM_SHIFT),
	};
	text = text_at(scratch, scratch->scan.place);
	left = scratch->scan.end - scratch->scan.place;
	for (block = 0; block < STRETCH_BYTES; block = opaque(block + BLOCK_BYTES)) {
		if (block >= opaque(left))
			break;
#pragma unroll
		for (int offset = 0; offset < BLOCK_BYTES; offset += GRAM_STRIDE)
			if (unlikely(is_likely(text + block + offset, sieve)))
				goto found;
	}
	return STRETCH_BYTES;
found:
	text += bounded(block, STRETCH_MASK);
#pragma unroll
	for (int offset = 0; offset < BLOCK_BYTES - GRAM_STRIDE; offset += GRAM_STRIDE)
		if (is_likely(text + offset, sieve))
			return block + offset;
	return block + BLOCK_BYTES - GRAM_STRIDE;
}

static __always_inline __u64 groups_at(const __u8 *text, const __u8 *table)
{
	return *add_base(*(const __u16 *)text, table);
}

/* The same search, for the next pair of a group in the scope. */
__verified_alone __u32 next_pair(const struct scratch *scratch, const struct search_tables *tables)
{
	const __u8 *text, *table;
	__u64 wanted, left, block;

	if (!scratch || !tables)
		return STRETCH_BYTES;
	table = section_at(tables, &scratch->scan, PAIRS_OFFSET);
	wanted = scratch->scan.scope.pairs;
	text = text_at(scratch, scratch->scan.place);
	left = scratch->scan.end - scratch->scan.place;
	for (block = 0; block < STRETCH_BYTES; block = opaque(block + BLOCK_BYTES)) {
		__u64 groups = 0;

		if (block >= opaque(left))
			break;
#pragma unroll
		for (int offset = 0; offset < BLOCK_BYTES; offset++)
			groups = opaque(groups | groups_at(text + block + offset, table));
		if (unlikely(groups & wanted))
			goto found;
	}
	return STRETCH_BYTES;
found:
	text += bounded(block, STRETCH_MASK);
#pragma unroll
	for (int offset = 0; offset < BLOCK_BYTES - 1; offset++)
		if (groups_at(text + offset, table) & wanted)
			return block + offset;
	return block + BLOCK_BYTES - 1;
}

/* The top bit of a byte is set where the pair begins. Above the first, others may be set too. */
static __always_inline __u64 pair_places(const __u8 *text, const __u64 pair[2], __u64 ones)
{
	__u64 differences =
		(*(const __u64 *)text ^ pair[0]) | (*(const __u64 *)(text + 1) ^ pair[1]);

	return (differences - ones) & ~differences;
}

/* How far the block with the scan's lone pair is. The table of pairs is too large for the cache. */
__verified_alone __u32 next_lone_pair(const struct scratch *scratch)
{
	const __u64 ones = opaque(0x0101010101010101);
	const __u8 *text;
	__u64 pair[2], left;

	if (!scratch)
		return STRETCH_BYTES;
	pair[0] = scratch->scan.pair[0] * ones;
	pair[1] = scratch->scan.pair[1] * ones;
	text = text_at(scratch, scratch->scan.place);
	left = scratch->scan.end - scratch->scan.place;
	for (__u64 block = 0; block < STRETCH_BYTES; block = opaque(block + BLOCK_BYTES)) {
		__u64 places = 0;

		if (block >= opaque(left))
			break;
#pragma unroll
		for (int offset = 0; offset < BLOCK_BYTES; offset += sizeof(places))
			places = opaque(places | pair_places(text + block + offset, pair, ones));
		if (unlikely(places >> 7 & ones))
			return block;
	}
	return STRETCH_BYTES;
}

static __always_inline bool is_within(__u32 value, const __u16 range[2])
{
	return value >= range[0] && value <= range[1];
}

/* Notes a pattern if it stands at `start`, ends in this payload, and applies to the packet. */
__verified_alone int try_pattern(struct scratch *scratch, const struct pattern *pattern,
				 __u32 start)
{
	struct scan *scan;
	const __u64 *text;
	__u32 end;

	if (!scratch || !pattern)
		return 0;
	scan = &scratch->scan;
	text = (const __u64 *)text_at(scratch, start);
	end = start + pattern->length;
	if ((text[0] & pattern->masks[0]) != pattern->bytes[0] ||
	    (text[1] & pattern->masks[1]) != pattern->bytes[1])
		return 0;
	if (start < scan->first || start > TAIL_BYTES + pattern->max_before || end <= TAIL_BYTES ||
	    end > scan->end || scan->end - end > pattern->max_after)
		return 0;
	if (scan->scope.classes >> (pattern->class & 63) & 1 &&
	    is_within(scan->src_port, pattern->src_ports) &&
	    is_within(scan->dst_port, pattern->dst_ports) &&
	    is_within(scan->end - TAIL_BYTES, pattern->payload_lengths))
		scan->interest = INTEREST_PATTERN;
	return 0;
}

/* Tries the patterns that have `key`, a gram or a pair, at the scan's place. */
__verified_alone int try_candidates(struct scratch *scratch, const struct search_tables *tables,
				    __u32 key)
{
	const struct candidate *candidates;
	const struct pattern *patterns;
	const __u32 *slots;
	struct scan *scan;
	__u64 first;

	if (!scratch || !tables)
		return 0;
	scan = &scratch->scan;
	slots = section_at(tables, scan, SLOTS_OFFSET);
	candidates = (const void *)&tables->bytes[CANDIDATES_OFFSET];
	patterns = (const void *)&tables->bytes[PATTERNS_OFFSET];
	first = slots[key * (__u64)GRAM_MULTIPLIER >> SLOT_SHIFT];
	scan->budget--;
	if (!first)
		return 0;
	for_each_turn (turn, MAX_SLOT_CANDIDATES) {
		const struct candidate *candidate =
			&candidates[bounded(first + turn, MAX_CANDIDATES - 1)];

		if (candidate->key == key) {
			scan->budget--;
			try_pattern(scratch,
				    &patterns[bounded(candidate->pattern, MAX_PATTERNS - 1)],
				    scan->place + 1 - candidate->lead);
		}
		if (candidate->ends_slot)
			return 0;
	}
	/* The slot has more candidates than can be tried. */
	scan->budget = -1;
	return 0;
}

static __always_inline bool is_run(const __u8 *text, __u64 word)
{
	const __u64 *words = (const __u64 *)text;

	return words[0] == word && words[1] == word && words[2] == word;
}

/*
 * Within a run of one byte, each place fails as the scan's has. So this leaps towards the run's
 * end, short of the places from which a pattern could reach it.
 */
__verified_alone int leap_over_run(struct scratch *scratch)
{
	struct scan *scan;
	const __u8 *text;
	__u64 word;

	if (!scratch || scratch->scan.place < TAIL_BYTES + LEAP_BYTES)
		return 0;
	scan = &scratch->scan;
	text = text_at(scratch, scan->place - LEAP_BYTES);
	word = text[LEAP_BYTES] * 0x0101010101010101ULL;
	if (likely(!is_run(text, word)) || !is_run(text + LEAP_BYTES, word))
		return 0;
	for_each_turn (turn, STRETCH_BYTES / LEAP_BYTES) {
		if (scan->place + 2 * LEAP_BYTES > scan->end ||
		    !is_run(text_at(scratch, scan->place + LEAP_BYTES), word))
			break;
		scan->place += LEAP_BYTES;
	}
	return 0;
}

static __always_inline bool has_found(const struct scan *scan)
{
	return scan->interest != INTEREST_NONE;
}

static __always_inline bool has_only_lone_pairs(const struct scan *scan)
{
	return scan->scope.pairs < BIT(LONE_PAIRS);
}

struct scanning {
	struct scratch *scratch;
	const struct search_tables *tables;
};

/* Goes on to the next likely gram or pair, or for a stretch. Returns whether the search is over. */
static __always_inline bool search_on(const struct scanning *scanning, const bool for_pairs)
{
	struct scratch *scratch = scanning->scratch;
	struct scan *scan = &scratch->scan;
	const __u8 *text;
	__u32 distance;

	if (for_pairs && has_only_lone_pairs(scan)) {
		distance = next_lone_pair(scratch);
		scan->place += distance;
		if (scan->place >= scan->end || distance == STRETCH_BYTES)
			return scan->place >= scan->end;
	}
	distance = (for_pairs ? next_pair : next_gram)(scratch, scanning->tables);
	scan->place += distance;
	if (scan->place >= scan->end)
		return true;
	if (distance == STRETCH_BYTES)
		return false;
	text = text_at(scratch, scan->place);
	try_candidates(scratch, scanning->tables, for_pairs ? *(const __u16 *)text : gram_at(text));
	leap_over_run(scratch);
	scan->place += for_pairs ? 1 : GRAM_STRIDE;
	if (unlikely(scan->budget < 0))
		scan->interest = INTEREST_DOUBT;
	return has_found(scan) || scan->place >= scan->end;
}

static long search_grams(__u32 turn, struct scanning *scanning)
{
	return bounded(search_on(scanning, false), 1);
}

static long search_pairs(__u32 turn, struct scanning *scanning)
{
	return bounded(search_on(scanning, true), 1);
}

/*
 * Searches the payload in the scratch, with the tail before it, as its scan says. Patterns that
 * count from a message's start have only the grams that a search in step with that start meets, so
 * one that has `begun` so many bytes ago may need a search of its own.
 */
__verified_alone int search_payload(struct scratch *scratch, const struct search_tables *tables,
				    __u32 begun)
{
	const struct prefilter *header = (const void *)tables;
	struct scanning scanning = {scratch, tables};
	const __u32 *lone_pairs;
	__u32 start, searches;
	struct scan *scan;

	if (!scratch || !tables)
		return 0;
	scan = &scratch->scan;
	start = scan->first < TAIL_BYTES ? EARLIEST_PLACE : TAIL_BYTES;
	scan->budget = SPARE_CANDIDATES + (scan->end - TAIL_BYTES) / BYTES_PER_CANDIDATE;
	if (scan->scope.classes && !has_found(scan)) {
		scan->place = start;
		bpf_loop(scan->end, search_grams, &scanning, 0);
	}
	if (unlikely(begun < TAIL_BYTES && begun % GRAM_STRIDE) && !has_found(scan)) {
		scan->place = EARLIEST_PLACE - begun % GRAM_STRIDE;
		bpf_loop(scan->end, search_grams, &scanning, 0);
	}
	if (!scan->scope.pairs)
		return 0;
	/* One search of the table, or else one for each lone pair. */
	searches = has_only_lone_pairs(scan) ? scan->scope.pairs : 1;
	lone_pairs = header->lone_pairs[bounded(scan->section != 0, 1)];
#pragma unroll
	for (int group = 0; group < LONE_PAIRS; group++) {
		if (searches & BIT(group) && !has_found(scan)) {
			*(__u16 *)scan->pair = lone_pairs[group];
			scan->place = start;
			bpf_loop(scan->end, search_pairs, &scanning, 0);
		}
	}
	return 0;
}
