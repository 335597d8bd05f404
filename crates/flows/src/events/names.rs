//! The names by which rules ask for events.

/// Those that are never raised are here too, so that the rules on them load.
const NAMES: &str = "
    afpacket.trunc_pkt arp.invalid_hardware_size arp.invalid_pkt arp.invalid_protocol_size
    arp.pkt_too_small arp.unsupported_hardware arp.unsupported_opcode arp.unsupported_protocol
    chdlc.pkt_too_small dce.pkt_too_small erspan.header_too_small erspan.too_many_vlan_layers
    erspan.unsupported_version esp.pkt_too_small ethernet.pkt_too_small
    ethernet.unknown_ethertype geneve.unknown_payload_type gre.pkt_too_small gre.version0_flags
    gre.version0_hdr_too_big gre.version0_malformed_sre_hdr gre.version0_recur
    gre.version1_chksum gre.version1_flags gre.version1_hdr_too_big
    gre.version1_malformed_sre_hdr gre.version1_no_key gre.version1_recur gre.version1_route
    gre.version1_ssr gre.version1_wrong_protocol gre.wrong_version icmpv4.ipv4_emb_addr_mismatch
    icmpv4.ipv4_trunc_pkt icmpv4.ipv4_unknown_ver icmpv4.pkt_too_small icmpv4.unknown_code
    icmpv4.unknown_type icmpv6.experimentation_type icmpv6.ipv6_trunc_pkt
    icmpv6.ipv6_unknown_version icmpv6.mld_message_with_invalid_hl icmpv6.pkt_too_small
    icmpv6.unassigned_type icmpv6.unknown_code icmpv6.unknown_type ieee8021ah.header_too_small
    ipraw.invalid_ip_version ipv4.frag_ignored ipv4.frag_overlap ipv4.frag_pkt_too_large
    ipv4.hlen_too_small ipv4.icmpv6 ipv4.iplen_smaller_than_hlen ipv4.opt_duplicate
    ipv4.opt_eol_required ipv4.opt_invalid ipv4.opt_invalid_len ipv4.opt_malformed
    ipv4.opt_pad_required ipv4.opt_unknown ipv4.pkt_too_small ipv4.trunc_pkt
    ipv4.wrong_ip_version ipv6.data_after_none_header ipv6.dstopts_only_padding
    ipv6.dstopts_unknown_opt ipv6.exthdr_ah_res_not_null ipv6.exthdr_dupl_ah ipv6.exthdr_dupl_dh
    ipv6.exthdr_dupl_eh ipv6.exthdr_dupl_fh ipv6.exthdr_dupl_hh ipv6.exthdr_dupl_rh
    ipv6.exthdr_invalid_optlen ipv6.exthdr_useless_fh ipv6.fh_non_zero_reserved_field
    ipv6.frag_ignored ipv6.frag_invalid_length ipv6.frag_overlap ipv6.frag_pkt_too_large
    ipv6.hopopts_only_padding ipv6.hopopts_unknown_opt ipv6.icmpv4 ipv6.ipv4_in_ipv6_too_small
    ipv6.ipv4_in_ipv6_wrong_version ipv6.ipv6_in_ipv6_too_small ipv6.ipv6_in_ipv6_wrong_version
    ipv6.pkt_too_small ipv6.rh_type_0 ipv6.trunc_exthdr ipv6.trunc_pkt ipv6.unknown_next_header
    ipv6.wrong_ip_version ipv6.zero_len_padn ltnull.pkt_too_small ltnull.unsupported_type
    mpls.bad_label_implicit_null mpls.bad_label_reserved mpls.bad_label_router_alert
    mpls.header_too_small mpls.pkt_too_small mpls.unknown_payload_type nsh.bad_header_length
    nsh.header_too_small nsh.reserved_type nsh.unknown_payload nsh.unsupported_type
    nsh.unsupported_version ppp.ip4_pkt_too_small ppp.ip6_pkt_too_small ppp.pkt_too_small
    ppp.unsup_proto ppp.vju_pkt_too_small ppp.wrong_type pppoe.malformed_tags
    pppoe.pkt_too_small pppoe.wrong_code sctp.pkt_too_small sll.pkt_too_small sll2.pkt_too_small
    stream.3whs_ack_data_inject stream.3whs_ack_in_wrong_dir stream.3whs_async_wrong_seq
    stream.3whs_right_seq_wrong_ack_evasion stream.3whs_syn_flood
    stream.3whs_syn_resend_diff_seq_on_syn_recv stream.3whs_syn_toclient_on_syn_recv
    stream.3whs_synack_flood stream.3whs_synack_in_wrong_direction
    stream.3whs_synack_resend_with_diff_ack stream.3whs_synack_resend_with_diff_seq
    stream.3whs_synack_tfo_data_ignored stream.3whs_synack_toserver_on_syn_recv
    stream.3whs_synack_with_wrong_ack stream.3whs_wrong_seq_wrong_ack stream.4whs_invalid_ack
    stream.4whs_synack_with_wrong_ack stream.4whs_synack_with_wrong_syn stream.4whs_wrong_seq
    stream.closewait_ack_out_of_window stream.closewait_fin_out_of_window
    stream.closewait_invalid_ack stream.closewait_pkt_before_last_ack
    stream.closing_ack_wrong_seq stream.closing_invalid_ack stream.est_ack_zwp_data
    stream.est_invalid_ack stream.est_packet_out_of_window stream.est_pkt_before_last_ack
    stream.est_syn_resend stream.est_syn_resend_diff_seq stream.est_syn_toclient
    stream.est_synack_resend stream.est_synack_resend_with_diff_ack
    stream.est_synack_resend_with_diff_seq stream.est_synack_toserver stream.fin1_ack_wrong_seq
    stream.fin1_fin_wrong_seq stream.fin1_invalid_ack stream.fin2_ack_wrong_seq
    stream.fin2_fin_wrong_seq stream.fin2_invalid_ack stream.fin_but_no_session
    stream.fin_invalid_ack stream.fin_out_of_window stream.fin_syn stream.lastack_ack_wrong_seq
    stream.lastack_invalid_ack stream.pkt_bad_window_update stream.pkt_broken_ack
    stream.pkt_invalid_ack stream.pkt_invalid_timestamp stream.pkt_retransmission
    stream.pkt_spurious_retransmission stream.reassembly_depth_reached
    stream.reassembly_insert_invalid stream.reassembly_insert_limit
    stream.reassembly_insert_memcap stream.reassembly_no_segment
    stream.reassembly_overlap_different_data stream.reassembly_region_limit
    stream.reassembly_segment_before_base_seq stream.reassembly_seq_gap
    stream.reassembly_urgent_oob_limit_reached stream.reassembly_urgent_oob_not_kept
    stream.rst_but_no_session stream.rst_invalid_ack stream.rst_with_data
    stream.shutdown_syn_resend stream.suspected_rst_inject stream.timewait_ack_wrong_seq
    stream.timewait_invalid_ack stream.wrong_thread tcp.hlen_too_small tcp.invalid_optlen
    tcp.opt_duplicate tcp.opt_invalid_len tcp.opt_wscale_over_max tcp.pkt_too_small
    too_many_layers udp.hlen_invalid udp.hlen_too_small udp.len_invalid udp.pkt_too_small
    vlan.header_too_small vlan.too_many_layers vlan.unknown_type vntag.header_too_small
    vntag.unknown_type vxlan.unknown_payload_type ipv4-csum:valid ipv4-csum:invalid
    tcpv4-csum:valid tcpv4-csum:invalid tcpv6-csum:valid tcpv6-csum:invalid udpv4-csum:valid
    udpv4-csum:invalid udpv6-csum:valid udpv6-csum:invalid icmpv4-csum:valid icmpv4-csum:invalid
    icmpv6-csum:valid icmpv6-csum:invalid
