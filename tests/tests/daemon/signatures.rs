//! Sources of signatures, overrides, and what outlasts a reload or a restart.

use std::fs;
use std::io::Write;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::{Host, Mount};
use sanitizer_tests::program::eventually;
use serde_json::{Value, json};

use crate::support::{BLOCK_PORT_9, problems, refusal, signature, signatures};

const START: &str = "--interface eth0 --signatures rules";

/// With `rules/a.rules`, and not yet started.
fn daemon_with(rules: &str) -> (Daemon, Host) {
    let (client, server) = Host::pair();
    let daemon = Daemon::on(&server);
    fs::create_dir(daemon.path("rules")).unwrap();
    daemon.write("rules/a.rules", rules);
    (daemon, client)
}

fn running_with(rules: &str) -> (Daemon, Host) {
    let (mut daemon, client) = daemon_with(rules);
    daemon.start(START);
    (daemon, client)
}

/// Such as "1 alert, 2 drop".
fn in_force(daemon: &Daemon) -> String {
    let listed = daemon.sanctl("signatures list --enabled -o json").json();
    let show = |one: &Value| format!("{} {}", one["sid"], one["action"].as_str().unwrap());
    listed.as_array().unwrap().iter().map(show).collect::<Vec<_>>().join(", ")
}

fn status(daemon: &Daemon) -> Value {
    daemon.sanctl("signatures status -o json").json()
}

/// Whether `status` has such a problem, which `signatures status` must then have too.
fn has_problem(daemon: &Daemon, words: &str) -> bool {
    problems(daemon).concat().contains(words)
        && status(daemon)["problems"].to_string().contains(words)
}

#[test]
fn a_refused_suppress_is_a_problem_and_an_unsupported_rule_is_not() {
    let rules = r#"alert tcp any any -> any 2049 (file.data; content:"a"; sid:1;)
        alert tcp any any -> any any (lua:a.lua; sid:2;)"#;
    let (daemon, _client) = running_with(rules);
    assert_eq!(problems(&daemon), [""; 0]);
    for text in
        [daemon.log(), daemon.sanctl("status").ok(), daemon.sanctl("signatures status").ok()]
    {
        assert!(text.contains("for them too: sid 1") && text.contains("lua"), "{text}");
    }
    daemon.write("rules/threshold.config", "suppress gen_id 1, sig_id 1, track by_src, ip $LAB");
    assert!(daemon.sanctl("signatures reload").stderr.contains("suppress line is refused"));
    assert!(has_problem(&daemon, "threshold.config:1: the variable $LAB"));
    daemon.write("rules/threshold.config", "suppress gen_id 1, sig_id 1");
    daemon.sanctl("signatures reload").ok();
    assert_eq!(problems(&daemon), [""; 0]);
}

