//! Decoder events, stream events and checksums.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sanitizer_signatures::PacketEvent;

use crate::rig::*;

/// An engine with a rule for each of some events, whose message is the event's name.
fn watching(is_wanted: impl Fn(PacketEvent) -> bool) -> Rig {
    let rule = |(event, sid): (PacketEvent, u32)| {
        let name = event.name();
        let option = match event.checksum() {
            Some(_) => name.into(),
            None if event.is_of_stream() => format!("engine-event:{name}"),
            None => format!("decode-event:{name}"),
        };
        format!("alert pkthdr any any -> any any (msg:\"{name}\"; {option}; sid:{sid};)\n")
    };
    Rig::new(&PacketEvent::all().filter(|it| is_wanted(*it)).zip(1..).map(rule).collect::<String>())
}

fn raised(rig: &mut Rig, frame: &[u8]) -> String {
    rig.send(frame);
    let alerts = std::mem::take(&mut rig.alerts);
    let names = alerts.iter().map(|it| it["alert"]["signature"].as_str().unwrap());
    Vec::from_iter(names.map(|name| name.trim_start_matches("stream."))).join(" ")
}

fn with(mut frame: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    frame[at..][..bytes.len()].copy_from_slice(bytes);
    frame
}

fn ethernet(ether_type: u16, rest: &[u8]) -> Vec<u8> {
    [&[2; 12][..], &ether_type.to_be_bytes(), rest].concat()
}

