//! Rule text in, signatures and refusals out.

mod archives;
mod entries;
mod files;
mod headers;
mod indicators;
mod loading;
mod mutations;
mod network;
mod options;
mod payload;
mod references;
mod refusals;
mod settings;
mod snort3;
mod spellings;
mod thresholds;
mod warnings;

use sanitizer_signatures::{Buffer, Loaded, Operation, Signature, Source, Variables, load, parse};

fn rule(options: &str) -> String {
    format!("alert tcp any any -> any any ({options} sid:1;)")
}

#[track_caller]
fn with(options: &str) -> Signature {
    parse(&rule(options)).unwrap()
}

/// Of a rule that inspects one buffer.
#[track_caller]
fn operations(options: &str) -> Vec<Operation> {
    let [inspection] = with(options).inspections.try_into().unwrap();
    inspection.operations
}

/// Each inspection's buffer, and how many operations it has.
fn layout(signature: &Signature) -> Vec<(Buffer, usize)> {
    signature.inspections.iter().map(|it| (it.buffer, it.operations.len())).collect()
}

fn load_files(files: &[(&str, &str)]) -> Loaded {
    let source = |&(name, text): &(&str, &str)| Source { name: name.into(), text: text.into() };
    load(&files.iter().map(source).collect::<Vec<_>>(), &Variables::default())
}

fn load_text(text: &str) -> Loaded {
    load_files(&[("test.rules", text)])
}

fn sids(loaded: &Loaded) -> Vec<u32> {
    loaded.signatures.iter().map(|signature| signature.sid).collect()
}

fn refusals(loaded: &Loaded) -> Vec<String> {
    loaded.refused.iter().map(ToString::to_string).collect()
}

const DNS: sanitizer_signatures::AppProtocol = sanitizer_signatures::AppProtocol::named("dns");
const HTTP: sanitizer_signatures::AppProtocol = sanitizer_signatures::AppProtocol::named("http");
const TLS: sanitizer_signatures::AppProtocol = sanitizer_signatures::AppProtocol::named("tls");
