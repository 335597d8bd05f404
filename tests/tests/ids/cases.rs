//! Public cases and captures, with the alerts that Suricata raises on them.

use std::collections::BTreeMap;
use std::path::Path;

use sanitizer_tests::data;
use sanitizer_tests::replay::{PREFILTER_MODES, Replayed};
use serde_json::Value;

/// The cases that give other alerts, and why.
const EXCEPTIONS: &[(&str, &str)] = &[
    (
        "dns-tls/dns--task-7018-dns-ips-stream-rule",
        "inline, Suricata reports a match again with each packet while it is in the window",
    ),
    (
        "flow/eve-payload-03-tcp-exact-overlap-ips",
        "inline, Suricata rewrites a contradicting segment and matches it again; here it is dropped",
    ),
];

pub fn read(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

pub fn counts(alerts: &Value) -> BTreeMap<u64, u64> {
    let all = alerts.as_object().unwrap().iter();
    let counted = all.map(|(sid, count)| (sid.parse().unwrap(), count.as_u64().unwrap()));
    counted.filter(|(_, count)| *count > 0).collect()
}

/// What is wrong with a case's alerts, in the first mode where something is.
fn fault(case: &Path) -> Option<String> {
    let expected = read(&case.join("expected.json"));
    let options =
        expected["options"].as_array().unwrap().iter().map(|option| match option.as_str() {
            Some("ips") => "--ids inline ",
            _ => "",
        });
    let (options, home) = (options.collect::<String>(), expected["home_net"].as_str().unwrap());
    let midstream = expected["options"].as_array().unwrap().contains(&"midstream".into());
    let expected = counts(&expected["alerts"]);
    PREFILTER_MODES.into_iter().find_map(|mode| {
        let arguments = format!("{options} --midstream={midstream} --var HOME_NET={home} {mode}");
        let found = Replayed::files(&case.join("input.pcap"), &case.join("test.rules"), &arguments)
            .by_sid();
        (found != expected).then(|| format!("{found:?} with {mode:?}, and not {expected:?}"))
    })
}

fn check_group(group: &str) {
    let mut surprises = Vec::new();
    for case in data::public(&format!("ids-cases/{group}")) {
        let name = format!("{group}/{}", case.file_name().unwrap().display());
        match (fault(&case), EXCEPTIONS.iter().find(|(excepted, _)| *excepted == name)) {
            (Some(fault), None) => surprises.push(format!("{name}: {fault}")),
            (None, Some((_, cause))) => {
                surprises.push(format!("{name} passes, in spite of: {cause}"))
            }
            _ => {}
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}

macro_rules! groups {
    ($($test:ident: $group:literal,)*) => {$(
        #[test]
        fn $test() {
            check_group($group);
        }
    )*};
}

groups! {
    dns_tls_cases: "dns-tls",
    flow_cases: "flow",
    http_cases: "http",
    packet_cases: "packet",
}

#[test]
fn et_open_raises_suricatas_alerts_on_ordinary_captures() {
    let files = data::public("captures");
    let Some(expected) = files.iter().find(|path| path.ends_with("et_open_alerts.json")) else {
        return;
    };
    let folder = expected.parent().unwrap();
    for (name, alerts) in read(expected).as_object().unwrap() {
        let replayed =
            Replayed::files(&folder.join(name), &folder.with_file_name("rules/et-open"), "");
        assert_eq!(replayed.by_sid(), counts(alerts), "{name}");
    }
}
