/* The tables of the policy in force. */
#pragma once

#include "base/context.h"

struct page {
	__u8 bytes[PAGE_VALUE_BYTES];
};

/* A page is a map of its own, because the kernel inlines look-ups only in maps of a fixed size. */
struct page_map {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct page));
};

/*
 * The selector, then two banks. The selector holds a generation's first page and is the commit
 * point: a packet reads it once. If there are more pages, the first names the bank that has them.
 */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, PAGE_SLOTS);
	__type(key, __u32);
	__array(values, struct page_map);
} pages SEC(".maps");

static __always_inline const struct page *page_in_slot(__u32 slot)
{
	void *map = bpf_map_lookup_elem(&pages, &slot);
	__u32 zero = 0;

	return likely(map) ? bpf_map_lookup_elem(map, &zero) : NULL;
}

static __always_inline const struct header *header_of(const struct page *first)
{
	return (const void *)first;
}

/* The enforced chain of this program's direction, and the audited one. */
static __always_inline const struct chain *chain_of(const struct page *first)
{
	return IS_SENDING ? &header_of(first)->sent : &header_of(first)->received;
}

static __always_inline const struct chain *audited_chain_of(const struct page *first)
{
	return IS_SENDING ? &header_of(first)->audit.sent : &header_of(first)->audit.received;
}

/* What lies at `offset` in a page, if that is aligned to `size`, a power of two. */
static __always_inline const void *page_at(const struct page *page, __u64 offset, const __u32 size)
{
	return &page->bytes[bounded(offset, PAGE_BYTES - size)];
}

/* A link's byte offset in the generation, with leftovers below the line that `page_at` masks. */
static __always_inline __u64 link_offset(__u64 link)
{
	return link / (BIT(LINK_LINE_SHIFT) / LINE_BYTES);
}

static __always_inline __u64 link_page(__u64 link)
{
	return link_offset(link) / PAGE_BYTES;
}

/* The page that a link leads to, in the generation that begins with `first`. */
static __always_inline const struct page *page_of(const struct page *first, __u64 link)
{
	if (likely(!link_page(link)))
		return first;
	return page_in_slot(header_of(first)->bank + link_page(link));
}

static __always_inline const void *line_at(const struct page *page, __u64 link)
{
	return page_at(page, link_offset(link), LINE_BYTES);
}
