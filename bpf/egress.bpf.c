/* The engine for sent packets, at tc. It shares the XDP program's maps. */
#define AT_TC
#define SENDING
#include "inspect/returned.h"
#include "marks.h"
#include "send.h"

/* Whether a hook above has handled the packet. Only a way from there makes its mark count. */
static __always_inline bool was_handled(struct __sk_buff *skb, const struct inlet *inlet)
{
	const struct inlet *way = inlet;

	if (unlikely(inlet->flags & INLET_DIVERTS))
		way = inlet_for(skb, skb->ifindex);
	if (way && way->flags & INLET_IS_SPARED)
		return true;
	return skb->tc_index & MARK_SENT && (inlet->flags & INLET_IS_MEMBER || way != inlet);
}

/* A mark would outlast a tunnel's header, so the lowest hook takes it off. */
static __always_inline int let_by(struct __sk_buff *skb, const struct inlet *inlet, bool is_handled)
{
	bool is_marked = is_handled && inlet && inlet->flags & INLET_HAS_LOWERS;

	set_marks(skb, (skb->tc_index & ALL_MARKS & ~MARK_SENT) | is_marked * MARK_SENT);
	return TC_ACT_UNSPEC;
}

/* Has an answer arrive on the device that the packet was to leave by, past the policy. */
static __always_inline int turn_back(struct __sk_buff *skb, const struct inlet *inlet)
{
	if (inlet && inlet->flags & INLET_RUNS_GENERIC && !wrap_returned(skb))
		return TC_ACT_SHOT;
	set_marks(skb, 0);
	give_token(skb, RETURN_RECEIVED);
	return bpf_redirect(skb->ifindex, BPF_F_INGRESS);
}

SEC("tc")
int sanitizer_out(struct __sk_buff *skb)
{
	const struct inlet *inlet = inlet_of(hooked_device(skb));
	__u32 returned;
	enum result result;

	lift_tag_in_test_run(skb);
	returned = take_token(skb);
	if (unlikely(returned == RETURN_COPY || is_own_answer(skb)))
		return let_by(skb, inlet, true);
	if (inlet && !returned) {
		if (was_handled(skb, inlet))
			return let_by(skb, inlet, true);
		if (inlet->flags & INLET_DEFERS_SENT)
			return let_by(skb, inlet, false);
	}

	result = send(skb, inlet, returned);
	if (likely(result == RESULT_PASS))
		return let_by(skb, inlet, true);
	if (is_transmit(result))
		return turn_back(skb, inlet);
	/* The host's TCP would take a held packet that is shot for congestion, and send it again. A
	 * redirection to no device frees it and reports success. */
	return result == RESULT_HELD_AS_COPY ? bpf_redirect(0, 0) : TC_ACT_SHOT;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
