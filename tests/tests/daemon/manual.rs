//! The manual's examples, run as they are written. installing.md says what is run of its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use sanitizer_tests::data::in_repository;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::kernel;
use sanitizer_tests::program::{built, run};

use crate::support::read;

/// What stands in for the reader's own paths and hosts, and for a terminal's job control.
const STAND_INS: [(&str, &str); 7] = [
    ("/etc/sanitizer/", ""),
    ("/var/log/sanitizer/", ""),
    ("/var/log/", ""),
    ("etcd1:2379,etcd2:2379", "127.0.0.1:2379,localhost:2379"),
    ("https://lists.example", "http://127.0.0.1:8080"),
    ("server.example", "127.0.0.1"),
    (" &\n", "\n"),
];

/// How the commands begin that change the machine, or are tests themselves.
const NOT_RUN: [&str; 9] = [
    "deploy/demo",
    "tests/run",
    "benches/run",
    "sudo apt-get",
    "sudoedit",
    "sudo systemctl",
    "sudo cp",
    "sudo install",
    "sudo rm",
];

/// The language and the text of each fenced block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// Times, ports and the widths of columns differ from run to run.
fn outline(line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().collect();
    words.join(" ").replace(|it: char| it.is_ascii_digit(), "")
}

/// Runs a page's commands in order, and looks for the output that it shows. The first block in any
/// other language is in the file `example.LANGUAGE`.
fn follow(path: &str) {
    let (page, folder) = (read(path), tempfile::tempdir().unwrap());
    let (mut commands, mut shown) = (Vec::new(), Vec::new());
    for (language, text) in blocks(&page) {
        let file = folder.path().join(format!("example.{language}"));
        match language {
            "sh" => commands.extend(text.lines()),
            "console" => text.lines().for_each(|line| match line.strip_prefix("$ ") {
                Some(command) => commands.push(command),
                None => shown.push(line),
            }),
            _ if !file.exists() => fs::write(file, text).unwrap(),
            _ => {}
        }
    }
    commands.retain(|command| !NOT_RUN.iter().any(|start| command.starts_with(start)));
    assert!(!commands.is_empty());
    let examples = STAND_INS
        .iter()
        .fold(commands.join("\n") + "\n", |text, (old, new)| text.replace(old, new));
    let name = Path::new(path).file_stem().unwrap().display();
    let script = format!("{}\nbefore_{name}\n{examples}", include_str!("manual.sh"));

    for name in ["deploy", "tests"] {
        symlink(in_repository(name), folder.path().join(name)).unwrap();
    }
    let programs = built("sanctl").with_file_name("");
    let search_path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    // What the examples leave running ends with its namespace of processes.
    let sandbox = "--signal=KILL 180 unshare --mount-proc --pid --kill-child bash -Ec";
    let mut command = Command::new("timeout");
    command.args(sandbox.split(' ')).arg(script).current_dir(folder.path());
    let finished = Host::create().enter(|| run(command.env_clear().env("PATH", search_path)));
    let said = finished.stderr.clone() + &finished.ok();
    let lines: Vec<_> = said.lines().map(outline).collect();
    for line in shown.into_iter().filter(|line| line.trim() != "...") {
        assert!(lines.contains(&outline(line)), "{path} shows {line:?}, but got:\n{said}");
    }
}

macro_rules! pages {
    ($($page:ident),*) => {$(
        #[test]
        fn $page() {
            follow(concat!("docs/", stringify!($page), ".md"));
        }
    )*};
}

pages!(api, connections, fleets, floods, ids, metrics, offload, operations, sansock);
pages!(attacks, indicators, signatures, troubleshooting);

#[test]
fn readme() {
    follow("README.md");
}

#[test]
fn the_pieces_of_a_policy_fit_into_one() {
    let page = read("docs/floods.md");
    let piece = |key| blocks(&page).map(|(_, text)| text).find(|it| it.starts_with(key)).unwrap();
    let (limit, bans) = (piece(r#""limit""#), piece(r#""alert_bans""#));
    let policy =
        kernel::policy(&format!(r#""sets": {{"banned": {{}}}}, "rules": [{{{limit}}}], {bans}"#));
    assert!(policy.rules[0].limit.is_some() && policy.alert_bans.len() == 1);
}

#[test]
fn the_rust_example_is_the_one_that_is_compiled() {
    let (page, library) = (read("docs/api.md"), read("crates/api/src/lib.rs"));
    let (_, example) = blocks(&page).find(|(language, _)| *language == "rust").unwrap();
    assert!(library.replace("//! ", "").replace("//!", "").contains(example));
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = |it: &char| it.is_alphanumeric() || " -_".contains(*it);
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.chars().filter(kept).collect::<String>().replace(' ', "-")
    };
    let pages = in_repository("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([in_repository("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == section)
            };
            assert!(target.exists() && (section.is_empty() || has_section()), "{page:?}: {link}");
        }
    }
}
