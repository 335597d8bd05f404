//! Events on their way to sockets, through restarts, and to clients that resume.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener};

use nix::sys::signal::Signal;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::exporter::{self, NOBODY, Scrape};
use sanitizer_tests::hosts::{Host, Mount};
use sanitizer_tests::program::{PATIENCE, eventually};
use sanitizer_tests::replay::{read_eve, sid};
use serde_json::Value;

use crate::support::{BLOCK_PORT_9, datagram_with, problems, refusal, signatures};

const START: &str = "--interface eth0 --signatures test.rules --policy policy.json";

struct Lab {
    daemon: Daemon,
    client: Host,
}

impl Lab {
    /// Its daemon is not yet started.
    fn new() -> Self {
        let (client, server) = Host::pair();
        let daemon = Daemon::on(&server);
        daemon.write("test.rules", signatures(1..=9));
        daemon.write_policy("policy.json", BLOCK_PORT_9);
        Self { daemon, client }
    }

    fn started() -> Self {
        let mut lab = Self::new();
        lab.daemon.start(START);
        lab
    }

    fn restart(&mut self, signal: Signal) {
        self.daemon.stop(signal);
        self.daemon.start(START);
    }

    fn raise(&self, sid: u64) {
        self.client.wire("eth0").send(&datagram_with(7, format!("attack-{sid}.").as_bytes()));
        eventually("it has alerted", || self.sids("events --json --last 1") == [sid]);
    }

    fn sids(&self, command: &str) -> Vec<u64> {
        sids(&self.daemon.sanctl(command).ok())
    }

    /// The sids behind the cursor in a file, and the warnings.
    fn resume(&self) -> (Vec<u64>, String) {
        let mut command =
            self.daemon.sanctl_command(&["events", "--json", "--cursor-file", "cursor"]);
        let output = command.output().unwrap();
        let [lines, warnings] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(output.status.success(), "{warnings}");
        (sids(&lines), warnings)
    }

    fn has_problem(&self, words: &str) -> bool {
        problems(&self.daemon).iter().any(|problem| problem.contains(words))
    }
}

fn sids(lines: &str) -> Vec<u64> {
    lines.lines().map(|line| sid(&line.parse().unwrap())).collect()
}

#[tokio::test]
async fn a_client_that_skips_the_sequences_it_has_seen_gets_each_alert_once() {
    let mut lab = Lab::started();
    let (mut highest, mut taken) = (0, Vec::new());
    let ends = [(Signal::SIGTERM, false), (Signal::SIGKILL, false), (Signal::SIGKILL, true)];
    for (round, (signal, loses_state)) in (0..).zip(ends.into_iter().chain([ends[0]])) {
        lab.raise(2 * round + 1);
        lab.raise(2 * round + 2);
        let request = v1::WatchAlertsRequest { last: 100, follow: false };
        let mut stream = lab.daemon.client().await.alerts().watch_alerts(request).await.unwrap();
        while let Some(message) = stream.get_mut().message().await.unwrap() {
            assert_eq!(message.alerts_lost, 0);
            for alert in message.alerts {
                if alert.sequence > highest {
                    taken.push(alert.sid);
                    highest = alert.sequence;
                }
            }
        }
        lab.daemon.stop(signal);
        if loses_state {
            fs::remove_dir_all(lab.daemon.path("state")).unwrap();
        }
        lab.daemon.start(START);
    }
    assert_eq!(taken, Vec::from_iter(1..=8));
    assert_eq!(lab.sids("alerts -o json"), [7, 8]);
}

