//! What is too large, too deep or endless is refused, and the manual has the limits right.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use sanitizer_api::Client;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::exporter::{Background, NOBODY};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{PATIENCE, built, eventually, run};

use crate::credentials::{beside, connect, secured_daemon};
use crate::support::{BLOCK_PORT_9, many_rules, names, read, refusal};

/// The value of a constant that is a number, a shifted number, or seconds.
fn constant(file: &str, name: &str) -> u64 {
    let source = read(&format!("crates/{file}"));
    let declared = source.split_once(&format!(" {name}: "));
    let (_, rest) = declared.unwrap_or_else(|| panic!("{file} has no {name}"));
    let value = rest.split(['=', ';']).nth(1).unwrap().replace("Duration::from_secs", "");
    let number = |text: &str| text.replace([' ', '_', '(', ')'], "").parse::<u64>().unwrap();
    value.split("<<").map(number).reduce(|base, shift| base << shift).unwrap()
}

#[test]
fn the_manual_gives_the_limits_that_the_code_has() {
    let page = read("docs/limits.md");
    let cells = page.lines().filter_map(|row| row.strip_suffix(" --> |")?.rsplit_once("| "));
    assert!(cells.clone().count() > 60);
    for (row, cell) in cells {
        let (shown, place) = cell.split_once(" <!-- ").unwrap();
        let (number, unit) = shown.split_once(' ').unwrap_or((shown, ""));
        let shift = match unit {
            "KiB" => 10,
            "MiB" => 20,
            _ => 0,
        };
        let (file, name) = place.split_once(' ').unwrap();
        let stated = number.replace(',', "").parse::<u64>().unwrap() << shift;
        assert_eq!(stated, constant(file, name), "{row}");
    }
}

