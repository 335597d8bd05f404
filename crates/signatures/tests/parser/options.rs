use sanitizer_protocols::{dns, tls};
use sanitizer_signatures::*;

use crate::{DNS, HTTP, TLS, with};

fn between(min: u64, max: u64) -> Numbers {
    Numbers { min, max, negated: false }
}

#[test]
fn identity_and_description() {
    let signature = with(
        r#"msg:"a\; \"b\" (c)"; gid:3; rev:7; classtype:trojan-activity; target:dest_ip;
        reference:url,example.com/a; metadata:a b, c d e; metadata:a f;"#,
    );
    assert_eq!((signature.gid, signature.sid, signature.rev), (3, 1, 7));
    assert_eq!(signature.message, r#"a; "b" (c)"#);
    assert_eq!(signature.class.unwrap().description, "A Network Trojan was detected");
    assert_eq!((signature.priority, signature.target), (1, Some(Target::Destination)));
    let pairs: Vec<_> = signature.metadata.pairs().collect();
    assert_eq!(pairs, [("a", "b"), ("c", "d e"), ("a", "f")]);
}

#[test]
fn a_priority_overrides_that_of_the_class() {
    assert_eq!(with("priority:9; classtype:trojan-activity;").priority, 9);
    assert_eq!(with("").priority, 3);
    assert_eq!(with("classtype:our-own;").class.unwrap().description, "our-own");
}

#[test]
fn header_keywords() {
    use HeaderCondition::{FragmentBits, IpOption, Number, SameIp, TcpFlags};
    use HeaderField::*;
    let not = |value| Numbers { negated: true, ..between(value, value) };
    let bits = |bits, ignored, mode| Bits { bits, ignored, mode };
    for (option, condition) in [
        ("dsize:9<>18;", Number(PayloadSize, between(10, 17))),
        ("dsize:9 <=> 18;", Number(PayloadSize, between(9, 18))),
        ("dsize:> 9;", Number(PayloadSize, between(10, 65535))),
        ("dsize:!9;", Number(PayloadSize, not(9))),
        ("ttl:<=5;", Number(Ttl, between(0, 5))),
        ("ttl:5-8;", Number(Ttl, between(6, 7))),
        ("tos:!x1f;", Number(Tos, not(31))),
        ("ip_proto:!TCP;", Number(IpProtocol, not(6))),
        ("fragoffset:2;", Number(FragmentOffset, between(16, 16))),
        ("tcp.ack:4294967295;", Number(TcpAcknowledgement, between(0xffff_ffff, 0xffff_ffff))),
        ("itype:<3;", Number(IcmpType, between(0, 2))),
        ("flags:S,12;", TcpFlags(bits(0x02, 0xc0, BitsMode::Exactly))),
        ("flags:0;", TcpFlags(bits(0, 0, BitsMode::Exactly))),
        ("tcp.flags:*fr;", TcpFlags(bits(0x05, 0, BitsMode::Any))),
        ("fragbits:M+;", FragmentBits(bits(1, 0, BitsMode::All))),
        ("fragbits:!DR;", FragmentBits(bits(6, 0, BitsMode::NotAll))),
        ("ipopts:lsrr;", IpOption(Some(131))),
        ("sameip;", SameIp),
    ] {
        assert_eq!(with(option).header_conditions, [condition], "{option}");
    }
}

#[test]
fn flows_and_streams() {
    let signature = with("flow:established, from_server,only_stream; stream_size:client,>=,9;");
    let flow = FlowConditions {
        direction: Some(Direction::ToClient),
        established: Some(true),
        stateless: false,
        stream: Some(true),
        defragmented: None,
    };
    assert_eq!(signature.flow, flow);
    assert!(with("flow:stateless;").flow.stateless);
    let size = StreamSize { side: StreamSide::Client, size: between(9, u32::MAX.into()) };
    assert_eq!(signature.stream_sizes, [size]);
}

#[test]
fn flow_bits() {
    let signature =
        with("flowbits:isset,a|b; flowbits:isnotset,c&d; flowbits:set,e&f; flowbits:noalert;");
    let test = |names: &[&str], set| StateTest::FlowBits {
        any_of: names.iter().map(ToString::to_string).collect(),
        set,
    };
    let set = |name: &str| StateChange::FlowBit { name: name.into(), change: BitChange::Set };
    let tests = [test(&["a", "b"], true), test(&["c"], false), test(&["d"], false)];
    assert_eq!(signature.state_tests, tests);
    assert_eq!(signature.state_changes, [set("e"), set("f")]);
    assert!(signature.no_alert);
}

#[test]
fn host_bits_and_counters() {
    let signature = with(
        "xbits:toggle, a, track ip_pair, expire 9; hostbits:isset,b,dst; flowint:n,+,1; flowint:n,>,m;",
    );
    let bit = |name: &str, key| HostBit { name: name.into(), key };
    let changes = [
        StateChange::HostBit {
            bit: bit("a", HostKey::Pair),
            change: BitChange::Toggle,
            seconds: 9,
        },
        StateChange::FlowIntAdd { name: "n".into(), operand: FlowIntOperand::Number(1) },
    ];
    let operand = FlowIntOperand::Counter("m".into());
    let tests = [
        StateTest::HostBit { bit: bit("b", HostKey::Destination), set: true },
        StateTest::FlowInt { name: "n".into(), relation: Relation::Greater, operand },
    ];
    assert_eq!(signature.state_changes, changes);
    assert_eq!(signature.state_tests, tests);
}

#[test]
fn thresholds() {
    let rate = Rate { count: 5, seconds: 60 };
    assert_eq!(
        with("threshold: seconds 60,type both, count 5, track by_dst;").threshold,
        Some(Threshold { kind: ThresholdKind::Both, track: Track::Destination, rate })
    );
    assert_eq!(
        with("detection_filter:track by_src, count 5, seconds 60;").threshold,
        Some(Threshold { kind: ThresholdKind::DetectionFilter, track: Track::Source, rate })
    );
}

#[test]
fn application_conditions_imply_their_protocol() {
    let version =
        |values, negated| AppCondition::Field(tls::VERSION, FieldTest::AnyOf { values, negated });
    let bits = tls::State::ClientHello as u16 | tls::State::ServerKeyExchange as u16;
    for (option, condition, application) in [
        ("tls.version:1.2;", version(vec![0x303], false), Some(TLS)),
        ("ssl_version:!sslv2,!sslv3;", version(vec![2, 0x300], true), Some(TLS)),
        (
            "ssl_state:client_hello|server_keyx;",
            AppCondition::Field(tls::STATES, FieldTest::AnyBit { bits, negated: false }),
            Some(TLS),
        ),
        (
            "dns.opcode:4;",
            AppCondition::Field(dns::OPCODE, FieldTest::Among(between(4, 4))),
            Some(DNS),
        ),
        (
            "app-layer-protocol:!http1;",
            AppCondition::Protocol {
                any_of: vec![sanitizer_protocols::Recognition::Found(HTTP)],
                negated: true,
                view: Default::default(),
            },
            None,
        ),
    ] {
        let signature = with(option);
        assert_eq!(
            (signature.app_conditions, signature.applications.first()),
            (vec![condition], application)
        );
    }
}