#[test]
fn sanctl_resumes_across_restarts_and_warns_only_where_events_may_be_missing() {
    let mut lab = Lab::started();
    lab.raise(1);
    assert_eq!(lab.resume(), (vec![1], String::new()));
    lab.raise(2);
    lab.restart(Signal::SIGTERM);
    lab.raise(3);
    assert_eq!(lab.resume(), (vec![2, 3], String::new()));
    assert_eq!(lab.resume(), (vec![], String::new()));

    lab.raise(4);
    lab.restart(Signal::SIGKILL);
    let (sids, warnings) = lab.resume();
    assert!(sids == [4] && warnings.contains("may be missing"), "{sids:?} {warnings}");
    assert_eq!(lab.resume(), (vec![], String::new()));
    assert_eq!(lab.sids("alerts -o json"), [1, 2, 3, 4]);
    for entry in lab.daemon.path("state/events").read_dir().unwrap() {
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    let other = Lab::started();
    other.raise(5);
    fs::copy(lab.daemon.path("cursor"), other.daemon.path("cursor")).unwrap();
    let (sids, warnings) = other.resume();
    assert!(sids == [5] && warnings.contains("may be missing"), "{sids:?} {warnings}");
}

#[tokio::test]
async fn filters_choose_events_and_a_follower_keeps_its_cursor_fresh() {
    let lab = Lab::started();
    [1, 2, 3].into_iter().for_each(|sid| lab.raise(sid));
    let chosen = |flags| lab.sids(&format!("events -o json {flags}"));
    assert_eq!(chosen("--type alert --type dns --sid 1,2 --last 1"), [2]);
    assert_eq!(chosen("--interface eth0 --address 0.0.0.0/0"), [1, 2, 3]);
    for flags in ["--type flow", "--interface eth1", "--address 203.0.113.1"] {
        assert_eq!(chosen(flags), [0; 0], "{flags}");
    }
    let table = lab.daemon.sanctl("events --last 1").ok();
    assert!(table.starts_with("TIME") && table.ends_with("allowed 3 Rule 3\n"), "{table}");
    lab.daemon.sanctl("events --type alerts").fails_with("alert, drop");
    lab.daemon.sanctl("events --address host").fails_with("neither an address nor a prefix");

    let mut service = lab.daemon.client().await.events();
    let bad = v1::WatchEventsRequest { cursor: "17".into(), ..Default::default() };
    assert_eq!(
        refusal(service.watch_events(bad).await),
        (ErrorReason::InvalidField, "cursor".into())
    );
    let filter = Some(v1::EventFilter { sids: vec![5], ..Default::default() });
    let request = v1::WatchEventsRequest { filter, follow: true, ..Default::default() };
    let mut stream = service.watch_events(request).await.unwrap().into_inner();
    let mut next =
        async || tokio::time::timeout(PATIENCE, stream.message()).await.unwrap().unwrap().unwrap();
    let first = next().await;
    lab.raise(4);
    let second = next().await;
    assert!(first.events.is_empty() && second.events.is_empty() && first.cursor != second.cursor);
    lab.raise(5);
    let event = next().await.events.remove(0);
    assert_eq!((&*event.r#type, &*event.interface, event.dst_port), ("alert", "eth0", Some(7)));
    assert_eq!(sid(&event.eve_json.parse().unwrap()), 5);
}

#[test]
fn all_outputs_get_the_same_lines_and_none_waits_for_an_absent_one() {
    let mut lab = Lab::new();
    fs::create_dir(lab.daemon.path("etc")).unwrap();
    let syslog = UnixDatagram::bind(lab.daemon.path("etc/syslog")).unwrap();
    syslog.set_read_timeout(Some(PATIENCE)).unwrap();
    lab.daemon.write("etc/settings.toml", "eve-socket = ['late']\neve-syslog = 'syslog'");
    lab.daemon.start(&format!("{START} --eve eve.json --config etc/settings.toml"));
    eventually("the consumer is missed", || lab.has_problem("cannot be written to the socket"));
    lab.raise(1);
    eventually("it is in the file", || read_eve(&lab.daemon.path("eve.json")).len() == 1);
    let line = fs::read_to_string(lab.daemon.path("eve.json")).unwrap();

    let mut bytes = [0; 4096];
    let length = syslog.recv(&mut bytes).unwrap();
    let expected = format!("<134>sanitizerd[{}]: {}", lab.daemon.pid(), line.trim_end());
    assert_eq!(str::from_utf8(&bytes[..length]).unwrap(), expected);

    let (stream, _) = UnixListener::bind(lab.daemon.path("etc/late")).unwrap().accept().unwrap();
    assert_eq!(BufReader::new(stream).lines().next().unwrap().unwrap(), line.trim_end());
    eventually("all is well", || problems(&lab.daemon).is_empty());
}

#[test]
fn a_full_state_disk_costs_only_the_journals_copy_and_that_is_counted() {
    let mut lab = Lab::new();
    let _disk = Mount::new("tmpfs", "size=1m", lab.daemon.path("state"));
    lab.daemon.start(&format!("{START} --socket-group {NOBODY}"));
    lab.raise(1);
    assert_eq!(lab.resume().0, [1]);
    let filler = lab.daemon.path("state/filler");
    fs::write(&filler, vec![0; 2 << 20]).unwrap_err();
    lab.raise(2);
    eventually("it says so", || lab.has_problem("its disk is nearly full"));
    assert!(lab.has_problem("the journal of events has lost events lately: 1 alerts"));
    let losses = lab.daemon.stats()["ids"]["events"]["losses"].take();
    assert_eq!(
        losses[1],
        r#"{"output": "journal", "alerts": 1, "records": 0}"#.parse::<Value>().unwrap()
    );
    {
        let _exporter = exporter::start(&lab.daemon, "--server a=unix:socket --timeout 20s");
        Scrape::of(&lab.daemon.host).expect(
            r#"events_total{daemon="a",type="alert"} 2
            events_lost_total{daemon="a",output="journal",kind="alert"} 1
            events_lost_total{daemon="a",output="queue",kind="record"} 0"#,
        );
    }

    fs::remove_file(filler).unwrap();
    eventually("there is room again", || !lab.has_problem("nearly full"));
    assert!(lab.daemon.stop(Signal::SIGTERM));
    lab.daemon.start(START);
    lab.raise(3);
    let (sids, warnings) = lab.resume();
    assert_eq!(sids, [3]);
    assert!(
        warnings.contains("1 alerts are missing") && !warnings.contains("may be"),
        "{warnings}"
    );
    assert_eq!(lab.sids("alerts -o json"), [1, 3]);
}
