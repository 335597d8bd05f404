/* Finds a packet's connection. A packet is judged first, and noted only if it passes. */
#pragma once

#include "base/clock.h"
#include "base/counters.h"
#include "conntrack/connection.h"
#include "conntrack/eviction.h"
#include "conntrack/timeouts.h"
#include "normalize/tcp_survey.h"
#include "parse/icmp.h"
#include "parse/ipv4.h"
#include "parse/ipv6.h"

/* What an ICMP error must quote of a transport header. */
#define QUOTED_BYTES 8

/* Each CPU's notes on the packet in hand. */
struct tracker {
	struct message message;
	struct flow_search search;
	__u32 flow;
	/* Stands in for a packet whose flow goes by other addresses or ports than its own. */
	struct packet subject;
	struct flow_search question;
	struct survey survey;
	/* For the connection that the packet begins. */
	struct translation translation;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct tracker);
} trackers SEC(".maps");

static __always_inline struct tracker *this_cpus_tracker(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&trackers, &zero);
}

/* A query's identifier is the port of whoever asks. The other keeps timestamps apart from echoes.
 */
static __always_inline void set_query_ports(struct packet *subject, enum role role, __u8 type,
					    __u16 id)
{
	__u16 kind = type == ICMP_TIMESTAMP_REQUEST || type == ICMP_TIMESTAMP_REPLY
			     ? ICMP_TIMESTAMP_REQUEST
			     : 0;

	key_replace(subject, FIELD_SRC_PORT, role == ROLE_REQUEST ? id : kind);
	key_replace(subject, FIELD_DST_PORT, role == ROLE_REQUEST ? kind : id);
}

/* The first way whose label has the tag, or FLOW_WAYS. It has no branch to guess wrong. */
static __always_inline __u64 way_with_tag(const struct flow_bucket *bucket,
					  const struct flow_search *search)
{
	__u64 way = 0, is_missing = 1;

#pragma unroll
	for (int index = 0; index < FLOW_WAYS; index++) {
		is_missing &= opaque(-(bucket->labels[index] >> 32 ^ search->tag)) >> 63;
		way = opaque(way + is_missing);
	}
	return way;
}

/* Has both of a flow's lines on their way into the cache. */
static __always_inline void fetch(const struct flow *flow)
{
	*(const volatile __u32 *)&flow->key;
	*(const volatile __u32 *)&flow->connection;
}

static __always_inline bool holds_flow(const struct flow_bucket *bucket, __u64 way,
				       const struct flow_search *search)
{
	fetch(&bucket->flows[way]);
	return !has_expired(bucket->labels[way], search) &&
	       same_key(&bucket->flows[way].key, &search->key);
}

static __always_inline struct connection *connection_found(const struct tracker *tracker)
{
	struct flow_place place;

	if (tracker->flow == NO_FLOW || !flow_at(tracker->flow, &place) ||
	    !is_tracked(place.flow, &tracker->search))
		return NULL;
	return &place.flow->connection;
}

/* The connection of the flow that was looked up, if a RST has ended its handshake a moment ago. */
static __always_inline struct connection *refused_connection(const struct tracker *tracker)
{
	struct connection *connection;
	struct flow_place place;

	if (tracker->flow == NO_FLOW || !flow_at(tracker->flow, &place))
		return NULL;
	connection = &place.flow->connection;
	return !connection->expires && connection->ending == ENDING_RESET &&
			       tracker->search.tick - connection->seen < REFUSED_TICKS
		       ? connection
		       : NULL;
}

/* Sets `tracker->flow`, and returns the connection if it is alive. */
static __always_inline struct connection *look_up(struct tracker *tracker,
						  const struct packet *subject)
{
	describe_flow(subject, &tracker->search, 0, now_in_ticks());
	tracker->message.side = tracker->search.side;
	tracker->flow = find_flow(&tracker->search);
	return connection_found(tracker);
}

