//! Real traffic must fill the same buffers as in Suricata.

use std::collections::BTreeSet;
use std::fs;

use sanitizer_protocols::http;
use sanitizer_signatures::{Buffer, Direction};
use sanitizer_tests::data;

use crate::alerts::Alerts;
use crate::trial::Trial;

const ONLY_OURS: [(&str, usize); 3] = [
    // Suricata leaves the last segments of a TLS handshake that breaks off unparsed.
    ("ndpi-KakaoTalk_chat.pcap", 3),
    ("ndpi-reddit.pcap", 36),
    // It logs these responses' additional names, and does not match them.
    ("zeek-ipv6-fragmented-dns.pcap", 2),
];

/// For each buffer, one rule that matches any value and one that matches about half.
fn rules() -> String {
    let mut rules = Vec::new();
    // Suricata matches the random bytes for the server before it has sent a hello, and has no
    // keywords for the hashes.
    let is_alike =
        |it: &&Buffer| !it.name.starts_with("tls.random") && !Buffer::FILE_HASHES.contains(it);
    let buffers = Buffer::all().iter().filter(is_alike);
    for (protocol, buffer) in buffers.filter_map(|it| Some((it.providers().first()?, it))) {
        for (direction, flow) in Direction::BOTH.into_iter().zip(["to_server", "to_client"]) {
            // Suricata slides a window over a long body, so there `^` is not always its start.
            let is_body = matches!(*buffer, http::RESPONSE_BODY | Buffer::FILE_DATA);
            let some = if is_body { "(?i)content|<html|IHDR|JFIF" } else { "^.{0,40}[a-f1-3]{2}" };
            let patterns = ["^.", some].into_iter();
            for pattern in patterns.filter(|_| buffer.direction != Some(direction.opposite())) {
                let (protocol, buffer, sid) = (protocol.name(), buffer.name, rules.len() + 1);
                let options = format!(r#"flow:{flow}; {buffer}; pcre:"/{pattern}/s"; sid:{sid};"#);
                rules.push(format!("alert {protocol} any any -> any any ({options})\n"));
            }
        }
    }
    rules.concat()
}

#[test]
fn the_public_captures_fill_the_same_buffers() {
    for path in data::captures() {
        let trial = Trial::new(&fs::read(&path).unwrap(), &rules());
        let both = [trial.sanitizer("--midstream=false"), trial.suricata()];
        let [ours, theirs] = both.map(|alerts| Alerts::new(alerts, &BTreeSet::new()));
        let (missing, extra) = (theirs.without(&ours), ours.without(&theirs));
        println!("{path:?}: {} of {} missing, {} extra", missing.len(), theirs.len(), extra.len());
        let expected = ONLY_OURS.iter().find(|(name, _)| path.ends_with(name)).map_or(0, |it| it.1);
        assert!(missing.is_empty(), "only Suricata raises {missing:?}");
        assert_eq!(extra.len(), expected, "Suricata does not raise {extra:?}");
        ours.check_facts(&theirs);
    }
}