#[test]
fn problems_follow_the_interfaces_and_their_addresses() {
    let (_client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    daemon.write("a.rules", "drop tcp any any -> $HOME_NET 9 (sid:1;)");
    daemon.start("--interface eth0 --signatures a.rules --var HOME_NET=198.51.100.0/24");
    let causes = ["only alerts", "HOME_NET holds none of the addresses of eth0"];
    assert!(causes.iter().all(|it| has_problem(&daemon, it) && daemon.log().contains(it)));

    daemon.sanctl("offload start eth0 --consumer ids").ok();
    server.shell("ip address add 198.51.100.2/24 dev eth0");
    eventually("both are mended", || problems(&daemon).is_empty());
    daemon.sanctl("offload stop eth0").ok();
    server.shell("ip address del 198.51.100.2/24 dev eth0");
    let is_back = |it: &&str| has_problem(&daemon, it) && daemon.log().matches(*it).count() == 2;
    eventually("both are back", || causes.iter().all(is_back));
}

#[test]
fn a_drop_that_would_only_alert_is_warned_of() {
    let (mut daemon, _client) = running_with(&signatures(1..=1));
    let warns = |daemon: &Daemon, verb: &str| {
        daemon.sanctl(&format!("signatures {verb} 1")).stderr.contains("only alerts")
    };
    assert!(warns(&daemon, "drop") && !warns(&daemon, "enable"));
    daemon.sanctl("offload start eth0 --consumer ids").ok();
    assert!(!warns(&daemon, "drop"));
    daemon.sanctl("offload stop eth0").ok();
    daemon.stop(Signal::SIGTERM);
    daemon.start(&format!("{START} --ids inline"));
    assert!(!warns(&daemon, "drop"));
}

#[test]
fn each_rule_is_listed_as_in_force_disabled_or_refused() {
    let continued =
        "alert tcp any any -> any any (msg:\"Two\x1b[2J\"; \\\n content:\"b\"; sid:2; rev:7;)";
    let text = [
        signature(1, "classtype:trojan-activity;"),
        format!("{continued}\n# A remark, not an alert (sid:9)\n"),
        format!("# {}", signature(3, "")),
        signature(4, "bogus;"),
    ];
    let (daemon, _client) = running_with(&text.concat());
    assert_eq!(
        status(&daemon)["sources"][0]["counts"],
        json!({"loaded": 2, "disabled": 1, "refused": 1})
    );
    assert!(daemon.log().contains("refused rules/a.rules:6: sid 4"));
    let refused = &daemon.sanctl("signatures refused -o json").json()[0];
    assert_eq!(
        [&refused["file"], &refused["line"], &refused["sid"]],
        [&json!("rules/a.rules"), &json!(6), &json!(4)]
    );

    let second = daemon.sanctl("signatures get 1:2 -o json").json();
    assert_eq!((&second["line"], &second["rev"]), (&json!(2), &json!(7)));
    assert_eq!(second["text"], continued.replace("\\\n", ""));
    for command in ["signatures get 2", "signatures list", "signatures list -o json"] {
        let shown = daemon.sanctl(command).ok();
        assert!(shown.contains("Two") && !shown.contains('\x1b'), "{shown}");
    }
    for (filter, sid) in
        [("tWO", 2), ("--class Trojan-Activity", 1), ("--disabled --source rules", 3)]
    {
        let found = daemon.sanctl(&format!("signatures list {filter} -o json")).json();
        assert_eq!((found.as_array().unwrap().len(), &found[0]["sid"]), (1, &json!(sid)));
    }
    daemon.sanctl("signatures get 4").fails_with("it was refused at rules/a.rules:6");
    daemon.sanctl("signatures get 9").fails_with("no signature has sid 9");
    daemon.sanctl("signatures list --source other").fails_with("no source");
}

#[test]
fn a_start_with_a_bad_path_or_variable_fails() {
    let (daemon, _client) = daemon_with(&signatures(1..=1));
    daemon.attempt("--interface eth0 --signatures missing").fails_with("signatures from missing");
    daemon.attempt(&format!("{START} --var HOME_NET=nowhere")).fails_with("HOME_NET");
    daemon.attempt(&format!("{START} --eve missing/eve.json")).fails_with("cannot open --eve");
}

#[test]
fn a_reload_that_fails_or_would_lose_over_half_leaves_the_signatures_in_force() {
    let (daemon, _client) = running_with(&signatures(1..=5));
    let (loaded, problems) = (
        || status(&daemon)["counts"]["loaded"].take(),
        || daemon.sanctl("status -o json").json()["problems"].to_string(),
    );
    daemon.write("rules/a.rules", signatures(1..=2));
    daemon.sanctl("signatures reload --dry-run").fails_with("5 are in force, and 2 would be");
    assert_eq!(problems(), "[]");
    daemon.signal(Signal::SIGHUP);
    eventually("the loss is reported", || problems().contains("over half"));
    daemon.sanctl("signatures reload --force --dry-run").ok();
    assert_eq!(loaded(), 5);
    daemon.sanctl("signatures reload --force").ok();
    assert_eq!((loaded(), problems()), (json!(2), "[]".into()));

    fs::remove_file(daemon.path("rules/a.rules")).unwrap();
    daemon.sanctl("signatures reload --force").fails_with("no *.rules file");
    assert_eq!(loaded(), 2);
    daemon.write("rules/b.rules", signatures(7..=7) + &signature(8, "bogus;"));
    daemon.signal(Signal::SIGHUP);
    eventually("exactly half may go", || in_force(&daemon) == "7 alert");
    assert!(daemon.sanctl("signatures reload").ok().starts_with("unchanged"));
}

#[test]
fn overrides_act_at_once_and_outlast_reloads_and_restarts() {
    let class = "classtype:misc-attack;";
    let text = [
        signature(1, class),
        signature(2, class),
        signature(3, &format!("{class} flowbits:set,seen; flowbits:noalert;")),
        signature(4, class).replacen("alert", "pass", 1),
        format!("#{}", signature(5, class)),
        format!("#{}", signature(6, "")),
        format!("#{}", signature(7, "bogus;")),
        format!("#{}", signature(1, "rev:9;").replacen("alert", "log", 1)),
    ];
    let (mut daemon, _client) = running_with(&text.concat());
    for (command, expected) in [
        ("drop --class misc-attack --dry-run", "1 alert, 2 alert, 3 alert, 4 pass"),
        ("drop --class misc-attack", "1 drop, 2 drop, 3 alert, 4 pass"),
        ("enable 1 5", "1 alert, 2 drop, 3 alert, 4 pass, 5 alert"),
        ("disable --class misc-attack", "1 alert, 5 alert"),
        ("reset 1 5", ""),
        ("enable --class misc-attack", "1 alert, 2 alert, 3 alert, 4 pass, 5 alert"),
        ("reset --class misc-attack", "1 alert, 2 alert, 3 alert, 4 pass"),
        ("disable 2 3 4", "1 alert"),
        ("drop 6", "1 alert, 6 drop"),
    ] {
        daemon.sanctl(&format!("signatures {command}")).ok();
        assert_eq!(in_force(&daemon), expected, "{command}");
    }
    assert!(daemon.log().contains(r#"override signatures: drop sid 6 author="uid 0""#));
    assert!(daemon.sanctl("signatures enable 7").stderr.contains("\"bogus\""));
    assert!(daemon.sanctl("signatures drop 8").stderr.contains("no signature has sid 8"));
    assert!(daemon.sanctl("signatures reset 9").stderr.contains("sid 9 has no override"));
    daemon.sanctl("signatures disable 1 --etag stale").fails_with("have changed");

    daemon.write("rules/b.rules", signatures(8..=8));
    daemon.sanctl("signatures reload").ok();
    let before = (status(&daemon)["etag"].take(), daemon.sanctl("signatures overrides").ok());
    daemon.stop(Signal::SIGKILL);
    daemon.start(START);
    assert_eq!(in_force(&daemon), "1 alert, 6 drop, 8 drop");
    assert_eq!(
        (status(&daemon)["etag"].take(), daemon.sanctl("signatures overrides").ok()),
        before
    );
}

#[test]
fn an_upload_is_stored_replaced_and_deleted() {
    let (mut daemon, _client) = daemon_with(&signature(1, "classtype:mine;"));
    daemon.write("rules/classification.config", "config classification: mine,Mine,1\n");
    daemon.write("rules/b.rules", "# A remark.\n".repeat(500_000) + &signatures(2..=3));
    daemon.start("--interface eth0");
    assert!(daemon.sanctl("signatures upload feed rules --dry-run").ok().starts_with("dry run: 3"));
    assert_eq!(in_force(&daemon), "");
    daemon.sanctl("signatures upload feed rules").ok();
    assert!(daemon.sanctl("signatures upload feed rules").ok().starts_with("unchanged"));
    daemon.sanctl("signatures upload feed rules/a.rules").fails_with("over half");
    let source = status(&daemon)["sources"][0].take();
    assert_eq!((&source["file_count"], &source["author"]), (&json!(3), &json!("uid 0")));

    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
    assert_eq!(status(&daemon)["sources"][0], source);
    assert_eq!(daemon.sanctl("signatures get 3 -o json").json()["file"], "upload:feed/b.rules");
    let forced = daemon.sanctl("signatures upload feed rules/a.rules --force");
    assert!(
        forced.stderr.contains("had 3 signatures in force, and now has 1"),
        "{}",
        forced.stderr
    );
    daemon.sanctl("signatures delete feed --dry-run").ok();
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
    assert_eq!(in_force(&daemon), "1 alert");

    daemon.sanctl("signatures delete feed").ok();
    daemon.sanctl("signatures delete feed").fails_with("no signatures were uploaded");
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
    assert_eq!(status(&daemon)["sources"], json!([]));
}

#[tokio::test]
async fn an_upload_that_is_cut_short_or_malformed_changes_nothing() {
    let (daemon, _client) = running_with(&signatures(1..=1));
    let (client, rule) = (daemon.client().await, signatures(2..=2));
    let size = rule.len() as u64;
    let upload = async |name: &str, files: &[(&str, u64)], content: &[u8]| {
        let files = files
            .iter()
            .map(|&(name, size_bytes)| v1::SignatureFile { name: name.into(), size_bytes });
        let start = v1::upload_signature_source_request::Start {
            name: name.into(),
            files: files.collect(),
            options: None,
        };
        let message =
            v1::UploadSignatureSourceRequest { start: Some(start), content: content.into() };
        client.signatures().upload_signature_source(tokio_stream::iter([message])).await
    };
    for (name, files, field) in [
        ("feed", &[("a", size + 1)][..], "start.files"),
        ("feed", &[("a", size - 1)], "start.files"),
        ("feed", &[("a", u64::MAX), ("b", size + 1)], "start.files"),
        ("feed", &[], "start.files"),
        ("feed", &[("a", size), ("a", 0)], "start.files[1].name"),
        ("feed", &[("a\n", size)], "start.files[0].name"),
        ("a/b", &[("a", size)], "start.name"),
    ] {
        assert_eq!(refusal(upload(name, files, rule.as_bytes()).await).1, field, "{files:?}");
    }
    assert_eq!(
        refusal(upload("feed", &[("a.gz", 4)], b"\x1f\x8b\x08\0").await).1,
        "start.files[0]"
    );
    assert_eq!(in_force(&daemon), "1 alert");

    // A file's name is only a label, even where the daemon has such a file.
    daemon.write("other.rules", signatures(3..=3));
    upload("feed", &[("other.rules", size)], rule.as_bytes()).await.unwrap();
    assert_eq!(in_force(&daemon), "1 alert, 2 alert");
}

#[test]
fn a_full_disk_refuses_an_upload_and_a_damaged_one_stops_the_start() {
    let (mut daemon, _client) = daemon_with(&signatures(1..=1));
    let _disk = Mount::new("tmpfs", "size=512k", daemon.path("state"));
    daemon.start("--interface eth0");
    daemon.sanctl("signatures upload feed rules").ok();
    daemon.write("rules/b.rules", "# A remark.\n".repeat(100_000) + &signatures(2..=2));
    let mut stored = fs::read(daemon.path("state/store.sqlite")).unwrap();
    daemon.sanctl("signatures upload feed rules").fails_with("is full");
    assert!(fs::read(daemon.path("state/store.sqlite")).unwrap() == stored);
    assert_eq!(in_force(&daemon), "1 alert");

    daemon.stop(Signal::SIGTERM);
    let place = stored.windows(6).position(|window| window == b"sid:1;").unwrap();
    stored[place + 4] = b'7';
    daemon.write("state/store.sqlite", stored);
    daemon.attempt("--interface eth0").fails_with("their checksum is wrong");
}

#[tokio::test]
async fn pages_add_up_and_fail_when_the_signatures_change_between_them() {
    let (daemon, _client) = running_with(&signatures(1..=5));
    let client = daemon.client().await;
    let list = async |page_token| {
        let request = v1::ListSignaturesRequest { page_size: 3, page_token, ..Default::default() };
        client.signatures().list_signatures(request).await.map(tonic::Response::into_inner)
    };
    let first = list(String::new()).await.unwrap();
    let second = list(first.next_page_token.clone()).await.unwrap();
    let sids: Vec<_> =
        first.signatures.iter().chain(&second.signatures).map(|one| one.sid).collect();
    assert_eq!((sids, second.total_size, &*second.next_page_token), (vec![1, 2, 3, 4, 5], 5, ""));
    daemon.sanctl("signatures disable 1").ok();
    assert_eq!(refusal(list(first.next_page_token).await).0, ErrorReason::EtagMismatch);
}

#[test]
fn a_slow_load_holds_up_no_policy_commit_and_no_reader() {
    let (daemon, _client) = running_with(&signatures(1..=1));
    nix::unistd::mkfifo(&daemon.path("rules/slow.rules"), Mode::S_IRWXU).unwrap();
    daemon.signal(Signal::SIGHUP);
    // This returns once the daemon is reading, which it does until the pipe is closed.
    let mut pipe = fs::File::options().write(true).open(daemon.path("rules/slow.rules")).unwrap();
    daemon.apply(BLOCK_PORT_9);
    assert_eq!(in_force(&daemon), "1 alert");
    pipe.write_all(signatures(2..=2).as_bytes()).unwrap();
    drop(pipe);
    eventually("the load ends", || in_force(&daemon) == "1 alert, 2 alert");
}