/* The same, with no call for a flow in its first bucket. It takes more stack. */
static __always_inline struct connection *look_up_inline(struct tracker *tracker,
							 const struct packet *subject)
{
	const struct flow_search *search = &tracker->search;
	struct flow_bucket *bucket;
	__u64 way;

	fill_search(subject, &tracker->search, 0, now_in_ticks());
	tracker->message.side = search->side;
	bucket = bucket_at(search->buckets[0]);
	/* The flow is most likely there, and then its miss of the cache overlaps the labels'. */
	if (bucket)
		fetch(&bucket->flows[preferred_way(search, 0)]);
	way = bucket ? opaque(way_with_tag(bucket, search)) : FLOW_WAYS;
	if (likely(way < FLOW_WAYS) && bucket && holds_flow(bucket, way, search)) {
		tracker->flow = search->buckets[0] * FLOW_WAYS + way;
		return is_tracked(&bucket->flows[way], search) ? &bucket->flows[way].connection
							       : NULL;
	}
	tracker->flow =
		way < FLOW_WAYS ? find_flow(search) : find_in_bucket(search, search->buckets[1]);
	return connection_found(tracker);
}

/* Parses the IP header that an error quotes. Returns whether the error is for its sender. */
__verified_alone int parse_quote(context *ctx, const struct packet *packet, struct packet *quote)
{
	struct ipv6_extension extension = {};
	struct ipv6_header ip6 = {};
	struct ipv4_header *ip = (void *)&ip6;
	__u32 start;

	if (!packet || !quote)
		return false;
	start = packet->transport_offset + sizeof(struct icmp_header);
	*quote = (struct packet){.ipv6 = packet->ipv6};
	if (!packet->ipv6) {
		if (frame_load_bytes(ctx, start, ip, sizeof(*ip)) ||
		    ip->version_and_words < IPV4_WITHOUT_OPTIONS || ip->version_and_words >> 4 != 4)
			return false;
		quote->transport_offset = start + (ip->version_and_words & 0xf) * 4;
		key_set(quote, FIELD_SRC4, bpf_ntohl(ip->src));
		key_set(quote, FIELD_DST4, bpf_ntohl(ip->dst));
		key_set(quote, FIELD_PROTOCOL, ip->protocol);
		return !(ip->fragment & bpf_htons(IPV4_FRAGMENT_OFFSET)) &&
		       key_get(quote, FIELD_SRC4) == key_get(packet, FIELD_DST4);
	}

	if (frame_load_bytes(ctx, start, &ip6, sizeof(ip6)) ||
	    bpf_ntohl(ip6.version_class_and_label) >> 28 != 6)
		return false;
#pragma unroll
	for (int half = 0; half < 4; half++)
		quote->key[WORD_ADDRESSES + half] = bpf_be64_to_cpu(ip6.addresses[half]);
	quote->transport_offset = start + sizeof(ip6);
	extension.next_header = ip6.next_header;
	if (ip6.next_header == PROTOCOL_FRAGMENT) {
		frame_load_bytes(ctx, quote->transport_offset, &extension, sizeof(extension));
		quote->transport_offset += sizeof(extension);
	}
	key_set(quote, FIELD_PROTOCOL, extension.next_header);
	return !(extension.fragment & bpf_htons(IPV6_FRAGMENT_OFFSET)) &&
	       quote->key[WORD_ADDRESSES] == packet->key[WORD_ADDRESSES + 2] &&
	       quote->key[WORD_ADDRESSES + 1] == packet->key[WORD_ADDRESSES + 3];
}

/* Whether an ICMP error is about a packet that a tracked connection may have sent. */
__verified_alone int is_related(context *ctx, const struct packet *packet, struct tracker *tracker)
{
	__be16 words[QUOTED_BYTES / 2] = {};
	struct connection *connection;
	struct packet *quote;
	__u32 protocol, sequence;

	if (!packet || !tracker)
		return false;
	quote = &tracker->subject;
	if (!parse_quote(ctx, packet, quote) ||
	    quote->transport_offset + QUOTED_BYTES > packet->ip_end ||
	    frame_load_bytes(ctx, quote->transport_offset, words, sizeof(words)))
		return false;

	protocol = key_get(quote, FIELD_PROTOCOL);
	if (protocol == key_get(packet, FIELD_PROTOCOL)) {
		enum role role = role_of_icmp(packet->ipv6, bpf_ntohs(words[0]) >> 8);

		if (role != ROLE_REQUEST && role != ROLE_REPLY)
			return false;
		set_query_ports(quote, role, bpf_ntohs(words[0]) >> 8, bpf_ntohs(words[2]));
	} else if (protocol == PROTOCOL_TCP || protocol == PROTOCOL_UDP ||
		   protocol == PROTOCOL_SCTP) {
		key_set(quote, FIELD_SRC_PORT, bpf_ntohs(words[0]));
		key_set(quote, FIELD_DST_PORT, bpf_ntohs(words[1]));
	}
	connection = look_up(tracker, quote);
	if (!connection || connection->phase == PHASE_DELETED)
		return false;
	if (protocol != PROTOCOL_TCP || tracker->message.loose)
		return true;
	sequence = (__u32)bpf_ntohs(words[2]) << 16 | bpf_ntohs(words[3]);
	return acknowledges_offer(connection, tracker->message.side, sequence + 1) ||
	       (connection->phase != PHASE_OPENING &&
		is_in_flight(connection, tracker->message.side, sequence));
}

