//! Alerts from live traffic, on their way to the EVE file and to `sanctl`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::process::Stdio;

use nix::sys::signal::Signal;
use sanitizer_api::v1;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::{Host, Mount};
use sanitizer_tests::program::eventually;
use sanitizer_tests::replay::{read_eve, sid};
use serde_json::{Value, json};

use crate::support::{signature, signatures};

struct Watched {
    daemon: Daemon,
    sender: UdpSocket,
    _client: Host,
    _disk: Mount,
    /// Without it the server would answer with ICMP errors, which quote the datagram.
    _listener: UdpSocket,
}

impl Watched {
    fn by(rules: &str) -> Self {
        let (client, server) = Host::pair();
        let mut daemon = Daemon::on(&server);
        let _disk = Mount::new("tmpfs", "size=64k", daemon.path("logs"));
        daemon.write("test.rules", rules);
        daemon.start("--interface eth0 --signatures test.rules --eve logs/eve.json");
        let _listener = server.bind_udp("0.0.0.0:9");
        let sender = client.bind_udp("192.0.2.1:4000");
        Self { daemon, sender, _client: client, _disk, _listener }
    }

    fn send(&self, sid: u32) {
        self.sender.send_to(format!("attack-{sid}.").as_bytes(), "192.0.2.2:9").unwrap();
    }

    /// Returns once the alert is in the streams, which it reaches after the file.
    fn raise(&self, sid: u32) {
        let before = self.alerts("").len();
        self.send(sid);
        eventually("it has alerted", || self.alerts("").len() > before);
    }

    fn alerts(&self, flags: &str) -> Vec<Value> {
        let lines = self.daemon.sanctl(&format!("alerts -o json {flags}")).ok();
        lines.lines().map(|line| line.parse().unwrap()).collect()
    }

    fn logged(&self, name: &str) -> Vec<u64> {
        read_eve(&self.daemon.path("logs").join(name)).iter().map(sid).collect()
    }

    fn counts(&self) -> Value {
        self.daemon.sanctl("alerts --counts -o json").json()
    }
}

#[tokio::test]
async fn the_file_the_stream_and_sanctl_agree_and_keep_text_escaped() {
    let hostile = signature(2, "priority:1;").replace("Rule 2", "\x1b[2J\u{9b}\u{202e}\\\"");
    let watched = Watched::by(&(signatures(1..=1) + &hostile));
    [1, 1, 2].into_iter().for_each(|sid| watched.raise(sid));
    let (daemon, path) = (&watched.daemon, watched.daemon.path("logs/eve.json"));
    let logged = read_eve(&path);
    assert_eq!(logged[2]["alert"]["signature"], "\x1b[2J\u{9b}\u{202e}\"");
    assert_eq!(
        (&watched.alerts("")[..], &watched.alerts("--last 2")[..]),
        (&logged[..], &logged[1..])
    );
    assert_eq!(watched.counts()["by_severity"], json!({"1": 1, "3": 2}));
    let [table, lines] = ["alerts", "alerts -o json"].map(|command| daemon.sanctl(command).ok());
    for shown in [table, lines, fs::read_to_string(&path).unwrap()] {
        assert!(shown.is_ascii() && !shown.contains('\x1b') && shown.contains("[2J"), "{shown}");
    }

    let request = v1::WatchAlertsRequest { last: 2, follow: false };
    let mut stream =
        daemon.client().await.alerts().watch_alerts(request).await.unwrap().into_inner();
    let [before, alert] = &stream.message().await.unwrap().unwrap().alerts[..] else { panic!() };
    assert_eq!(alert.sequence, before.sequence + 1);
    assert_eq!((alert.gid, alert.sid, alert.severity, alert.protocol), (1, 2, 1, 17));
    assert_eq!(alert.message, logged[2]["alert"]["signature"]);
    assert_eq!((&*alert.interface, &*alert.src, alert.dst_port), ("eth0", "192.0.2.1", Some(9)));
    assert!(stream.message().await.unwrap().is_none());
}

#[test]
fn follow_prints_each_alert_as_it_comes_and_fails_when_the_daemon_stops() {
    let mut watched = Watched::by(&signatures(1..=2));
    watched.raise(1);
    let mut command = watched.daemon.sanctl_command(&["alerts", "--follow"]);
    let mut sanctl = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(sanctl.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().starts_with("TIME"));
    watched.raise(2);
    let row = lines.next().unwrap();
    let cells: Vec<_> = row.split_whitespace().skip(1).collect();
    assert_eq!(cells.join(" "), "3 allowed 2 udp 192.0.2.1:4000 192.0.2.2:9 Rule 2");
    assert!(watched.daemon.stop(Signal::SIGTERM));
    assert_eq!(sanctl.wait().unwrap().code(), Some(1));
}

#[test]
fn the_file_is_opened_again_on_a_signal_or_a_rotation_which_reloads_nothing() {
    let watched = Watched::by(&signatures(1..=3));
    let path = |name| watched.daemon.path("logs").join(name);
    watched.daemon.write("test.rules", signatures(4..=6));
    watched.raise(1);
    fs::rename(path("eve.json"), path("first")).unwrap();
    watched.daemon.signal(Signal::SIGUSR1);
    eventually("there is a new file", || path("eve.json").exists());
    watched.raise(2);
    fs::rename(path("eve.json"), path("second")).unwrap();
    watched.raise(3);
    assert_eq!(["first", "second", "eve.json"].map(|name| watched.logged(name)), [[1], [2], [3]]);
}

#[test]
fn a_full_disk_leaves_whole_lines_and_a_count_of_the_rest() {
    let watched = Watched::by(&signatures(1..=2));
    let (daemon, filler) = (&watched.daemon, watched.daemon.path("logs/filler"));
    watched.raise(1);
    fs::write(&filler, vec![0; 1 << 20]).unwrap_err();
    (0..200).for_each(|_| watched.send(1));
    eventually("all are in the stream", || watched.alerts("").len() == 201);
    let text = fs::read_to_string(daemon.path("logs/eve.json")).unwrap();
    let written = text.lines().count();
    assert!(text.ends_with("}\n") && written < 201);
    assert_eq!(watched.counts()["lost_write_failed"], 201 - written);
    assert!(daemon.sanctl("status").ok().contains("alerts cannot be written"));

    fs::remove_file(filler).unwrap();
    watched.raise(2);
    assert_eq!(watched.logged("eve.json"), [vec![1; written], vec![2]].concat());
    let status = daemon.sanctl("status").ok();
    assert!(!status.contains("cannot be written") && status.contains("lost alerts"), "{status}");
}

#[test]
fn overrides_and_the_hosts_addresses_reach_the_traffic() {
    let at_home = signature(3, "").replace("-> any", "-> $HOME_NET");
    let watched = Watched::by(&format!("{}#{}{at_home}", signatures(1..=1), signatures(2..=2)));
    let daemon = &watched.daemon;
    daemon.sanctl("signatures disable 1").ok();
    daemon.sanctl("signatures enable 2").ok();
    watched.send(1);
    watched.raise(2);
    watched.raise(3);
    assert_eq!(watched.logged("eve.json"), [2, 3]);

    let is_home = || daemon.sanctl("signatures status").ok().contains("203.0.113.9/32");
    daemon.host.shell("ip address add 203.0.113.9/24 dev eth0");
    eventually("the address is in HOME_NET", is_home);
    daemon.host.shell("ip address delete 203.0.113.9/24 dev eth0");
    eventually("it is not any more", || !is_home());
}
