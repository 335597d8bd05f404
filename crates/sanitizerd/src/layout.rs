//! Tests that hold the daemon's modules to the layout that `docs/architecture.md` describes.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up: a module may use only those before it.
const MODULES: &[&str] = &[
    "arguments",
    "blocking",
    "failure",
    "files",
    "model",
    "store",
    "sets",
    "events",
    "bans",
    "floods",
    "indicators",
    "signatures",
    "packet_io",
    "ids",
    "offload",
    "doctor",
    "engine",
    "policy_file",
    "access",
    "sansock",
    "daemon",
    "fleet",
    "services",
    "lifecycle",
    "replay",
];

/// The files of the modules, each with its path under `src` and its text.
fn sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut unvisited, mut files) = (vec![root.clone()], Vec::new());
    while let Some(path) = unvisited.pop() {
        if path.is_dir() {
            unvisited.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            files.push((path.strip_prefix(&root).unwrap().to_owned(), text));
        }
    }
    files.retain(|(path, _)| !["main.rs", "layout.rs"].map(Path::new).contains(&path.as_path()));
    files
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_')
}

#[test]
fn wire_types_stay_at_the_edge() {
    for (path, text) in sources() {
        if path.starts_with("services") || path == Path::new("store/messages.rs") {
            continue;
        }
        // The path of a gRPC call names no type.
        let text = text.replace("/sanitizer.v1.", "");
        let found = words(&text)
            .find(|word| ["v1", "prost", "prost_types", "prost_reflect"].contains(word));
        assert_eq!(found, None, "{}: use a type of the daemon's own", path.display());
    }
}

#[test]
fn modules_use_only_those_below_them() {
    let rank = |module: &str| {
        let rank = MODULES.iter().position(|known| *known == module);
        rank.unwrap_or_else(|| panic!("give the module {module:?} its place in MODULES"))
    };
    for (path, text) in sources() {
        let own = words(path.to_str().unwrap()).next().unwrap();
        for rest in text.split("crate::").skip(1) {
            let named = match rest.strip_prefix('{') {
                Some(list) => list.split('}').next().unwrap().split(',').collect(),
                None => vec![rest],
            };
            for used in named.into_iter().filter_map(|it| words(it).find(|word| !word.is_empty())) {
                assert!(
                    rank(used) <= rank(own),
                    "{} uses {used}, which is above it",
                    path.display()
                );
            }
        }
    }
}