";

/// Something that is odd about a packet, or about its place in a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PacketEvent(&'static str);

/// The event with this name. A name that is not listed fails the build.
macro_rules! event {
    ($name:expr) => {
        const { $crate::PacketEvent::listed($name) }
    };
}
pub(crate) use event;

impl PacketEvent {
    /// A decoder event such as `ipv4.trunc_pkt`, a stream event such as `stream.fin_syn`, or a
    /// checksum's result such as `tcpv4-csum:invalid`.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|it| it.0.eq_ignore_ascii_case(name))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.split_ascii_whitespace().map(Self)
    }

    pub fn name(self) -> &'static str {
        self.0
    }

    pub fn is_of_stream(self) -> bool {
        self.0.starts_with("stream.")
    }

    /// For a checksum's result, whether that is right.
    pub fn checksum(self) -> Option<bool> {
        self.0.split_once(':').map(|(_, result)| result == "valid")
    }

    pub(crate) const fn listed(name: &'static str) -> Self {
        let (list, wanted) = (NAMES.as_bytes(), name.as_bytes());
        let (mut at, mut length, mut agrees) = (0, 0, true);
        loop {
            assert!(at < list.len(), "no event has this name");
            if list[at] > b' ' {
                agrees &= length < wanted.len() && list[at] == wanted[length];
                length += 1;
            } else if agrees && length == wanted.len() {
                return Self(name);
            } else {
                (length, agrees) = (0, true);
            }
            at += 1;
        }
    }
}
