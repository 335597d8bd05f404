/* The tracker's tc entry points. They share the XDP program's maps. */

#define AT_TC
#define SENDING

#include "base/generation.h"
#include "conntrack/sent.h"
#include "marks.h"
#include "normalize/sent_mss.h"
#include "parse/parse.h"

static __always_inline void count_clamp(__u64 counts[OPERATOR_SLOTS])
{
	count_operators(counts, OPERATOR_BIT(CLAMP_SENT_MSS), 1);
}

/*
 * On the way out of an interface, where it outlives the daemon as the filter does. It stands in for
 * the engine for sent packets while no more is asked of that.
 */
SEC("tc")
int sanitizer_track(struct __sk_buff *skb)
{
	const struct page *first = page_in_slot(SELECTOR_SLOT);
	struct counters *all = this_cpus_counters();
	struct packet packet = {};
	__u32 stages;

	if (!first || !all || is_own_answer(skb) || parse_any(skb, &packet, 0) != RESULT_PASS)
		return TC_ACT_UNSPEC;
	stages = header_of(first)->stages & ~STAGE_SENT_RULES;
	if (packet.class == CLASS_NON_IP || leaves_untracked(&packet, stages))
		return TC_ACT_UNSPEC;
	if (unlikely(key_get(&packet, FIELD_TCP_FLAGS) & TCP_SYN)) {
		if (clamp_sent_mss(skb, &packet, &header_of(first)->scrub))
			count_clamp(all->operators);
		if (clamp_sent_mss(skb, &packet, &header_of(first)->audit.scrub))
			count_clamp(all->audited_operators);
	}
	if (stages & STAGE_TRACKING) {
		recognize_sent(skb, &packet, stages);
		conclude_sent(skb, &packet, stages, RESULT_PASS);
	}
	return TC_ACT_UNSPEC;
}

/* Goes on with a translated connection of an earlier table. Its numbers have moved on meanwhile. */
static __always_inline void take_over(struct connection *connection,
				      struct translation *translation,
				      const struct adoption *adoption)
{
	*translation = adoption->translation;
	*connection = adoption->connection;
	connection->flags &= ~CONNECTION_COUNTED;
	connection->is_firm = connection->parties[0].is_known = connection->parties[1].is_known =
		false;
}

/* Never attached. The daemon runs it on each connection that only it can learn of. */
SEC("tc")
int sanitizer_adopt(struct __sk_buff *skb)
{
	const struct adoption *adoption = first_buffer_at(skb, 0, sizeof(*adoption));
	struct tracker *tracker = this_cpus_tracker();
	const struct connection *known;
	struct translation *translation;
	struct flow_place place;

	if (!tracker || !adoption)
		return TC_ACT_SHOT;
	__builtin_memcpy(tracker->subject.key, adoption->key, sizeof(adoption->key));
	tracker->subject.ipv6 = adoption->ipv6;
	known = look_up(tracker, &tracker->subject);
	/* The earlier table may have seen more of a handshake since it was first handed over. */
	if (known && (!adoption->connection.flags ||
		      (known->flags & CONNECTION_TRANSLATED && known->phase != PHASE_OPENING)))
		return TC_ACT_UNSPEC;
	if (tracker->flow == NO_FLOW)
		tracker->flow = add_flow(&tracker->search);
	if (!is_still_there(&tracker->search, tracker->flow, &place))
		return TC_ACT_SHOT;

	if (adoption->connection.flags && (translation = translation_at(tracker->flow))) {
		take_over(&place.flow->connection, translation, adoption);
		refresh_flow(&place, &tracker->search, 0);
		return TC_ACT_UNSPEC;
	}
	/* It may never come by a filtered interface, so it is not safe from eviction until it does.
	 */
	begin(&place.flow->connection, tracker->search.tick, tracker->search.side,
	      CONNECTION_PICKED_UP);
	place.flow->connection.phase = PHASE_ANSWERED;
	place.flow->connection.expires =
		tracker->search.tick + at_most(adoption->lifetime, ESTABLISHED_TICKS);
	refresh_flow(&place, &tracker->search, 0);
	return TC_ACT_UNSPEC;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