__verified_alone int judge_icmp(context *ctx, const struct packet *packet, struct tracker *tracker)
{
	const struct connection *connection;
	enum role role;

	if (!packet || !tracker)
		return STATE_INVALID;
	role = role_of_icmp(packet->ipv6, key_get(packet, FIELD_ICMP_TYPE));
	if (role == ROLE_ALONE)
		return STATE_NEW;
	if (role == ROLE_ERROR)
		return is_related(ctx, packet, tracker) ? STATE_RELATED : STATE_INVALID;
	tracker->message.role = role;
	tracker->subject = *packet;
	set_query_ports(&tracker->subject, role, key_get(packet, FIELD_ICMP_TYPE),
			read16(ctx, packet->transport_offset + offsetof(struct icmp_header, rest)));
	connection = look_up(tracker, &tracker->subject);
	if (connection)
		return judge_datagram(connection, &tracker->message);
	tracker->message.is_stranger = role == ROLE_REPLY;
	return role == ROLE_REQUEST ? STATE_NEW : STATE_INVALID;
}

/* Fills in the message for a segment. Returns whether its flags are valid. */
static __always_inline bool read_segment(context *ctx, const struct packet *packet,
					 struct tracker *tracker)
{
	const struct tcp_header *tcp;
	struct message *message;
	struct tcp_header spare;
	__u16 control;

	tcp = frame_peek(ctx, GENERAL_PATH, packet->transport_offset, &spare);
	if (unlikely(!tcp))
		return false;
	message = &tracker->message;
	message->control = control = bpf_ntohs(tcp->control);
	message->sequence = bpf_ntohl(tcp->sequence);
	message->acknowledgment = acknowledgment_of(tcp);
	message->window = bpf_ntohs(tcp->window);
	message->length = segment_length(packet, control);
	if (unlikely(key_get(packet, FIELD_FRAGMENT)))
		message->length = MAX_IP_LENGTH;
	if (unlikely(control & TCP_SYN)) {
		survey_options(ctx, packet, control, &tracker->survey);
		message->scale = tracker->survey.scale;
	}
	return !flags_are_invalid(control);
}

/* The state of a packet whose flow is not tracked, unless the host knows it. */
static __always_inline int judge_stranger(const struct packet *packet, struct message *message)
{
	bool is_tcp = message->role == ROLE_SEGMENT;

	if (is_tcp && is_pure_syn(message->control))
		return STATE_NEW;
	if (is_tcp && message->control & TCP_RST)
		return STATE_INVALID;
	message->is_stranger = is_tcp || packet->class == CLASS_UDP;
	return is_tcp && !message->loose ? STATE_INVALID : STATE_NEW;
}

/* The state of a packet that is no later fragment. The message says how it is seen. */
static __always_inline int judge(context *ctx, const struct packet *packet, struct tracker *tracker)
{
	struct connection *connection;
	struct message *message;

	if (unlikely(packet->tiny_fragment))
		return STATE_INVALID;
	if (unlikely(key_get(packet, FIELD_HEADERS) & HAS_ICMP))
		return judge_icmp(ctx, packet, tracker);
	if (packet->class == CLASS_TCP && unlikely(!read_segment(ctx, packet, tracker)))
		return STATE_INVALID;

	message = &tracker->message;
	message->role = packet->class == CLASS_TCP ? ROLE_SEGMENT : ROLE_DATAGRAM;
	if (unlikely(message->is_for_proxy)) {
		describe_flow(packet, &tracker->search, 0, now_in_ticks());
		tracker->flow = NO_FLOW;
		return STATE_NEW;
	}
	connection = look_up_inline(tracker, packet);
	if (unlikely(!connection))
		return judge_stranger(packet, message);
	if (message->role != ROLE_SEGMENT)
		return judge_datagram(connection, message);
	/* The host's answer may have left by an interface that is not filtered. */
	if (unlikely(connection->phase == PHASE_OPENING))
		message->is_stranger = message->side == connection->opener &&
				       !(message->control & (TCP_SYN | TCP_RST));
	message->excess = party_at(connection, message->side)->excess;
	message->is_proven = is_established(connection->phase) && has_proof(connection, message);
	return judge_segment(connection, message);
}

