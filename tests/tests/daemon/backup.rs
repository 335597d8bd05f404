//! `sanctl backup`.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::Signal;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::eventually;

use crate::credentials::{beside, connect, secured_daemon};
use crate::support::{BLOCK_PORT_9, create, many_rules, names, refusal, rule};

/// Another daemon, started from a backup.
fn restored(backup: &[u8]) -> Daemon {
    let mut daemon = Daemon::on(&Host::create());
    fs::create_dir(daemon.path("state")).unwrap();
    daemon.write("state/store.sqlite", backup);
    daemon.start("--interface lo");
    daemon
}

#[tokio::test(flavor = "multi_thread")]
async fn each_backup_under_a_writer_is_whole_and_has_all_that_was_acknowledged() {
    let (daemon, _client) = Daemon::with_client();
    let (api, written) = (daemon.client().await, Arc::new(AtomicUsize::new(0)));
    let counted = written.clone();
    let writer = tokio::spawn(async move {
        for index in 0.. {
            api.policy().create_rule(create(rule(&format!("w{index}"), 1))).await.unwrap();
            counted.fetch_add(1, SeqCst);
        }
    });
    let mut backups = Vec::new();
    for round in 0..80 {
        eventually("the writer goes on", || written.load(SeqCst) > round);
        let before = written.load(SeqCst);
        daemon.sanctl(&format!("backup {round}.backup")).ok();
        backups.push((daemon.path(&format!("{round}.backup")), before..=written.load(SeqCst) + 1));
    }
    assert!(!writer.is_finished());
    writer.abort();

    let check = "import sqlite3, sys
for path in sys.argv[1:]: print(*sqlite3.connect(path).execute('PRAGMA integrity_check').fetchone())";
    let mut python = std::process::Command::new("python3");
    python.args(["-c", check]).args(backups.iter().map(|(path, _)| path));
    assert_eq!(sanitizer_tests::program::run(&mut python).ok(), "ok\n".repeat(80));
    for (path, counts) in backups.iter().step_by(20) {
        let names = names(&restored(&fs::read(path).unwrap()).client().await, "").await;
        assert!(counts.contains(&names.len()), "{} rules, and not {counts:?}", names.len());
        assert!(names.iter().enumerate().all(|(index, name)| *name == format!("w{index}")));
    }
}

#[tokio::test]
async fn a_reader_that_stalls_holds_up_no_commit_and_gets_the_store_as_it_was() {
    let (daemon, _client) = Daemon::with_client();
    let describe = |rule| v1::Rule { description: "x".repeat(4000), ..rule };
    let rules = many_rules(3000).into_iter().map(describe).collect();
    let api = daemon.client().await;
    api.apply(v1::Policy { rules, ..Default::default() }, Default::default()).await.unwrap();

    let download =
        async || daemon.client().await.daemon().create_backup(v1::CreateBackupRequest {}).await;
    let mut stalled = Vec::new();
    for _ in 0..4 {
        stalled.push(download().await.unwrap().into_inner());
    }
    assert_eq!(refusal(download().await).0, ErrorReason::LimitExceeded);
    daemon.apply(BLOCK_PORT_9);

    let mut file = Vec::new();
    while let Some(part) = stalled[0].message().await.unwrap() {
        file.extend(part.content);
    }
    assert_eq!(names(&restored(&file).client().await, "").await.len(), 3000);
}

#[test]
fn the_file_is_private_and_a_failure_leaves_the_old_one() {
    let (mut daemon, _client) = Daemon::with_client();
    daemon.apply(BLOCK_PORT_9);
    fs::create_dir(daemon.path("saved")).unwrap();
    daemon.write("saved/backup", "older");
    symlink("saved/backup", daemon.path("link")).unwrap();
    let summary = daemon.sanctl("backup link -o json").json();
    let file = daemon.path("saved/backup").metadata().unwrap();
    assert_eq!((file.mode() & 0o777, &summary["size_bytes"]), (0o600, &file.len().into()));
    let good = fs::read(daemon.path("link")).unwrap();
    assert!(daemon.sanctl_command(&["backup", "-"]).output().unwrap().stdout == good);

    daemon.sanctl("backup saved").fails_with("not a regular file");
    daemon.sanctl("backup absent/backup").fails_with("No such file");
    daemon.sanctl("backup state/store.sqlite").fails_with("a running daemon's store");

    // The new change counter has the daemon read the file again.
    let store = fs::File::options().write(true).open(daemon.path("state/store.sqlite")).unwrap();
    store.write_all_at(&[0x55; 4096], 4096).unwrap();
    store.write_all_at(&[0x55; 4], 24).unwrap();
    daemon.sanctl("backup link").fails_with("is damaged");
    daemon.stop(Signal::SIGTERM);
    daemon.sanctl("backup link").fails_with("socket");
    assert!(fs::read(daemon.path("link")).unwrap() == good);
    assert_eq!(daemon.path("saved").read_dir().unwrap().count(), 1);
}

#[test]
fn only_an_unlimited_admin_gets_one() {
    let (daemon, authority) = secured_daemon();
    beside(&daemon, async {
        let download = async |name| {
            let client = connect(&authority.certified(name)).await.unwrap();
            client.daemon().create_backup(v1::CreateBackupRequest {}).await.map(drop)
        };
        for name in ["viewer", "controller", "banner"] {
            assert_eq!(refusal(download(name).await).0, ErrorReason::NotAllowed, "{name}");
        }
        download("admin").await.unwrap();
    });
}