/// Frames, and the decoder events of each.
fn odd_frames() -> Vec<(Vec<u8>, &'static str)> {
    let (v4, v6) = (Talk::new(), Talk::v6());
    let udp = || v4.udp(CLIENT, b"data");
    let ip_options = |options: [u8; 8]| with(v4.raw(89, &options), 14, &[0x47]);
    let tcp_options = |options: [u8; 8]| with(v4.at(CLIENT, 0, SYN, &options), 46, &[0x70]);
    vec![
        (udp(), ""),
        (vec![2; 13], "ethernet.pkt_too_small"),
        (ethernet(0x88cc, &[0; 46]), "ethernet.unknown_ethertype"),
        (ethernet(0x8100, &[0, 1]), "vlan.header_too_small"),
        (ethernet(0x8100, &[0, 1, 0x88, 0xcc]), "ethernet.unknown_ethertype vlan.unknown_type"),
        (ethernet(0x0806, &[&[0, 1, 8, 0, 6, 4, 0, 1][..], &[0; 20]].concat()), ""),
        (
            ethernet(0x0806, &[&[0, 1, 8, 0, 6, 4, 0, 9][..], &[0; 20]].concat()),
            "arp.unsupported_opcode",
        ),
        (
            ethernet(0x8847, &[&[0, 0, 0x31, 64], &udp()[14..]].concat()),
            "mpls.bad_label_implicit_null",
        ),
        (ethernet(0x8863, &[0x11, 0x09, 0, 0, 0, 9]), "pppoe.malformed_tags"),
        (ethernet(0x8864, &[0x11, 0, 0, 1, 0, 2, 0xc0, 0x21]), ""),
        (ethernet(0x8864, &[0x11, 0, 0, 1, 0, 2, 0x12, 0x35]), "ppp.wrong_type"),
        (ethernet(0x0800, &[0x45; 19]), "ipv4.pkt_too_small"),
        (with(udp(), 14, &[0x55]), "ipv4.wrong_ip_version"),
        (with(udp(), 14, &[0x44]), "ipv4.hlen_too_small"),
        (with(udp(), 16, &[0, 19]), "ipv4.iplen_smaller_than_hlen"),
        (with(udp(), 16, &[1, 0]), "ipv4.trunc_pkt"),
        (ip_options([7, 7, 4, 0, 0, 0, 0, 0]), ""),
        (ip_options([7, 7, 5, 0, 0, 0, 0, 0]), "ipv4.opt_malformed"),
        (ip_options([7, 9, 4, 0, 0, 0, 0, 0]), "ipv4.opt_invalid_len"),
        (ip_options([148, 4, 0, 0, 148, 4, 0, 0]), "ipv4.opt_duplicate"),
        (ip_options([99, 2, 1, 1, 1, 1, 1, 7]), "ipv4.opt_eol_required ipv4.opt_invalid"),
        (
            with(fragment(&v4.udp(CLIENT, &[0; 32]), 1, 8..40), 20, &[0x1f, 0xff]),
            "ipv4.frag_pkt_too_large",
        ),
        (with(v6.udp(CLIENT, b""), 18, &[1, 0]), "ipv6.trunc_pkt"),
        (v6.raw(0, &[59, 1, 0, 0, 0, 0, 0, 0]), "ipv6.trunc_exthdr"),
        (v6.raw(0, &[59, 0, 1, 4, 0, 0, 0, 0]), "ipv6.hopopts_only_padding"),
        (v6.raw(60, &[59, 0, 77, 4, 0, 0, 0, 0]), "ipv6.dstopts_unknown_opt"),
        (v6.raw(43, &[59, 0, 0, 0, 0, 0, 0, 0, 1]), "ipv6.data_after_none_header ipv6.rh_type_0"),
        (v6.raw(44, &[59, 0, 0, 0, 0, 0, 0, 1]), "ipv6.exthdr_useless_fh"),
        (v6.raw(1, &[8; 8]), "ipv6.icmpv4"),
        (v6.raw(58, &[200, 0, 0, 0, 0, 0, 0, 0]), "icmpv6.experimentation_type"),
        (v6.raw(58, &[131, 0, 0, 0, 0, 0, 0, 0]), "icmpv6.mld_message_with_invalid_hl"),
        (v4.raw(1, &[8, 1, 0, 0, 0, 0, 0, 0]), "icmpv4.unknown_code"),
        (
            v4.raw(1, &[&[3, 3, 0, 0, 0, 0, 0, 0], &udp()[14..]].concat()),
            "icmpv4.ipv4_emb_addr_mismatch",
        ),
        (v4.raw(6, &[0; 19]), "tcp.pkt_too_small"),
        (with(v4.at(CLIENT, 0, SYN, b""), 46, &[0x60]), "tcp.hlen_too_small"),
        (tcp_options([2, 4, 5, 0, 2, 4, 5, 0]), "tcp.opt_duplicate"),
        (tcp_options([3, 3, 15, 2, 3, 0, 0, 0]), "tcp.opt_invalid_len tcp.opt_wscale_over_max"),
        (with(udp(), 38, &[0, 7]), "udp.len_invalid"),
        (with(udp(), 38, &[0, 99]), "udp.pkt_too_small"),
        (v4.raw(47, &[0, 2, 8, 0]), "gre.wrong_version"),
        (v4.raw(47, &[0x20, 0, 8, 0]), "gre.version0_hdr_too_big"),
        (v4.raw(4, &with(udp(), 38, &[0, 99])[14..]), "udp.pkt_too_small"),
    ]
}

fn is_of_decoder(event: PacketEvent) -> bool {
    !event.is_of_stream() && event.checksum().is_none()
}

#[test]
fn each_odd_frame_raises_its_decoder_events() {
    let mut rig = watching(is_of_decoder);
    for (frame, expected) in odd_frames() {
        assert_eq!(raised(&mut rig, &frame), expected, "{frame:02x?}");
    }
}

#[test]
fn only_fragments_that_overlap_raise_an_event() {
    let mut rig = watching(is_of_decoder);
    for (talk, overlap) in [(Talk::new(), "ipv4.frag_overlap"), (Talk::v6(), "ipv6.frag_overlap")] {
        let whole = talk.udp(CLIENT, &[0; 40]);
        for (range, expected) in [(16..32, ""), (24..48, overlap), (0..16, "")] {
            assert_eq!(raised(&mut rig, &fragment(&whole, 1, range)), expected);
        }
    }
}

