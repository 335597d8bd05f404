//! The keywords on VLAN tags, a flow's size, checksums and events.

use sanitizer_signatures::{HeaderCondition, parse};

fn conditions(options: &str) -> Result<Vec<HeaderCondition>, String> {
    let parsed = parse(&format!("alert ip any any -> any any ({options}; sid:1;)"));
    parsed.map(|it| it.header_conditions).map_err(|reason| reason.to_string())
}

#[test]
fn other_spellings_mean_the_same() {
    let pairs = [
        ("flow.pkts_toclient:>3", "flow.pkts: toclient, >3"),
        ("flow.bytes_toserver:>1kb", "flow.bytes:toserver,>1024"),
        ("vlan.id:7", "vlan.id:7, any"),
        ("engine-event:decoder.ipv4.trunc_pkt", "decode-event: IPv4.trunc_pkt"),
        (
            "engine-event:stream.est_synack_resend_with_diff_ack",
            "stream-event:est_synack_resend_with_different_ack",
        ),
        ("ipv4-csum:\"invalid\"", "ipv4-csum: INVALID"),
    ];
    for (one, other) in pairs {
        assert_eq!(conditions(one).unwrap(), conditions(other).unwrap());
    }
}

#[test]
fn a_refusal_says_what_is_expected() {
    let cases = [
        ("flow.pkts:>3", "DIRECTION,NUMBER"),
        ("flow.elephant:either", "use flow.bytes with flow.age"),
        ("vlan.id:4096", "from 0 to 4095"),
        ("vlan.id:1,3", "from -3 to 2"),
        ("decode-event:stream.fin_syn", "a decoder event"),
        ("stream-event:ipv4.trunc_pkt", "a stream event"),
        ("tcpv4-csum:wrong", "valid or invalid"),
    ];
    for (options, expected) in cases {
        let refusal = conditions(options).unwrap_err();
        assert!(refusal.contains(expected), "{options}: {refusal}");
    }
}