#[test]
fn an_endless_file_is_refused_in_bounded_memory() {
    let daemon = Daemon::on(&Host::create());
    daemon.write("endless-set.json", r#"{"version": "1", "sets": {"a": {"files": "/dev/zero"}}}"#);
    let serve = "sanitizerd --interface lo --ephemeral --listen 127.0.0.1:7000";
    for (line, mebibytes) in [
        ("sanctl check -f /dev/zero".to_owned(), 256),
        ("sanctl check -f -".into(), 256),
        ("sanctl check -f endless-set.json".into(), 512),
        ("sanctl check --signatures /dev/zero".into(), 256),
        ("sanctl set load a -".into(), 512),
        ("sanctl status --token-file /dev/zero".into(), 4),
        ("sanctl status --ca /dev/zero".into(), 4),
        ("sanctl fleet status --etcd etcd://127.0.0.1:7000/a --etcd-ca /dev/zero".into(), 4),
        ("sanitizerd --config /dev/zero".into(), 4),
        (format!("{serve} --insecure-plaintext --access /dev/zero"), 4),
        (format!("{serve} --access a --tls-cert /dev/zero --tls-key /dev/zero"), 4),
        ("sansock --listen udp:127.0.0.1:7000 --policy /dev/zero -- true".into(), 256),
    ] {
        let (program, arguments) = line.split_once(' ').unwrap();
        let mut command = Command::new("prlimit");
        command.args(["--data=1500000000", "--cpu=30"]).arg(built(program));
        command.args(arguments.split(' ')).stdin(fs::File::open("/dev/zero").unwrap());
        command.current_dir(daemon.path("")).env("SANCTL_SERVER", daemon.server());
        let finished = daemon.host.enter(|| run(&mut command));
        let is_named = finished.stderr.contains(&format!("the limit of {mebibytes} MiB"));
        assert!(is_named && matches!(finished.status, Some(1 | 2)), "{line}: {finished:?}");
    }
}

#[tokio::test]
async fn a_request_that_is_too_large_changes_nothing() {
    let (daemon, _client) = Daemon::with_client();
    let api = daemon.client().await;
    daemon.apply(BLOCK_PORT_9);
    let policy = |rules| v1::Policy { rules, ..Default::default() };
    let wordy = |count| {
        let describe = |rule| v1::Rule { description: "x".repeat(4096), ..rule };
        policy(many_rules(count).into_iter().map(describe).collect())
    };
    let whole = |policy| v1::ApplyPolicyRequest { policy: Some(policy), options: None };

    let status = api.policy().apply_policy(whole(wordy(1024))).await.unwrap_err();
    assert!(status.message().contains("the limit is: 4194304"), "{status:?}");
    let status = api.apply(wordy(16_384), Default::default()).await.unwrap_err();
    assert!(status.message().contains("the limit of 67108864 bytes"), "{status:?}");
    let status = api.upload_signatures("a", &[("a", &vec![0; 65 << 20])], Default::default()).await;
    assert_eq!(refusal(status), (ErrorReason::LimitExceeded, "start.files".into()));

    // These are small on the wire, and not in memory.
    let hollow = whole(policy(vec![Default::default(); 200_001]));
    let writes = vec![Default::default(); 200_001];
    let batch = v1::BatchWriteRulesRequest { writes, ..Default::default() };
    for status in [
        api.policy().apply_policy(hollow).await.unwrap_err(),
        api.policy().batch_write_rules(batch).await.unwrap_err(),
    ] {
        assert!(status.message().contains("more rules than the limit of 200000"), "{status:?}");
    }
    assert_eq!(names(&api, "").await, ["blocked"]);
}

#[tokio::test]
async fn a_stream_too_many_is_refused_and_other_calls_go_on() {
    let (daemon, _client) = Daemon::with_client();
    let (api, mut open) = (daemon.client().await, Vec::new());
    let watch = async || api.policy().watch_policy(v1::WatchPolicyRequest::default()).await;
    for _ in 0..256 {
        open.push(watch().await.unwrap());
    }
    assert_eq!(refusal(watch().await).0, ErrorReason::LimitExceeded);
    api.daemon().get_status(v1::GetStatusRequest {}).await.unwrap();
}

#[test]
fn read_only_and_limited_clients_leave_streams_to_admins() {
    let (daemon, authority) = secured_daemon();
    beside(&daemon, async {
        let watch =
            async |api: &Client| api.policy().watch_policy(v1::WatchPolicyRequest::default()).await;
        let viewer = connect(&authority.with_token("viewer-token")).await.unwrap();
        let mut open = Vec::new();
        for _ in 0..192 {
            open.push(watch(&viewer).await.unwrap());
        }
        assert_eq!(refusal(watch(&viewer).await).0, ErrorReason::LimitExceeded);
        let limited = connect(&authority.certified("controller")).await.unwrap();
        assert_eq!(refusal(watch(&limited).await).0, ErrorReason::LimitExceeded);
        watch(&daemon.client().await).await.unwrap();
    });
}

#[test]
fn read_only_users_leave_connections_to_admins() {
    let mut daemon = Daemon::on(&Host::create());
    daemon.launcher = "prlimit --nofile=160";
    daemon.start(&format!("--interface lo --socket-group {NOBODY} --read-only-user {NOBODY}"));
    fs::set_permissions(daemon.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let crowd = "import signal, socket, sys
held = [socket.socket(socket.AF_UNIX) for _ in range(160)]
for each in held: each.connect('socket')
print('connected', file=sys.stderr); signal.pause()";
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", crowd]).uid(NOBODY).gid(NOBODY);
    let _crowd = Background::start(&daemon, &mut python, "crowd.log", "connected");
    daemon.apply(BLOCK_PORT_9);
}

#[test]
fn clients_are_told_how_many_calls_a_connection_takes() {
    let mut daemon = Daemon::on(&Host::create());
    daemon.start("--interface lo");
    let mut socket = UnixStream::connect(daemon.path("socket")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    // The first frame has the settings, of which the third is the number of streams.
    let mut header = [0; 9];
    socket.read_exact(&mut header).unwrap();
    let mut settings = vec![0; header[2].into()];
    socket.read_exact(&mut settings).unwrap();
    assert!(settings.chunks(6).any(|setting| setting == [0, 3, 0, 0, 4, 0]), "{settings:?}");
}

#[test]
fn idle_connections_to_the_unix_socket_leave_the_daemon_its_descriptors() {
    let mut daemon = Daemon::on(&Host::create());
    daemon.launcher = "prlimit --nofile=140";
    daemon.start("--interface lo");
    daemon.write_policy("block.json", BLOCK_PORT_9);
    daemon.sanctl("apply -f block.json --confirm-within 1s").ok();
    let connect = |_| UnixStream::connect(daemon.path("socket")).unwrap();
    let idle: Vec<_> = (0..150).map(connect).collect();
    eventually("it is rolled back", || daemon.log().contains("roll back to an empty policy"));
    drop(idle);
    daemon.sanctl("status").ok();
}
