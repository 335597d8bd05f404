//! Compares two detectors' alerts.

use std::collections::{BTreeMap, BTreeSet};

use sanitizer_tests::replay::sid;
use serde_json::Value;

/// The signature, and the packet's addresses and, unless it has a threshold, its ports.
type Key = (u64, String);

pub struct Alerts(BTreeMap<Key, Vec<Value>>);

impl Alerts {
    /// A threshold counts by address, so any of several connections may be the one that alerts.
    pub fn new(alerts: Vec<Value>, thresholded: &BTreeSet<u64>) -> Self {
        let mut grouped = BTreeMap::<_, Vec<_>>::new();
        for alert in alerts {
            let ends = ends(&alert, !thresholded.contains(&sid(&alert)));
            grouped.entry((sid(&alert), ends)).or_default().push(alert);
        }
        Self(grouped)
    }

    pub fn len(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    pub fn count(&self, key: &Key) -> usize {
        self.0.get(key).map_or(0, Vec::len)
    }

    /// Those that the other lacks.
    pub fn without(&self, other: &Self) -> Vec<&Key> {
        let surplus = |(key, alerts): (_, &Vec<Value>)| {
            vec![key; alerts.len().saturating_sub(other.count(key))]
        };
        self.0.iter().flat_map(surplus).collect()
    }

    /// Asserts that alerts which are surely the same agree on the request and the handshake.
    /// Other facts depend on when an alert is raised.
    pub fn check_facts(&self, other: &Self) {
        const FACTS: &str = "/http/hostname /http/url /http/http_method /http/http_user_agent \
            /dns/queries/0/rrname /dns/queries/0/rrtype /tls/sni /tls/subject /tls/issuerdn /tls/serial \
            /tls/fingerprint /tls/notbefore /tls/notafter /tls/ja3 /tls/ja3s";
        // The two escape bytes that are not text differently.
        let is_text = |value: &&Value| value.to_string().bytes().all(|it| it < 0x7f && it != b'\\');
        for (key, own) in &self.0 {
            let ([own], Some([other])) = (&own[..], other.0.get(key).map(Vec::as_slice)) else {
                continue;
            };
            for fact in FACTS.split(' ') {
                if let Some(both) = own.pointer(fact).filter(is_text).zip(other.pointer(fact)) {
                    // Suricata keeps the case of a host that has a port.
                    let folded = |value: &Value| match fact {
                        "/http/hostname" => value.to_string().to_lowercase(),
                        _ => value.to_string(),
                    };
                    assert_eq!(folded(both.0), folded(both.1), "{fact} of {other}");
                }
            }
        }
    }
}

fn ends(alert: &Value, with_ports: bool) -> String {
    // Suricata does not shorten IPv6 addresses.
    let address = |key: &str| alert[key].as_str().unwrap().parse::<std::net::IpAddr>().unwrap();
    let (source, destination) = (address("src_ip"), address("dest_ip"));
    let port = |key: &str| if with_ports { &alert[key] } else { &Value::Null };
    format!("{source} {} -> {destination} {}", port("src_port"), port("dest_port"))
}