/* Whether a packet that goes on has any bearing on its connection. */
static __always_inline bool counts(const struct message *message)
{
	if (message->role == ROLE_ALONE)
		return false;
	return message->state != STATE_INVALID ||
	       (message->role == ROLE_SEGMENT && message->sent && !(message->control & TCP_RST));
}

/* Gives a connection a firm place, or takes that back. `earlier` is the phase that it had. */
__verified_alone int review_place(struct connection *connection, const struct tracker *tracker,
				  __u32 earlier)
{
	if (!connection || !tracker)
		return 0;
	if (!is_established(connection->phase))
		connection->is_firm = false;
	else if (!connection->is_firm &&
		 (!is_established(earlier) || connection->seen != tracker->search.tick))
		connection->is_firm = finds_firm_place(&tracker->search, tracker->flow,
						       has_proof(connection, &tracker->message),
						       !is_established(earlier));
	return 0;
}

/* Whether a packet can be the first of its connection. With any other, one is picked up. */
static __always_inline bool opens(const struct message *message)
{
	return message->role != ROLE_SEGMENT || is_pure_syn(message->control);
}

/* Takes note of the packet that was judged last, and that goes on. */
static __always_inline void remember(struct tracker *tracker)
{
	const struct message *message;
	struct connection *connection;
	struct flow_place place;
	__u8 phase;

	if (!counts(&tracker->message))
		return;
	message = &tracker->message;
	if (unlikely(tracker->flow == NO_FLOW))
		tracker->flow =
			add_flow_by_force(&tracker->search, message->is_own, message->origin);
	if (unlikely(!is_still_there(&tracker->search, tracker->flow, &place))) {
		struct counters *all = this_cpus_counters();

		if (all)
			all->untracked++;
		return;
	}

	connection = &place.flow->connection;
	if (unlikely(!is_tracked(place.flow, &tracker->search) ||
		     (connection->phase >= PHASE_CLOSED && opens(message)))) {
		begin(connection, tracker->search.tick, message->side,
		      (message->is_own && opens(message)) * CONNECTION_BY_HOST);
		connection->origin = message->origin;
	} else if (unlikely(connection->phase == PHASE_DELETED)) {
		return;
	}

	/* Kept as closed, a refused connection could be reopened by whoever forged its SYN. */
	phase = connection->phase;
	if (unlikely(message->control & TCP_RST) && phase <= PHASE_ANSWERED) {
		connection->expires = 0;
		connection->seen = tracker->search.tick;
		connection->ending = message->lingers * ENDING_RESET;
		refresh_flow(&place, &tracker->search,
			     switches.inspecting ? RESET_TICKS : message->lingers * REFUSED_TICKS);
		return;
	}
	if (unlikely(message->length == MAX_IP_LENGTH))
		connection->flags |= CONNECTION_FRAGMENTED;
	if (message->role == ROLE_SEGMENT)
		advance(connection, message);
	else
		advance_by_datagram(connection, message);
	if (unlikely(!connection->is_firm || connection->phase != phase))
		review_place(connection, tracker, phase);
	connection->seen = tracker->search.tick;
	/* Anyone can repeat a SYN, so one that changes nothing keeps nothing alive. */
	if (unlikely(message->control & TCP_SYN) && connection->phase == phase)
		return;
	connection->expires =
		tracker->search.tick +
		(likely(message->role == ROLE_SEGMENT && connection->phase == PHASE_OPEN)
			 ? open_tcp_timeout(connection, message)
			 : timeout_of(connection, message, &tracker->search, phase));
	refresh_flow(&place, &tracker->search, 0);
}
