/* Searches a payload for the signatures' patterns. The abi crate describes the tables. */
#pragma once

#include "generation.h"
#include "scratch.h"

/* A search is unrolled for a block, which the CPU can keep decoded, and returns after a stretch. */
#define BLOCK_BYTES 32
#define STRETCH_BYTES 1024
/* Near misses may cost about twice as much as the search itself. Past that the packet goes up. */
#define BYTES_PER_CANDIDATE 32
#define SPARE_CANDIDATES 24

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct page_map);
} prefilter SEC(".maps");

static __always_inline const struct page *prefilter_in_force(void)
{
	__u32 zero = 0;
	void *map = bpf_map_lookup_elem(&prefilter, &zero);

	return likely(map) ? bpf_map_lookup_elem(map, &zero) : NULL;
}

static __always_inline const void *section_at(const struct page *tables, const struct scan *scan,
					      const __u32 offset)
{
	return &tables->bytes[bounded(scan->section, SECTION_BYTES) + offset];
}

/* Notes the head groups that the header's fields and the bytes from `start` on all allow. */
__verified_alone int search_heads(struct scratch *scratch, const struct page *tables, __u32 start)
{
	const struct prefilter *header = (const void *)tables;
	const __u64(*rows)[256];
	struct scan *scan;
	const __u8 *text;
	__u64 groups, lasting;

	if (!scratch || !tables)
		return 0;
	scan = &scratch->scan;
	rows = section_at(tables, scan, HEADS_OFFSET);
	text = text_at(scratch, start);
	scan->fields[ROW_LENGTH - HEAD_BYTES] = at_most(scan->end - start, 255);
	scan->fields[ROW_LENGTH_EIGHTHS - HEAD_BYTES] = at_most((scan->end - start) / 8, 255);
	groups = scan->scope.heads;
	lasting = header->lasting_heads[bounded(scan->section != 0, 1)];
	scan->reads_stream = (scan->scope.classes | (groups & lasting)) != 0;
#pragma unroll
	for (int row = HEAD_BYTES; row < HEAD_ROWS; row++)
		groups &= rows[row][scan->fields[row - HEAD_BYTES]];
#pragma unroll
	for (int row = 0; row < HEAD_BYTES; row++) {
		if (row % 4 == 0 && !groups)
			return 0;
		groups &= rows[row][text[row]];
	}
	if (groups) {
		scan->interest = INTEREST_HEADER;
		scan->lasts |= (groups & lasting) != 0;
	}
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
	const __u8 *table;
	__u64 multiplier;
	__u64 mask;
};

/* Whether the gram or the pair at `text` may be a pattern's. */
static __always_inline bool is_likely(const __u8 *text, const struct sieve sieve,
				      const bool is_pair)
{
	__u64 hash;

	if (is_pair)
		return *add_base(*(const __u16 *)text, sieve.table);
	hash = gram_at(text);
	asm("%0 *= %1" : "+r"(hash) : "r"(sieve.multiplier));
	return !(hash & *(const __u64 *)add_base(hash >> GRAM_SHIFT & sieve.mask, sieve.table));
}

/*
 * How far from the scan's place the next likely gram or pair is; STRETCH_BYTES if none is so near.
 * The loop only finds the block, which spares each step the loading of its own offset.
 */
static __always_inline __u32 next_likely(const struct scratch *scratch, const struct page *tables,
					 const bool is_pair)
{
	const struct prefilter *header = (const void *)tables;
	const struct sieve sieve = {
		.table = section_at(tables, &scratch->scan, is_pair ? PAIRS_OFFSET : GRAMS_OFFSET),
		.multiplier = opaque(GRAM_MULTIPLIER),
		.mask = header->gram_masks[bounded(scratch->scan.section != 0, 1)],
	};
	const __u8 *text = text_at(scratch, scratch->scan.place);
	__u64 left = scratch->scan.end - scratch->scan.place;
	__u64 block;
	const int stride = is_pair ? 1 : 2;

	for (block = 0; block < STRETCH_BYTES; block = opaque(block + BLOCK_BYTES)) {
		if (block >= opaque(left))
			break;
#pragma unroll
		for (int offset = 0; offset < BLOCK_BYTES; offset += stride)
			if (unlikely(is_likely(text + block + offset, sieve, is_pair)))
				goto found;
	}
	return STRETCH_BYTES;
found:
	text += bounded(block, STRETCH_BYTES - 1);
#pragma unroll
	for (int offset = 0; offset < BLOCK_BYTES - stride; offset += stride)
		if (is_likely(text + offset, sieve, is_pair))
			return block + offset;
	return block + BLOCK_BYTES - stride;
}

