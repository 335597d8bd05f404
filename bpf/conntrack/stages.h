/* What the tracker does on both sides of the policy, whichever way a packet goes. */
#pragma once

#include "conntrack/datagram.h"
#include "conntrack/seats.h"
#include "conntrack/tracker.h"

/* Made when first needed, with an entry for each place in the flow table. */
struct translation_table {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct translation));
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct translation_table);
} translations SEC(".maps");

static __always_inline struct translation *translation_at(__u32 flow)
{
	void *table = bpf_map_lookup_elem(&translations, &(__u32){0});

	return likely(table) ? bpf_map_lookup_elem(table, &flow) : NULL;
}

/* Beside the stages, for one packet. */
#define SYN_FOR_PROXY (1U << 31)

static __always_inline void start_message(struct message *message, __u32 stages)
{
	*message = (struct message){
		.sent = IS_SENDING,
		.loose = stages & STAGE_LOOSE,
		.is_for_proxy = stages & SYN_FOR_PROXY,
		.lingers = stages & (STAGE_SENT_RULES | STAGE_TRANSLATION),
	};
}

/* The state of a later fragment, by what has become of its first. */
static __always_inline int judge_later_fragment(const struct packet *packet)
{
	if (packet->inherited)
		return is_drop(packet->inherited) ? STATE_INVALID : STATE_ESTABLISHED;
	return packet->overlaps ? STATE_INVALID : STATE_NEW;
}

/* Puts a state into the key, unless a test run is told another. Returns the one that counts. */
static __always_inline __u64 set_state(struct packet *packet, __u64 state)
{
	struct test_run *control = test_run();

	if (control && control->assumed_state)
		state = control->assumed_state - 1;
	state = bounded(state, STATE_COUNT - 1);
	key_set(packet, FIELD_STATE, state);
	if (control)
		control->state = 1 + state;
	return state;
}

/* Notes what has become of a fragment. Returns whether the packet, of any kind, goes on. */
static __always_inline bool note_result(const struct packet *packet, enum result result,
					bool minds_fragments)
{
	bool is_noted = unlikely(key_get(packet, FIELD_FRAGMENT)) && minds_fragments;
	struct test_run *control = test_run();

	if (control && control->leaves_no_trace)
		return false;
	if (result != RESULT_PASS && result != RESULT_HOLD) {
		if (is_noted && result != RESULT_JOIN)
			note_dropped_fragment(packet);
		return false;
	}
	if (is_noted)
		note_passed_fragment(packet, result);
	return true;
}

/* Gives the connection that has just been noted what its packet has brought. */
__verified_alone int endow_connection(struct tracker *tracker)
{
	struct translation *translation;
	struct flow_place place;

	if (!tracker || !is_still_there(&tracker->search, tracker->flow, &place) ||
	    !is_tracked(place.flow, &tracker->search))
		return 0;
	if (tracker->message.claim)
		keep_claim(place.flow, tracker->message.claim);
	translation = tracker->message.is_translated ? translation_at(tracker->flow) : NULL;
	if (translation) {
		*translation = tracker->translation;
		place.flow->connection.flags |= CONNECTION_TRANSLATED;
	}
	return 0;
}

/* Moves a connection past the packet that was judged last. */
static __always_inline void note_packet(struct tracker *tracker)
{
	remember(tracker);
	if (unlikely(tracker->message.claim | tracker->message.is_translated))
		endow_connection(tracker);
}
