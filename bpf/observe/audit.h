/*
 * Counts what audited rules and settings would do. They have a graph of their own and work on a
 * copy of the packet's description, so nothing here can change a verdict or a frame.
 */
#pragma once

#include "base/counters.h"
#include "classify/classify.h"
#include "conntrack/seats.h"
#include "flood/guard.h"
#include "normalize/ip.h"
#include "normalize/sent_mss.h"
#include "normalize/tcp.h"

struct trial {
	/* The packet as an audited `scrub` would leave it. */
	struct packet scrubbed;
	/* The packet as an audited rule would leave it. */
	struct packet normalized;
	struct draft draft;
	struct walk walk;
	/* Rules of a lower rank than this have had their turn. */
	__u32 floor;
	/* The rank of the enforced rule that takes the packet. */
	__u32 decider;
	/* The actions of the rules in the findings. */
	__u32 actions[MAX_AUDITED_MATCHES];
	__u32 counters[MAX_AUDITED_MATCHES];
	/* Why each one's limit would drop the packet, or 0. */
	__u8 excesses[MAX_AUDITED_MATCHES];
	/* No rule has ended the search, so it is for the default action. */
	bool is_undecided;
	struct findings findings;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct trial);
} trials SEC(".maps");

static __always_inline struct trial *this_cpus_trial(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&trials, &zero);
}

/* A rule's action, behind any guard. */
static __always_inline const struct normalization *action_at(const struct page *first, __u32 link)
{
	const struct guard *guard = link & ACTION_GUARDED ? guard_at(first, link) : NULL;
	const struct page *page;

	if (guard)
		link = guard->then;
	page = page_of(first, link);
	return page ? line_at(page, link) : NULL;
}

static __always_inline void restart_walk(const struct page *first, struct trial *trial)
{
	const struct chain *chain = audited_chain_of(first);

	trial->walk = start_walk(chain, &trial->scrubbed);
	trial->walk.rank = trial->decider;
	if (trial->scrubbed.class == CLASS_NON_IP)
		trial->walk.link = chain->roots[ROOT_NON_IP];
}

/* Under audit every first fragment passes, so its later ones would follow it, but for empty ones.
 */
static __always_inline bool spares(const struct packet *packet, bool is_unsure)
{
	return packet->later_fragment & (packet->ip_end > packet->transport_offset) & is_unsure;
}

/* Counts the rule that a walk has ended with, if any. Returns whether to look for another. */
__verified_alone int end_walk(const struct page *first, struct trial *trial)
{
	const struct normalization *action;
	__u64 index;

	if (!first || !trial)
		return false;
	if (trial->walk.rank == trial->decider) {
		trial->is_undecided = trial->decider == NO_RANK;
		return false;
	}
	action = action_at(first, trial->walk.action);
	if (!action || spares(&trial->scrubbed, action->audit & AUDIT_UNSURE))
		return false;
	index = bounded(trial->findings.rules++, MAX_AUDITED_MATCHES - 1);
	trial->findings.ranks[index] = trial->walk.rank;
	trial->actions[index] = trial->walk.action;
	trial->counters[index] = trial->walk.counter;
	trial->floor = trial->walk.rank + 1;
	count_rule(trial->walk.counter, &trial->scrubbed);
	restart_walk(first, trial);
	return !(action->audit & AUDIT_DECIDES) && index < MAX_AUDITED_MATCHES - 1;
}

/* Returns whether there are steps left to take. */
static __always_inline bool take_audit_step(context *ctx, const struct page *first,
					    struct trial *trial)
{
	const struct page *page;
	const struct step *step;

	if (trial->walk.link == LINK_END)
		return end_walk(first, trial);
	page = page_of(first, trial->walk.link);
	if (!page)
		return false;
	step = line_at(page, trial->walk.link);
	if (trial->walk.link & LINK_TO_HASH || step->rank >= trial->floor)
		return take_step(ctx, GENERAL_PATH, first, &trial->scrubbed, &trial->walk);
	trial->walk.link = step->next;
	return true;
}

struct audit_walk {
	context *ctx;
	const struct page *first;
	struct trial *trial;
};

static long take_audit_steps(__u32 index, struct audit_walk *walk)
{
	return bounded(!take_audit_step(walk->ctx, walk->first, walk->trial), 1);
}

/* Finds and counts the audited rules that match, in front of the rank `decider`. */
__verified_alone int find_audited_rules(context *ctx, const struct page *first, __u32 decider)
{
	struct audit_walk walk = {ctx, first, this_cpus_trial()};

	if (!first || !walk.trial || walk.trial->findings.drop_reason != NO_DROP_REASON)
		return 0;
	walk.trial->floor = 0;
	walk.trial->decider = decider;
	restart_walk(first, walk.trial);
	bpf_loop(MAX_AUDITED_MATCHES * (MAX_STEPS + 1), take_audit_steps, &walk, 0);
	return 0;
}

static __always_inline void would_drop(struct trial *trial, enum drop_reason reason)
{
	if (trial->findings.drop_reason == NO_DROP_REASON)
		trial->findings.drop_reason = reason;
}

/* Leaves in `*copy` what audited operators would make of the packet. */
static __always_inline void rehearse(context *ctx, struct trial *trial, struct packet *copy,
				     const struct packet *packet,
				     const struct normalization *normalization)
{
	enum result result;
	bool modulates;

	*copy = *packet;
	copy->operators = 0;
	if (packet->class == CLASS_NON_IP)
		return;
	result = normalize_any_ip(ctx, copy, normalization);
	modulates = wants(normalization, OPERATOR_MODULATE_SEQUENCE) &&
		    key_get(copy, FIELD_HEADERS) & HAS_TCP;
	if (result == RESULT_PASS && (modulates || concerns_tcp(copy, normalization)))
		result = draft_segment(ctx, copy, normalization, &trial->draft);
	if (result == RESULT_PASS && modulates && is_pure_syn(key_get(copy, FIELD_TCP_FLAGS)) &&
	    !copy->spared)
		copy->operators |= OPERATOR_BIT(MODULATE_SEQUENCE);
	trial->findings.operators |= copy->operators;
	would_drop(trial, reason_of(result));
}

