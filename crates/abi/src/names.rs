//! Directions, drop reasons, operators and protocol classes. Their names reach the API and the CLI
//! from here.

use crate::Named;

named_enum! {
    /// Which way a packet goes through a filtered interface.
    enum Direction {
        In = "in",
        Out = "out",
    }
}

named_enum! {
    /// Why a packet was dropped.
    enum DropReason as drop_reason, "DROP" {
        /// A rule with the action `drop` matched.
        Rule = "rule",
        /// No rule matched, and `default_action` is `drop`.
        DefaultAction = "default_action",
        /// The frame is not IP, and `non_ip` is `drop`.
        NonIp = "non_ip",
        /// The frame ends inside its Ethernet header or a VLAN tag.
        TruncatedEthernet = "truncated_ethernet",
        /// A third VLAN tag, behind which a packet could hide from the rules.
        TooManyVlans = "too_many_vlans",
        /// The frame ends inside the fixed IP header.
        TruncatedIpHeader = "truncated_ip_header",
        /// The IP version is not the one that the EtherType announces.
        BadIpVersion = "bad_ip_version",
        /// The IPv4 header length is below 20 bytes.
        BadIpHeaderLength = "bad_ip_header_length",
        /// The IPv4 total length is below the header length.
        BadIpLength = "bad_ip_length",
        /// The frame is shorter than the IP header says.
        TruncatedIpPacket = "truncated_ip_packet",
        /// The packet ends inside an IPv6 extension header.
        TruncatedExtensionHeader = "truncated_extension_header",
        /// More IPv6 extension headers than the parser follows.
        TooManyExtensionHeaders = "too_many_extension_headers",
        /// The packet ends inside the TCP header or its options.
        TruncatedTcp = "truncated_tcp",
        /// The TCP data offset is below 20 bytes.
        BadTcpOffset = "bad_tcp_offset",
        /// The packet ends inside the UDP header.
        TruncatedUdp = "truncated_udp",
        /// The UDP length is below 8, or beyond the end of an unfragmented packet.
        BadUdpLength = "bad_udp_length",
        /// The packet ends inside the ICMP or ICMPv6 header.
        TruncatedIcmp = "truncated_icmp",
        /// The packet ends inside the SCTP common header.
        TruncatedSctp = "truncated_sctp",
        /// A first fragment lacks part of a transport header that the policy looks at, or
        /// `drop_tiny_fragments` met a fragment of an impossible size.
        TinyFragment = "tiny_fragment",
        /// `sanitize_flags` met a combination of flags that no TCP sends.
        InvalidTcpFlags = "invalid_tcp_flags",
        /// `strip_syn_data` met a SYN that is a fragment, or too long to sum.
        UnstrippableSyn = "unstrippable_syn",
        /// `strip_rst_data` met such a RST.
        UnstrippableRst = "unstrippable_rst",
        /// `drop_bad_options` met a TCP option of an impossible length.
        BadTcpOption = "bad_tcp_option",
        /// `verify_checksums` met a wrong one.
        BadChecksum = "bad_checksum",
        /// `drop_impossible_sources` met a source that no sender has.
        ImpossibleSource = "impossible_source",
        /// `drop_spoofed` met a source to which the host has no route by this interface.
        SpoofedSource = "spoofed_source",
        /// `drop_source_routes` met one.
        SourceRoute = "source_route",
        /// `drop_broadcast_echo` met an echo request to many hosts.
        BroadcastEcho = "broadcast_echo",
        /// `drop_oversized_fragments` met one that ends beyond the longest IP packet.
        OversizedFragment = "oversized_fragment",
        /// `drop_overlapping_fragments` met one that covers bytes which have passed.
        OverlappingFragment = "overlapping_fragment",
        /// The first fragment of its datagram was dropped.
        FirstFragmentDropped = "first_fragment_dropped",
        /// `drop_malformed_dns` met a message that no resolver would take.
        MalformedDns = "malformed_dns",
        /// An operator has banned its source.
        Banned = "banned",
        /// The packet is over its rule's limit.
        RateLimit = "rate_limit",
        /// The packet would open a connection beyond its rule's limit.
        ConnectionLimit = "connection_limit",
        /// A rule with the action `reject` matched.
        Reject = "reject",
        /// The packet is a SYN, and has been answered with a cookie.
        SynCookie = "syn_cookie",
        /// The packet is part of a handshake that `syn_proxy` makes in the other end's place.
        SynProxy = "syn_proxy",
        /// A `syn_proxy` rule met a segment that has neither a connection nor a valid cookie.
        BadCookie = "bad_cookie",
        /// A `drop` signature has matched the packet's flow.
        Signature = "signature",
        /// The interface is a mirror, and the IDS has no use for the packet or no room.
        Mirror = "mirror",
        /// The packet had to wait for user space, and its queue has no socket.
        OffloadUnavailable = "offload_unavailable",
        /// The packet had to wait for user space, which has no room for it.
        OffloadFull = "offload_full",
        /// The kernel refused an operation that cannot fail on sound tables.
        InternalError = "internal_error",
    }
}