__verified_alone __u32 next_gram(const struct scratch *scratch, const struct page *tables)
{
	return scratch && tables ? next_likely(scratch, tables, false) : STRETCH_BYTES;
}

__verified_alone __u32 next_pair(const struct scratch *scratch, const struct page *tables)
{
	return scratch && tables ? next_likely(scratch, tables, true) : STRETCH_BYTES;
}

/* The top bit of a byte is set where the pair begins. Above the first, others may be set too. */
static __always_inline __u64 pair_places(const __u8 *text, const __u64 pair[2], __u64 ones)
{
	__u64 differences =
		(*(const __u64 *)text ^ pair[0]) | (*(const __u64 *)(text + 1) ^ pair[1]);

	return (differences - ones) & ~differences;
}

/* How far the block with the next main pair is. The table of pairs is too large for the cache. */
__verified_alone __u32 next_main_pair(const struct scratch *scratch, const struct page *tables)
{
	const struct prefilter *header = (const void *)tables;
	const __u64 ones = opaque(0x0101010101010101);
	const __u8 *text, *bytes;
	__u64 pair[2], left;

	if (!scratch || !tables)
		return STRETCH_BYTES;
	bytes = (const __u8 *)&header->main_pairs[bounded(scratch->scan.section != 0, 1)];
	pair[0] = bytes[0] * ones;
	pair[1] = bytes[1] * ones;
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
	    is_within(scan->end - TAIL_BYTES, pattern->payload_lengths)) {
		scan->interest = INTEREST_PATTERN;
		scan->lasts |= pattern->lasts != 0;
	}
	return 0;
}

/* Tries the patterns that have `key`, a gram or a pair, at the scan's place. */
__verified_alone int try_candidates(struct scratch *scratch, const struct page *tables, __u32 key)
{
	const struct candidate *candidates;
	const struct pattern *patterns;
	const __u16 *slots;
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

struct scanning {
	struct scratch *scratch;
	const struct page *tables;
};

/* Goes on to the next likely gram or pair, or for a stretch. Returns whether the search is over. */
static __always_inline bool search_on(const struct scanning *scanning, const bool for_pairs)
{
	struct scratch *scratch = scanning->scratch;
	struct scan *scan = &scratch->scan;
	const __u8 *text;
	__u32 distance;

	if (for_pairs && !(scan->scope.classes & SCOPE_PAIRS)) {
		distance = next_main_pair(scratch, scanning->tables);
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
	scan->place += for_pairs ? 1 : 2;
	if (unlikely(scan->budget < 0)) {
		scan->interest = INTEREST_DOUBT;
		scan->lasts = true;
	}
	return scan->lasts || scan->place >= scan->end;
}

static long search_grams(__u32 turn, struct scanning *scanning)
{
	return bounded(search_on(scanning, false), 1);
}

static long search_pairs(__u32 turn, struct scanning *scanning)
{
	return bounded(search_on(scanning, true), 1);
}

/* Searches the payload in the scratch, with the tail before it, as its scan says. */
__verified_alone int search_payload(struct scratch *scratch, const struct page *tables)
{
	struct scanning scanning = {scratch, tables};
	struct scan *scan;
	__u32 start;

	if (!scratch || !tables)
		return 0;
	scan = &scratch->scan;
	start = scan->first < TAIL_BYTES ? TAIL_BYTES - PATTERN_BYTES : TAIL_BYTES;
	scan->budget = SPARE_CANDIDATES + (scan->end - TAIL_BYTES) / BYTES_PER_CANDIDATE;
	if (scan->scope.classes && !scan->lasts) {
		scan->place = start;
		bpf_loop(scan->end, search_grams, &scanning, 0);
	}
	if (scan->scope.classes & (SCOPE_PAIRS | SCOPE_MAIN_PAIR) && !scan->lasts) {
		scan->place = start;
		bpf_loop(scan->end, search_pairs, &scanning, 0);
	}
	return 0;
}