__verified_alone int count_findings(const struct findings *findings, __u32 packets)
{
	struct counters *all = this_cpus_counters();
	struct test_run *control = test_run();
	__u64 reason;

	if (!findings || !all)
		return 0;
	reason = opaque(findings->drop_reason);
	if (reason < DROP_COUNT)
		all->audited_drops[reason] += packets;
	else if (findings->operators)
		all->audited_rewrites += packets;
	if (findings->operators)
		count_operators(all->audited_operators, findings->operators, packets);
	if (control)
		control->findings = *findings;
	return 0;
}

__verified_alone int rehearse_scrub(context *ctx, const struct page *first,
				    const struct packet *packet)
{
	struct trial *trial = this_cpus_trial();
	const struct normalization *scrub;

	if (!first || !packet || !trial)
		return 0;
	scrub = &header_of(first)->audit.scrub;
	trial->findings = (struct findings){.drop_reason = NO_DROP_REASON};
	trial->is_undecided = false;
	if (packet->tiny_fragment && audited_chain_of(first)->inspected & BIT(packet->class)) {
		would_drop(trial, DROP_TINY_FRAGMENT);
	} else if (IS_SENDING) {
		trial->scrubbed = *packet;
		if (clamp_sent_mss(ctx, packet, scrub))
			trial->findings.operators = OPERATOR_BIT(CLAMP_SENT_MSS);
	} else {
		rehearse(ctx, trial, &trial->scrubbed, packet, scrub);
	}
	return 0;
}

/* Why an audited rule's limit would drop the packet, or 0. */
static __always_inline __u8 excess_of(const struct page *first, const struct trial *trial,
				      __u64 index)
{
	const struct guard *guard;

	if (!(trial->actions[index] & ACTION_GUARDED) ||
	    !(guard = guard_at(first, trial->actions[index])))
		return 0;
	if (guard->flags & GUARD_COUNTS_CONNECTIONS
		    ? is_within_connections(guard, &trial->scrubbed, true)
		    : apply_limit(first, guard, &trial->scrubbed, trial->counters[index]) >=
			      NO_BUCKET)
		return 0;
	count_excess(guard, &trial->scrubbed);
	return guard->flags & GUARD_COUNTS_CONNECTIONS ? DROP_CONNECTION_LIMIT : DROP_RATE_LIMIT;
}

/* Tries the limits of the rules that were found. An audited rule's guard has nothing else. */
__verified_alone int rehearse_limits(const struct page *first)
{
	struct trial *trial = this_cpus_trial();

	if (!first || !trial)
		return 0;
	for_each_turn (turn, MAX_AUDITED_MATCHES) {
		__u64 index = bounded(turn, MAX_AUDITED_MATCHES - 1);

		if (turn >= trial->findings.rules)
			break;
		trial->excesses[index] = excess_of(first, trial, index);
	}
	return 0;
}

/* Tries the actions of the rules that were found, and counts the whole trial. */
__verified_alone int rehearse_actions(context *ctx, const struct page *first,
				      const struct packet *packet)
{
	struct trial *trial = this_cpus_trial();
	__u32 fallback;
	bool is_ip;

	if (!first || !packet || !trial)
		return 0;
	for_each_turn (turn, MAX_AUDITED_MATCHES) {
		__u64 index = bounded(turn, MAX_AUDITED_MATCHES - 1);
		const struct normalization *action;

		if (turn >= trial->findings.rules)
			break;
		action = action_at(first, trial->actions[index]);
		if (trial->excesses[index])
			would_drop(trial, trial->excesses[index]);
		else if (action && action->audit & AUDIT_DROPS)
			would_drop(trial, action->audit & AUDIT_REJECTS ? DROP_REJECT : DROP_RULE);
		else if (action && action->operators)
			rehearse(ctx, trial, &trial->normalized, packet, action);
	}
	is_ip = packet->class != CLASS_NON_IP;
	fallback = is_ip ? audited_chain_of(first)->default_action
			 : audited_chain_of(first)->non_ip_action;
	if (trial->is_undecided && fallback & ACTION_DROP &&
	    !spares(packet, fallback & ACTION_UNSURE))
		would_drop(trial, is_ip ? DROP_DEFAULT_ACTION : DROP_NON_IP);
	return count_findings(&trial->findings, packets_on_wire(packet));
}

/*
 * `decider` is the rank of the enforced rule that takes the packet. Nested in one function, the
 * parts would be deeper than Linux 6.1 allows.
 */
static __always_inline void audit(context *ctx, const struct page *first,
				  const struct packet *packet, __u32 decider)
{
	rehearse_scrub(ctx, first, packet);
	find_audited_rules(ctx, first, decider);
	rehearse_limits(first);
	rehearse_actions(ctx, first, packet);
}

/* Passes a received frame that is malformed, if that drop is only audited. */
__verified_alone enum result excuse(const struct page *first, enum result result)
{
	struct findings findings = {.drop_reason = reason_of(result)};

	if (!first || !is_drop(result) || !header_of(first)->audit.excuses_malformed)
		return result;
	count_findings(&findings, 1);
	return RESULT_PASS;
}
