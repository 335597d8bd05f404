/*
 * What servers have answered lately. The proxy has to answer a client before it can ask the server,
 * and so promises no more than that has last agreed to.
 */
#pragma once

#include "base/clock.h"
#include "base/hash.h"
#include "classify/sets.h"

#define SERVERS 1024

#define LACKS_SCALE 1
#define LACKS_SACK 2
#define LACKS_TIMESTAMPS 4

struct server {
	__u64 identity;
	/* In ticks. What it lacks is no longer offered to it, so only this can bring that back. */
	__u32 expires;
	__u16 mss;
	__u16 lacks;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SERVERS);
	__type(key, __u32);
	__type(value, struct server);
} servers SEC(".maps");

/* The server is a received packet's destination, and a sent one's source. */
static __always_inline __u64 server_identity(const struct packet *packet)
{
	const __u64 multiplier = 0x9e3779b97f4a7c15;
	struct address address = address_in(packet, !IS_SENDING);
	__u64 port = key_get(packet, IS_SENDING ? FIELD_SRC_PORT : FIELD_DST_PORT);

	return mix(mix(port * multiplier, address.high, multiplier), address.low, multiplier);
}

static __always_inline struct server *place_of_server(__u64 identity)
{
	__u32 index = identity % SERVERS;

	return bpf_map_lookup_elem(&servers, &index);
}

static __always_inline bool is_known_server(const struct server *server, __u64 identity)
{
	return server->identity == identity && server->expires > now_in_ticks();
}

/* The MSS of the packet's server, below what it lacks. */
__verified_alone __u32 recall_server(const struct packet *packet)
{
	const struct server *server;
	__u64 identity;

	if (!packet)
		return 0;
	identity = server_identity(packet);
	server = place_of_server(identity);
	return server && is_known_server(server, identity) ? server->lacks << 16 | server->mss
							   : 0xffff;
}

__verified_alone int learn_server(const struct packet *packet, __u32 mss, __u32 lacks)
{
	struct server *server;
	__u64 identity;

	if (!packet)
		return 0;
	identity = server_identity(packet);
	server = place_of_server(identity);
	if (!server)
		return 0;
	if (!is_known_server(server, identity))
		*server = (struct server){identity, now_in_ticks() + SERVER_TICKS};
	server->mss = mss;
	server->lacks |= lacks;
	return 0;
}