#[test]
fn a_frame_without_ip_is_dropped_and_shows_no_addresses() {
    let mut rig = Rig::inline(
        "drop pkthdr any any -> any any (decode-event:ipv4.pkt_too_small; sid:1;)
         alert ip 0.0.0.0/8 any -> any any (decode-event:ipv4.pkt_too_small; sid:2;)
         alert ip any any -> any any (decode-event:ipv4.pkt_too_small; ttl:0; sid:3;)
         alert ip any any -> any any (sid:4;)",
    );
    assert!(rig.send(&ethernet(0x0800, &[0x45; 19])).drop);
    assert_eq!(rig.alerts[0].get("src_ip"), None);
    assert_eq!(rig.sids(), [1]);
}

#[test]
fn a_checksum_is_wrong_unless_it_is_right_absent_or_unfinished() {
    let mut rig = watching(|event| event.checksum() == Some(false));
    let (v4, v6) = (Talk::new(), Talk::v6());
    let (tcp, udp) = (v4.at(CLIENT, 0, SYN, b"odd"), v4.udp(CLIENT, b"odd"));
    let ping = |number| with(v4.raw(1, &[8, 0, 0xf7, 0xff, 0, 0, 0, number]), 24, &[0, 0]);
    // The sum of the addresses, the protocol and the length.
    let pseudo_header = (0x0a00 + 1 + 0xc000 + 0x0201 + 6 + 23u16).to_be_bytes();
    let cases = [
        (tcp.clone(), ""),
        (with(tcp.clone(), 54, b"x"), "tcpv4-csum:invalid"),
        (with(tcp.clone(), 50, &pseudo_header), ""),
        (with(tcp.clone(), 22, &[1]), "ipv4-csum:invalid"),
        (with(tcp, 24, &[0, 0]), ""),
        (with(udp.clone(), 42, b"x"), "udpv4-csum:invalid"),
        (with(udp, 40, &[0, 0]), ""),
        (v6.udp(CLIENT, b"odd"), ""),
        (with(v6.udp(CLIENT, b"odd"), 60, &[0, 0]), "udpv6-csum:invalid"),
        (with(v6.at(CLIENT, 0, SYN, b"odd"), 74, b"x"), "tcpv6-csum:invalid"),
        (ping(0), ""),
        (ping(1), "icmpv4-csum:invalid"),
        (v6.raw(58, &[128, 0, 0, 1, 0, 0, 0, 0]), "icmpv6-csum:invalid"),
    ];
    for (frame, expected) in cases {
        assert_eq!(raised(&mut rig, &frame), expected, "{frame:02x?}");
    }
    let mut rig = watching(|event| event.checksum() == Some(true));
    assert_eq!(raised(&mut rig, &v4.udp(CLIENT, b"")), "ipv4-csum:valid udpv4-csum:valid");
}

/// A segment whose sender believes that its peer has sent this much more than it has.
fn acknowledging(talk: &Talk, side: usize, more: usize, flags: u8) -> Vec<u8> {
    let mut talk = talk.clone();
    talk.skip(1 - side, more);
    talk.at(side, 0, flags, b"")
}