named_enum! {
    /// A repair or a check of a packet. Operators run in this order.
    enum Operator as operator_id, "OPERATOR" {
        /// Drops a packet with a wrong IPv4, TCP, UDP or ICMP checksum.
        VerifyChecksums = "verify_checksums",
        /// Drops a packet from a multicast, broadcast, loopback or unspecified address.
        DropImpossibleSources = "drop_impossible_sources",
        /// Drops a packet from a source to which the host has no route by this interface.
        DropSpoofed = "drop_spoofed",
        /// Drops IPv4 source routes and type 0 routing headers.
        DropSourceRoutes = "drop_source_routes",
        /// Drops an echo request to a broadcast or multicast address.
        DropBroadcastEcho = "drop_broadcast_echo",
        /// Drops fragments that are empty, misaligned, or cut a transport header.
        DropTinyFragments = "drop_tiny_fragments",
        /// Drops a fragment that ends beyond the longest IP packet.
        DropOversizedFragments = "drop_oversized_fragments",
        /// Holds a fragment until its datagram is whole.
        Reassemble = "reassemble",
        /// Drops a fragment that covers bytes which have passed.
        DropOverlappingFragments = "drop_overlapping_fragments",
        /// Drops UDP from or to port 53 that is no DNS message.
        DropMalformedDns = "drop_malformed_dns",
        /// Raises the time to live, or the hop limit.
        MinTtl = "min_ttl",
        /// Sets the code point, and leaves ECN alone.
        SetDscp = "set_dscp",
        /// Clears IPv4's Don't Fragment flag.
        ClearDf = "clear_df",
        /// Gives an unfragmented IPv4 packet a random id.
        RandomId = "random_id",
        /// Clears IPv4's reserved flag.
        ClearIpReserved = "clear_ip_reserved",
        /// Blanks every IPv4 option but Router Alert.
        StripIpOptions = "strip_ip_options",
        /// Zeroes the code of an echo request or reply.
        ZeroEchoCode = "zero_echo_code",
        /// Cuts the frame after the IP packet, but not below Ethernet's minimum.
        TrimPadding = "trim_padding",
        /// With SYN and FIN set, clears FIN.
        ClearSynFin = "clear_syn_fin",
        /// Drops combinations of flags that no TCP sends.
        SanitizeFlags = "sanitize_flags",
        /// Drops a segment with an option of an impossible length.
        DropBadOptions = "drop_bad_options",
        /// Zeroes the three reserved bits.
        ClearReserved = "clear_reserved",
        /// Clears ECE, CWR and AE on a pure SYN.
        RemoveEcn = "remove_ecn",
        /// Clears ECE, CWR and AE.
        ClearEcn = "clear_ecn",
        /// Zeroes a pointer without URG, and clears URG with a zero pointer.
        FixUrgent = "fix_urgent",
        /// With ACK set and number 0, sets the number to 1.
        EnforceAck = "enforce_ack",
        /// Blanks the timestamps of a pure SYN.
        RemoveTimestamps = "remove_timestamps",
        /// Blanks the window scale of a pure SYN.
        RemoveWscale = "remove_wscale",
        /// Blanks the SACK-permitted option of a pure SYN.
        RemoveSack = "remove_sack",
        /// Blanks the Fast Open option of a pure SYN.
        RemoveFastOpen = "remove_fast_open",
        /// Blanks the MPTCP options of a pure SYN.
        RemoveMptcp = "remove_mptcp",
        /// Blanks the options that are not in an allow-list.
        RemoveUnlistedOptions = "remove_unlisted_options",
        /// Without SYN, blanks the options that only a SYN may have.
        RemoveMisplacedOptions = "remove_misplaced_options",
        /// Zeroes the bytes behind the end of the options.
        ClearOptionPadding = "clear_option_padding",
        /// Lowers every MSS option.
        ClampMss = "clamp_mss",
        /// Lowers every window-scale option.
        EnforceWscale = "enforce_wscale",
        /// Zeroes both values of every timestamp option.
        ZeroTimestamps = "zero_timestamps",
        /// Keeps the window field within bounds.
        ClampWindow = "clamp_window",
        /// Sets the window field.
        ForceWindow = "force_window",
        /// With SYN set, cuts the frame after the TCP header.
        StripSynData = "strip_syn_data",
        /// With RST set, does the same.
        StripRstData = "strip_rst_data",
        /// Adds a secret number to each end's sequence numbers, from a connection's SYN on.
        ModulateSequence = "modulate_sequence",
        /// Lowers the MSS of the SYNs that the host sends.
        ClampSentMss = "clamp_sent_mss",
    }
}

impl Operator {
    /// This operator's bit in a set of operators.
    pub const fn bit(self) -> u64 {
        1 << self as u32
    }

    /// The operators of a set of bits, in their running order.
    pub fn all_in(bits: u64) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(move |operator| bits & operator.bit() != 0)
    }

    /// Whether it works on TCP alone.
    pub fn is_for_tcp(self) -> bool {
        self >= Self::ClearSynFin
    }
}

named_enum! {
    /// The protocols that are counted apart.
    enum ProtocolClass as protocol_class, "CLASS" {
        /// TCP.
        Tcp = "tcp",
        /// UDP.
        Udp = "udp",
        /// ICMP over IPv4.
        Icmp = "icmp",
        /// ICMPv6 over IPv6.
        Icmpv6 = "icmpv6",
        /// SCTP.
        Sctp = "sctp",
        /// Any other IP packet, or one too broken to tell.
        OtherIp = "other_ip",
        /// A frame that is not IP.
        NonIp = "non_ip",
    }
}

impl ProtocolClass {
    /// This class's bit in a set of classes.
    pub const fn bit(self) -> u32 {
        1 << self as u32
    }
}
