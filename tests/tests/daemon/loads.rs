//! What keeps a bad list from a set, and what undoes a load.

use std::fs::File;
use std::process::Stdio;

use nix::sys::signal::Signal;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::exporter::{self, NOBODY, Scrape};
use sanitizer_tests::hosts::{Host, Mount};
use sanitizer_tests::program::{Finished, eventually, run};
use serde_json::json;

use crate::support::{feed, listed, problems, refusal, summary};

const FILED: &str = r#"{"files": "list"}"#;

fn blocking(set: &str) -> String {
    format!(r#""sets": {{"feed": {set}}}, "rules": [{{"src": "@feed", "action": "drop"}}]"#)
}

fn load(daemon: &Daemon, list: &str, flags: &str) -> Finished {
    daemon.write("list", list);
    daemon.sanctl(&format!("set load feed list {flags}"))
}

/// A daemon that drops a loaded list of so many entries.
fn start(count: u64) -> (Daemon, Host) {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(&blocking("{}"));
    load(&daemon, &feed(count), "").ok();
    (daemon, client)
}

/// The kernel program must drop the last network of [`feed`] with this count, and not the next.
#[track_caller]
fn assert_enforces(daemon: &Daemon, count: u64) {
    assert_eq!(listed(daemon, "feed"), count);
    for (index, verdict) in [(count - 1, "drop"), (count, "pass")] {
        let src = format!("45.{}.{}.1", index / 256, index % 256);
        let trace = format!("trace -o json --protocol udp --src {src} --dst 192.0.2.2");
        assert_eq!(daemon.sanctl(&trace).json()["verdict"], verdict, "{src}");
    }
}

fn restart(daemon: &mut Daemon) {
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
}

#[test]
fn a_file_may_end_in_a_typed_address_that_would_be_a_cut_in_a_stream() {
    let (daemon, _client) = Daemon::with_client();
    let prefixes: String = (0..20).map(|number| format!("45.9.{number}.0/24\n")).collect();
    daemon.write("list", prefixes + "198.51.100.7");
    daemon.sanctl("set load feed list").ok();
    daemon.apply(r#""sets": {"filed": {"files": ["list"]}}"#);
    assert!(daemon.sanctl("set list filed").ok().contains("198.51.100.7"));

    let load =
        |input: Stdio| run(daemon.sanctl_command(&["set", "load", "other", "-"]).stdin(input));
    let (pipe, mut writer) = std::io::pipe().unwrap();
    std::io::copy(&mut File::open(daemon.path("list")).unwrap(), &mut writer).unwrap();
    drop(writer);
    load(pipe.into()).fails_with("looks cut off");
    load(File::open(daemon.path("list")).unwrap().into()).ok();
}

#[test]
fn a_pipe_that_is_cut_inside_a_prefix_changes_nothing_unless_forced() {
    let (daemon, _client) = start(10_000);
    let whole = feed(10_000);
    daemon.write("cut", &whole[..whole.find("45.9.148.0/24").unwrap() + "45.9.148.0/2".len()]);
    let pipe = |flags: &[&str]| {
        let mut command = daemon.sanctl_command(&["set", "load", "feed", "-"]);
        run(command.args(flags).stdin(File::open(daemon.path("cut")).unwrap()))
    };
    pipe(&[]).fails_with("looks cut off");
    pipe(&["--skip-bad-lines", "--allow-empty"]).fails_with("--force");
    assert_enforces(&daemon, 10_000);

    assert!(pipe(&["--force"]).stderr.contains("warning: -: it looks cut off"));
    assert_eq!(daemon.sanctl("set list feed").ok(), "0.0.0.0/2\n");
    daemon.sanctl("set rollback feed").ok();
    assert_enforces(&daemon, 10_000);
}

#[test]
fn a_load_may_not_lose_over_half_or_cover_far_more() {
    let (daemon, _client) = start(1000);
    for flags in ["", "--dry-run", "--allow-empty", "--confirm-within 1h"] {
        load(&daemon, &feed(499), flags).fails_with("it has 1000, and would have 499");
    }
    let wide = load(&daemon, &(feed(1000) + "2000::/4\n"), "");
    wide.fails_with("its widest new entry is 2000::/4; if that is meant, give --force");
    load(&daemon, &feed(1), "--force --dry-run").ok();
    assert_enforces(&daemon, 1000);

    load(&daemon, &feed(500), "").ok();
    load(&daemon, "", "--allow-empty").ok();
    assert_eq!(listed(&daemon, "feed"), 0);
    for count in [3, 1, 9000] {
        load(&daemon, &feed(count), "").ok();
        assert_enforces(&daemon, count);
    }
}

#[tokio::test]
async fn the_api_has_the_same_guard() {
    let (daemon, _client) = start(1000);
    let api = daemon.client().await;
    let load = |force, confirm_within| {
        let start = v1::load_set_request::Start {
            name: "feed".into(),
            entry_count: 1,
            force,
            confirm_within,
            ..Default::default()
        };
        api.load_set(start, ["45.0.0.0/24".into()].into_iter())
    };
    assert_eq!(refusal(load(false, None).await).0, ErrorReason::SuspectList);
    assert_eq!(refusal(load(true, Some(Default::default())).await).1, "start.confirm_within");
    assert_enforces(&daemon, 1000);
    load(true, None).await.unwrap();
    assert_enforces(&daemon, 1);
}

#[test]
fn a_rollback_skips_loads_that_changed_nothing_and_outlasts_a_restart() {
    let (mut daemon, _client) = start(100);
    daemon.sanctl("set add feed 10.0.0.1").ok();
    load(&daemon, &feed(300), "").ok();
    assert!(load(&daemon, &feed(300), "").ok().contains("unchanged"));
    restart(&mut daemon);
    daemon.sanctl("set rollback feed --dry-run").ok();
    assert_enforces(&daemon, 300);
    for count in [100, 300, 100] {
        daemon.sanctl("set rollback feed").ok();
        assert_enforces(&daemon, count);
    }
    restart(&mut daemon);
    assert_enforces(&daemon, 100);
    daemon.sanctl("set test feed 10.0.0.1").ok();
    daemon.sanctl("set rollback other").fails_with("has no set");
}

#[test]
fn a_load_waits_for_its_confirmation_through_a_restart() {
    let (mut daemon, _client) = start(100);
    let said = load(&daemon, &feed(110), "--confirm-within 1h").ok();
    assert!(said.contains("unless you run `sanctl confirm`"), "{said}");
    let waiting = |daemon: &Daemon| daemon.sanctl("status -o json").json()["waiting_loads"].take();
    let deadline =
        |daemon: &Daemon| waiting(daemon)[0]["confirm_deadline"].to_string()[..20].to_owned();
    let before = deadline(&daemon);
    restart(&mut daemon);
    assert_eq!(deadline(&daemon), before);
    assert!(daemon.sanctl("status").ok().contains("feed  its load rolls back at"));
    load(&daemon, &feed(120), "").fails_with("confirm it or roll it back first");
    load(&daemon, &feed(110), "--confirm-within 1h").ok();
    daemon.sanctl("confirm --owner other").fails_with("waiting to be confirmed");
    daemon.sanctl("rollback").fails_with("sanctl set rollback feed");
    daemon.sanctl("confirm --dry-run").ok();
    assert_eq!(daemon.sanctl("confirm").ok(), "the load of @feed is confirmed\n");
    restart(&mut daemon);
    assert_eq!(waiting(&daemon), json!([]));
    assert_enforces(&daemon, 110);

    for (end, count) in [("set rollback feed", 110), ("set confirm feed", 120)] {
        load(&daemon, &feed(120), "--confirm-within 1h").ok();
        daemon.sanctl(end).ok();
        daemon.sanctl("set confirm feed").fails_with("no load of the set");
        assert_enforces(&daemon, count);
    }

    load(&daemon, &feed(130), "--confirm-within 1h").ok();
    daemon.sanctl(r#"rule add {"dst_port":9,"action":"drop"} --confirm-within 1h"#).ok();
    let both = daemon.sanctl("confirm -o json").json();
    assert_eq!([&both["revision"], &both["sets"]], [&json!(2), &json!(["feed"])]);
}

#[test]
fn an_unconfirmed_load_is_rolled_back_by_the_timer_or_at_the_next_start() {
    let (mut daemon, _client) = start(100);
    load(&daemon, &feed(1000), "--force --confirm-within 100ms").ok();
    eventually("it is rolled back", || listed(&daemon, "feed") == 100);
    daemon.sanctl("confirm").fails_with("waiting to be confirmed");
    assert_enforces(&daemon, 100);

    load(&daemon, &feed(110), "--confirm-within 1h").ok();
    daemon.stop(Signal::SIGKILL);
    let store = rusqlite::Connection::open(daemon.path("state/store.sqlite")).unwrap();
    assert_eq!(store.execute("UPDATE earlier_loads SET wait_until_ms = wait_from_ms", []), Ok(1));
    daemon.start("--interface eth0");
    assert_enforces(&daemon, 100);
}

#[test]
fn a_full_disk_does_not_keep_an_unconfirmed_list_in_force() {
    let (_client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let _disk = Mount::new("tmpfs", "size=1m", daemon.path("state"));
    daemon.start("--interface eth0");
    daemon.apply(&blocking("{}"));
    load(&daemon, &feed(100), "").ok();
    load(&daemon, &feed(110), "--confirm-within 3s").ok();
    std::fs::write(daemon.path("state/filler"), vec![1; 1 << 20]).unwrap_err();
    eventually("it says so", || problems(&daemon).concat().contains("cannot store the rollback"));
    assert_enforces(&daemon, 100);

    std::fs::remove_file(daemon.path("state/filler")).unwrap();
    eventually("it is stored", || problems(&daemon).is_empty());
    restart(&mut daemon);
    assert_enforces(&daemon, 100);
}

#[test]
fn a_load_that_takes_over_from_the_policy_is_guarded_and_undone_too() {
    let (daemon, _client) = Daemon::with_client();
    daemon.write("list", feed(100));
    daemon.apply(&blocking(FILED));
    daemon.sanctl("set rollback feed").fails_with("the policy gives the list");
    load(&daemon, &feed(49), "").fails_with("lose over half");

    let is_from_policy = || summary(&daemon, "feed")["from_policy"] == true;
    load(&daemon, &feed(110), "--confirm-within 1h").ok();
    load(&daemon, &feed(120), "").fails_with("confirm it or roll it back first");
    daemon.sanctl("set rollback feed").ok();
    assert!(is_from_policy());
    load(&daemon, &feed(110), "--confirm-within 100ms").ok();
    eventually("it is rolled back", is_from_policy);
    daemon.apply(&blocking("{}"));
    assert_enforces(&daemon, 100);

    daemon.sanctl("rollback").ok();
    load(&daemon, &feed(110), "--confirm-within 1h").ok();
    daemon.sanctl("set confirm feed").ok();
    assert_enforces(&daemon, 110);
    daemon.sanctl("set rollback feed").ok();
    assert_enforces(&daemon, 100);
}

#[test]
fn an_apply_guards_the_files_and_a_rollback_is_never_refused() {
    let (daemon, _client) = start(1000);
    daemon.write_policy("policy.json", &blocking(FILED));
    let apply = |list: String, flags: &str| {
        daemon.write("list", list);
        daemon.sanctl(&format!("apply -f policy.json {flags}"))
    };
    apply(feed(499), "").fails_with("lose over half");
    apply(feed(1001), "").ok();
    apply(feed(500), "--dry-run").fails_with("give --force");
    apply(feed(1001) + "64.0.0.0/2\n", "").fails_with("far more IPv4 addresses");
    apply(feed(1000) + "45.9.148.0/2", "").fails_with(r#"set "feed": "list" looks cut off"#);
    daemon.sanctl("check -f policy.json").fails_with("looks cut off");
    assert_enforces(&daemon, 1001);

    apply(feed(20), "--force").ok();
    for count in [1001, 20] {
        daemon.sanctl("rollback").ok();
        assert_enforces(&daemon, count);
    }
}

#[test]
fn the_policy_file_keeps_its_last_good_list_until_that_is_forced() {
    let (_client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let arguments = "--interface eth0 --policy policy.json --watch";
    daemon.write_policy("policy.json", &blocking(FILED));
    daemon.write("list", feed(1000));
    daemon.start(arguments);
    let says = |daemon: &Daemon, words: &str| problems(daemon).concat().contains(words);

    daemon.write("list", feed(499));
    eventually("it refuses", || says(&daemon, "lose over half"));
    assert!(says(&daemon, "run `sanctl apply --force -f policy.json`"));
    assert_enforces(&daemon, 1000);

    daemon.stop(Signal::SIGKILL);
    daemon.write("list", feed(999) + "45.9.148.0/2");
    daemon.start(arguments);
    assert!(says(&daemon, "looks cut off"));
    assert_enforces(&daemon, 1000);

    daemon.sanctl("apply --force -f policy.json").ok();
    eventually("the problem is over", || problems(&daemon).is_empty());
    daemon.stop(Signal::SIGKILL);
    daemon.start(arguments);
    assert!(problems(&daemon).is_empty() && listed(&daemon, "feed") == 1);
}

#[test]
fn a_lists_age_counts_from_its_last_load_even_of_the_same_entries() {
    let (_client, server) = Host::pair();
    let mut daemon = Daemon::on(&server);
    let sets = r#""sets": {"feed": {}, "filed": {"files": "filed"}, "inline": {"entries": "::1"}}"#;
    let arguments = format!("--interface eth0 --socket-group {NOBODY}");
    daemon.write("filed", feed(5));
    daemon.start(&arguments);
    daemon.apply(sets);
    load(&daemon, &feed(100), "").ok();
    let age_by_three_days = |daemon: &mut Daemon, arguments: &str| {
        daemon.stop(Signal::SIGKILL);
        let store = rusqlite::Connection::open(daemon.path("state/store.sqlite")).unwrap();
        store.execute("UPDATE load_times SET time_ms = time_ms - 3 * 86400000", []).unwrap();
        daemon.start(arguments);
    };
    age_by_three_days(&mut daemon, &arguments);
    let _exporter = exporter::start(&daemon, "--server unix:socket --timeout 20s");
    let days = |daemon: &Daemon| {
        let Scrape(text) = Scrape::of(&daemon.host);
        let ages = text.lines().filter(|line| line.starts_with("sanitizer_set_list_age_seconds"));
        let seconds = ages.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        Vec::from_iter(seconds.map(|seconds| seconds / 86_400))
    };
    assert_eq!(daemon.sanctl("set list").ok().matches("3days").count(), 2);

    load(&daemon, &feed(1), "").fails_with("lose over half");
    load(&daemon, &feed(100), "--dry-run").ok();
    daemon.sanctl("set delete feed 45.0.99.0/24").ok();
    daemon.sanctl(r#"rule add {"dst_port":9,"action":"drop"}"#).ok();
    assert_eq!(days(&daemon), [3, 3]);
    load(&daemon, &feed(101), "").ok();
    assert_eq!(days(&daemon), [0, 3]);
    daemon.sanctl("set rollback feed").ok();
    assert_eq!(days(&daemon), [3, 3]);
    assert!(load(&daemon, &feed(99), "").ok().contains("unchanged"));
    daemon.apply(sets);
    assert_eq!(days(&daemon), [0, 0]);

    for loaded in [3, 6] {
        age_by_three_days(&mut daemon, &format!("{arguments} --policy applied.json"));
        assert_eq!(days(&daemon), [loaded, 0]);
    }
}