#[test]
fn a_segment_that_does_not_fit_its_connection_raises_its_event() {
    type Segment = fn(&Talk) -> Vec<u8>;
    let cases: [(Segment, &str); 12] = [
        (|it| it.at(CLIENT, 0, ACK, b"more"), ""),
        (|it| it.at(CLIENT, -1, ACK, b"?"), ""),
        (|it| it.at(CLIENT, 70_000, ACK, b"far"), "est_packet_out_of_window"),
        (|it| it.at(CLIENT, 70_000, FIN | ACK, b""), "fin_out_of_window"),
        (|it| acknowledging(it, CLIENT, 70_000, ACK), "est_invalid_ack pkt_invalid_ack"),
        (|it| acknowledging(it, CLIENT, 70_000, RST | ACK), "pkt_invalid_ack rst_invalid_ack"),
        (
            |it| it.at(CLIENT, -5, ACK, b"hel"),
            "est_pkt_before_last_ack pkt_spurious_retransmission",
        ),
        (|it| it.at(SERVER, -5, ACK, b"WORLD"), "reassembly_overlap_different_data"),
        (|it| it.at(CLIENT, 1 << 20, SYN, b""), "est_syn_resend_diff_seq pkt_broken_ack"),
        (|it| it.at(CLIENT, 0, SYN | ACK, b""), "est_synack_toserver"),
        (|it| it.at(CLIENT, 0, FIN, b""), "fin_invalid_ack pkt_broken_ack"),
        (|it| it.at(SERVER, 0, RST | ACK, b"why"), "rst_with_data"),
    ];
    for (segment, expected) in cases {
        let mut rig = watching(PacketEvent::is_of_stream);
        let mut talk = rig.connect(Talk::new());
        rig.alerts.clear();
        assert_eq!(raised(&mut rig, &talk.data(CLIENT, b"hello")), "");
        assert_eq!(raised(&mut rig, &talk.data(SERVER, b"world")), "");
        assert_eq!(raised(&mut rig, &segment(&talk)), expected);
    }
}

#[test]
fn handshakes_resets_and_gaps_raise_their_events() {
    let mut rig = watching(|it| it.is_of_stream() && it.name() != "stream.pkt_broken_ack");
    let mut talk = Talk::new();
    assert_eq!(raised(&mut rig, &talk.at(CLIENT, 0, RST | ACK, b"")), "rst_but_no_session");
    assert_eq!(raised(&mut rig, &talk.next(CLIENT, SYN, b"")), "");
    assert_eq!(
        raised(&mut rig, &acknowledging(&talk, SERVER, 9, SYN | ACK)),
        "3whs_synack_with_wrong_ack"
    );
    assert_eq!(raised(&mut rig, &talk.next(SERVER, SYN | ACK, b"")), "");
    assert_eq!(
        raised(&mut rig, &acknowledging(&talk, CLIENT, 1 << 20, ACK)),
        "3whs_right_seq_wrong_ack_evasion"
    );
    assert_eq!(raised(&mut rig, &talk.data(CLIENT, b"a")), "");
    talk.skip(CLIENT, 10);
    assert_eq!(raised(&mut rig, &talk.data(CLIENT, b"b")), "");
    assert_eq!(raised(&mut rig, &talk.data(SERVER, b"")), "reassembly_seq_gap");
    assert_eq!(raised(&mut rig, &talk.at(SERVER, 0, RST | ACK, b"")), "");
    assert_eq!(raised(&mut rig, &talk.data(SERVER, b"c")), "suspected_rst_inject");
    assert_eq!(raised(&mut rig, &talk.data(SERVER, b"d")), "");
}

#[test]
fn a_connection_raises_few_events_after_a_long_loss() {
    let mut rig = watching(|it| {
        it.name() == "stream.est_packet_out_of_window" || it.name() == "stream.est_invalid_ack"
    });
    let mut talk = rig.connect(Talk::new());
    talk.skip(SERVER, 500_000);
    for side in [SERVER, CLIENT].repeat(100) {
        rig.send(&talk.data(side, b"data"));
    }
    assert!((1..=16).contains(&rig.sids().len()));
}

#[test]
fn mutated_frames_are_checked_without_a_panic() {
    let (mut rig, mut random) = (watching(|_| true), ChaCha8Rng::seed_from_u64(1));
    let (frames, mut alerts) = (odd_frames(), 0);
    for (frame, _) in frames.iter().cycle().take(60_000) {
        let mut frame = frame.clone();
        for _ in 0..random.random_range(1..4) {
            let place = random.random_range(12..frame.len());
            frame[place] = random.random::<u8>() >> random.random_range(0..8);
        }
        frame.truncate(random.random_range(0..frame.len() * 4));
        rig.send(&frame);
        alerts += rig.sids().len();
    }
    assert!(alerts > 30_000, "{alerts}");
}
