use std::sync::Arc;

use sanitizer_signatures::*;

use crate::DNS;
use crate::load_text;

fn header(text: &str) -> Signature {
    parse(&format!("{text} (sid:1;)")).unwrap()
}

fn sources(list: &str, assignments: &[&str]) -> Arc<AddressSet> {
    let text = format!("alert ip {list} any -> any any (sid:1;)");
    let loaded = load(
        &[Source { name: "a".into(), text: text.into() }],
        &Variables::new(assignments).unwrap(),
    );
    assert_eq!(loaded.refused, []);
    loaded.signatures[0].source.addresses.clone()
}

#[track_caller]
fn assert_members(set: &AddressSet, inside: &str, outside: &str) {
    for (addresses, wanted) in [(inside, true), (outside, false)] {
        for address in addresses.split_whitespace() {
            assert_eq!(set.contains(address.parse().unwrap()), wanted, "{address}");
        }
    }
}

#[test]
fn actions_protocols_and_arrows() {
    let both_ways = header("reject tcp-pkt any any <> any any");
    assert_eq!((both_ways.action, both_ways.protocol), (Action::Drop, Protocol::Tcp));
    assert_eq!((both_ways.flow.stream, both_ways.bidirectional), (Some(false), true));
    let dns = header("pass DNS any any -> any any");
    assert_eq!((dns.action, dns.bidirectional), (Action::Pass, false));
    assert_eq!((dns.protocol, dns.applications.first()), (Protocol::Ip, Some(DNS)));
    assert!(header("sdrop udp any any -> any any").no_alert);
}

#[test]
fn a_negated_address_is_noted_even_within_a_variable() {
    assert!(header("alert ip any any -> [::1,$AIM_SERVERS] any").negates_addresses);
    assert!(!header("alert ip $HOME_NET !80 -> any any").negates_addresses);
}

#[test]
fn port_lists() {
    for (list, ranges) in [
        (":1023", &[(0, 1023)][..]),
        ("1024:", &[(1024, 65535)]),
        ("!80", &[(0, 79), (81, 65535)]),
        ("[1:10, ![2,4:5], 11]", &[(1, 1), (3, 3), (6, 11)]),
        ("[!0:9,!20:]", &[(10, 19)]),
        ("$FILE_DATA_PORTS", &[(80, 80), (110, 110), (143, 143)]),
    ] {
        let signature = header(&format!("alert tcp any any -> any {list}"));
        assert_eq!(signature.destination.ports.ranges(), ranges, "{list}");
    }
}

#[test]
fn address_lists() {
    for (list, inside, outside) in [
        ("[10.0.0.9/24, !10.0.0.5]", "10.0.0.0 10.0.0.255", "10.0.0.5 10.0.1.0 ::1"),
        ("10.0.0.0/255.255.0.0", "10.0.255.255", "10.1.0.0"),
        ("[10.0.0.3-10.0.0.5,2001:db8::/32]", "10.0.0.5 2001:db8::1", "10.0.0.2 2001:db9::"),
        ("$EXTERNAL_NET", "8.8.8.8 2001:db8::1", "192.168.1.1 172.31.0.1"),
        ("!$EXTERNAL_NET", "10.1.1.1", "8.8.8.8 ::1"),
    ] {
        assert_members(&sources(list, &[]), inside, outside);
    }
}

#[test]
fn an_assignment_reaches_the_variables_that_use_it() {
    let assignments = ["HOME_NET=[$LAB,!192.0.2.1]", "LAB=1.1.1.1", "LAB=192.0.2.0/24,::1"];
    assert_members(&sources("$HTTP_SERVERS", &assignments), "192.0.2.2 ::1", "192.0.2.1 1.1.1.1");
    assert_members(&sources("$EXTERNAL_NET", &assignments), "192.0.2.1 10.0.0.1", "192.0.2.2");
}

#[test]
fn with_everything_at_home_everything_is_external_too() {
    assert!(sources("$EXTERNAL_NET", &["HOME_NET=any"]).is_any());
}

#[test]
fn the_hosts_addresses_widen_only_the_default_home() {
    let host = ["203.0.113.7".parse::<std::net::IpAddr>().unwrap()];
    let widened = Variables::default().with_host_addresses(host);
    assert_members(&widened.home_net(), "203.0.113.7 10.0.0.1", "203.0.113.8");
    let given = Variables::new(["HOME_NET=10.0.0.0/8"]).unwrap().with_host_addresses(host);
    assert_members(&given.home_net(), "10.0.0.1", "203.0.113.7");
}

#[test]
fn bad_assignments_are_explained() {
    for (assignments, message) in [
        (&["HOME_NET"][..], "is not NAME=VALUE"),
        (&["HOME_NET=80"], "variable HOME_NET: address: expected an address"),
        (&["HTTP_PORTS=10.0.0.1"], "variable HTTP_PORTS: port: expected a number"),
        (&["WEB_PORTS=70000"], "from 0 to 65535"),
        (&["HOME_NET=$LAB"], "$LAB is not defined"),
        (&["A=$B", "B=[$A]"], "$A uses $B uses $A"),
        (&["HOME_NET=$DNS_SERVERS"], "which is a circle"),
        (&["A=!any"], "leaves no address"),
    ] {
        let error = Variables::new(assignments).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn variables_that_multiply_are_read_once_each() {
    let level = |n: usize| format!("V{n}=[{}]", vec![format!("$V{}", n + 1); 50].join(","));
    let assignments: Vec<_> = (0..12).map(level).chain(["V12=10.0.0.1".into()]).collect();
    let assignments: Vec<_> = assignments.iter().map(String::as_str).collect();
    assert_members(&sources("$V0", &assignments), "10.0.0.1", "10.0.0.2");
}

#[test]
fn rules_share_a_list_that_they_spell_alike() {
    let loaded = load_text(
        "alert tcp any [1,2] -> $HOME_NET any (sid:1;)\nalert udp $HOME_NET any -> any [1,2] (sid:2;)",
    );
    let [first, second] = &loaded.signatures[..] else { panic!("{loaded:?}") };
    assert!(Arc::ptr_eq(&first.destination.addresses, &second.source.addresses));
    assert!(Arc::ptr_eq(&first.source.ports, &second.destination.ports));
}

#[test]
fn a_misspelt_variable_is_warned_of() {
    let variables = Variables::new(["HomeNet=any", "HTTP_PORTS=81", "MY_NET=any"]).unwrap();
    let expected = ["HomeNet is a new variable, and does not set HOME_NET"];
    assert_eq!(Vec::from_iter(variables.warnings()), expected);
}

#[test]
fn mapped_addresses_are_ipv4_but_their_whole_block_is_not() {
    assert_members(&sources("::ffff:192.0.2.0/120", &[]), "192.0.2.1", "192.0.3.1");
    assert_members(&sources("[::ffff:0:0/96,::/8]", &[]), "::1", "192.0.2.1");
}
