//! Rules, then a `threshold.config` and a `classification.config`. What loads compiles for both
//! stages, and runs on traffic that is made to match it.

use std::collections::BTreeSet;

use sanitizer_compiler::prefilter::Prefilter;
use sanitizer_ids::Settings;
use sanitizer_signatures::{Loaded, Source, Variables, files, load};

use super::packets::{Watcher, detector};
use super::{SEPARATOR, Target, assert_printable, pieces, seeds, with_crlf};
use crate::provoke::Provoker;

pub const SIGNATURES: Target = Target { name: "signatures", check, seeds };

const FILES: [&str; 3] = ["fuzz.rules", "threshold.config", "classification.config"];

fn read(input: &[u8]) -> Option<Loaded> {
    let source = |(name, bytes): (&str, _)| {
        Some(Source {
            name: name.into(),
            text: files::decode(bytes).map_err(assert_printable).ok()?,
        })
    };
    let sources: Option<Vec<_>> = FILES.into_iter().zip(pieces(input)).map(source).collect();
    Some(load(&sources?, &Variables::default()))
}

fn check(input: &[u8]) -> bool {
    let Some(loaded) = read(input) else { return false };
    loaded.refused.iter().for_each(assert_printable);
    if let Some(saved) = with_crlf(input).and_then(|saved| read(&saved)) {
        assert_eq!(
            (&saved.signatures, &saved.thresholds),
            (&loaded.signatures, &loaded.thresholds)
        );
    }
    let identities = BTreeSet::from_iter(loaded.signatures.iter().map(|it| (it.gid, it.sid)));
    assert_eq!(identities.len(), loaded.signatures.len());
    if identities.is_empty() {
        return false;
    }

    Prefilter::compile(&loaded.signatures).image(1);
    let mut provoker = Provoker::new(&loaded.signatures);
    let scripts: Vec<_> =
        loaded.signatures.iter().take(4).flat_map(|it| provoker.scripts(it)).collect();
    let mut watcher = Watcher::new(detector(loaded), Settings::default());
    scripts.iter().flat_map(|script| script.frames()).for_each(|frame| watcher.inspect(&frame));
    watcher.finish();
    true
}

/// Every rule and list of options that the parser's and the engine's tests spell out.
fn seeds() -> Vec<Vec<u8>> {
    let folders = ["crates/signatures/tests/parser", "crates/ids/tests/engine"];
    let code = folders.map(seeds::texts).concat().concat();
    let literals = code.split("r#\"").skip(1).filter_map(|rest| rest.split("\"#").next());
    let as_rules =
        |text: &str| [text.into(), format!("alert tcp any any -> any any ({text} sid:1;)")];
    let loading = literals.flat_map(as_rules).filter(|it| sanitizer_signatures::parse(it).is_ok());
    let configured: [&[u8]; 3] = [
        &seeds::file("deploy/signatures/example.rules"),
        b"threshold gen_id 1, sig_id 0, type both, track by_src, count 2, seconds 60\n\
          suppress gen_id 0, sig_id 0, track by_dst, ip [192.0.2.7,$DNS_SERVERS]\n",
        b"config classification: lab,Traffic from the lab,4\n",
    ];
    let whole = [configured.join(SEPARATOR), super::packets::RULES.into()];
    loading.map(Vec::from).chain(whole).collect()
}
