//! Real clients call real servers through a running daemon. Suricata reads a capture of that.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{PATIENCE, holds_within};
use sanitizer_tests::random::Random;
use sanitizer_tests::replay::{read_eve, sid};
use sanitizer_tests::services::Services;

use crate::alerts::Alerts;
use crate::trial::Trial;

const RULES: &str = include_str!("live.rules");

/// Each sends the file `$1` to the server, under the name `$2`, and is the only one with its sid.
const UPLOADS: [(u64, &str); 5] = [
    (4, "curl -fsS --http2-prior-knowledge -T $1 http://192.0.2.2/incoming/$2"),
    (
        24,
        "swaks -S -s 192.0.2.2 -f eve@a.example -t bob@b.example --helo mail.example \
          --h-Subject Invoice --body 'See http://evil.example/pay' --attach-name $2 --attach @$1",
    ),
    (32, "lftp -c \"open 192.0.2.2; put $1 -o incoming/$2\""),
    (42, "smbclient -s /dev/null -U mal%secret //192.0.2.2/files -c \"put $1 incoming/$2\""),
    (
        42,
        "smbclient -s /dev/null -U mal%secret --option=clientminprotocol=NT1 -m NT1 \
          //192.0.2.2/files -c \"put $1 incoming/$2\"",
    ),
];

const DOWNLOADS: &str = "
    curl -fsS --http2-prior-knowledge --compressed -H Host:web.example 'http://192.0.2.2/page.txt?q=evil' | cmp - files/page.txt
    curl -fsS ftp://192.0.2.2/page.txt | cmp - files/page.txt
    curl -fsS --ftp-port 192.0.2.1 ftp://192.0.2.2/page.txt | cmp - files/page.txt
    smbclient -s /dev/null -N //192.0.2.2/files -c 'get page.txt /run/page.txt'; cmp /run/page.txt files/page.txt
    rpcclient -s /dev/null -N -U % 192.0.2.2 -c netshareenumall | grep files";

/// Fetches a page from the server with the name `$1`.
const QUIC: &str = "
    echo 192.0.2.2 $1 >/run/hosts; mount --bind /run/hosts /etc/hosts
    gtlsclient --quiet --exit-on-all-streams-close --download /run $1 443 https://$1/page.txt
    cmp /run/page.txt files/page.txt";

struct Site {
    services: Services,
    daemon: Daemon,
    client: Host,
}

impl Site {
    fn open(placement: &str, rules: &str) -> Self {
        let (client, server) = Host::pair();
        for host in [&client, &server] {
            host.shell("ethtool -K eth0 tso off gso off tx-udp-segmentation off");
        }
        let mut daemon = Daemon::on(&server);
        daemon.write("test.rules", rules);
        daemon.start(&format!(
            "--interface eth0 --ids {placement} --signatures test.rules --eve eve"
        ));
        let (services, mut random) = (Services::start(&client, &server), Random::new(0));
        // They are longer than what is inspected, so their ends are bypassed.
        for (name, start) in [("files/page.txt", "an evil page"), ("bad", "MZevil"), ("good", "MZ")]
        {
            let rest = (0..300_000).map(|_| random.below(256) as u8);
            fs::write(services.path(name), Vec::from_iter(start.bytes().chain(rest))).unwrap();
        }
        Self { services, daemon, client }
    }

    /// Whether a script succeeds within so many seconds.
    fn succeeds(&self, script: &str, arguments: &str, seconds: u64) -> bool {
        let name = format!("script {arguments}");
        fs::write(self.services.path(&name), script).unwrap();
        let finished =
            self.services.call(&format!("timeout {seconds} bash -e '{name}' {arguments}"));
        println!("{script}: {finished:?}");
        finished.status == Some(0)
    }

    fn call(&self, script: &str, arguments: &str) {
        assert!(self.succeeds(script, arguments, PATIENCE.as_secs()));
    }

    fn alerts(&self) -> Vec<serde_json::Value> {
        read_eve(&self.daemon.path("eve"))
    }
}

/// Captures what the client sends and receives.
struct Recorder {
    tcpdump: Child,
    file: PathBuf,
}

impl Recorder {
    fn start(site: &Site) -> Self {
        let (mut command, file) = (Command::new("tcpdump"), site.services.path("capture"));
        command.args("-i eth0 -B 65536 -s 4096 -Z root --immediate-mode -w".split(' ')).arg(&file);
        let mut tcpdump = site.client.enter(|| command.stderr(Stdio::piped()).spawn()).unwrap();
        let mut lines = BufReader::new(tcpdump.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("listening on")));
        Self { tcpdump, file }
    }

    fn finish(mut self) -> Vec<u8> {
        kill(Pid::from_raw(self.tcpdump.id() as i32), Signal::SIGINT).unwrap();
        self.tcpdump.wait().unwrap();
        fs::read(&self.file).unwrap()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        _ = self.tcpdump.kill();
        _ = self.tcpdump.wait();
    }
}

fn gives_suricatas_alerts(placement: &str) {
    let mut site = Site::open(placement, RULES);
    let recorder = Recorder::start(&site);
    for (index, (_, upload)) in UPLOADS.iter().enumerate() {
        site.call(upload, &format!("bad {index}-tool.exe"));
    }
    site.call(DOWNLOADS, "");
    site.call(QUIC, "quic.example");

    let trial = Trial::new(&recorder.finish(), RULES);
    let theirs = trial.suricata();
    let raised = BTreeSet::from_iter(theirs.iter().map(sid));
    assert_eq!(raised.len(), RULES.matches("sid:").count(), "Suricata has raised only {raised:?}");
    holds_within(PATIENCE, || site.alerts().len() >= theirs.len());
    assert!(site.daemon.count("/ids/interests/none") > 0, "nothing has stayed in the kernel");
    site.daemon.stop(Signal::SIGTERM);
    let [ours, theirs] = [site.alerts(), theirs].map(|it| Alerts::new(it, &BTreeSet::new()));
    assert_eq!((ours.without(&theirs), theirs.without(&ours)), Default::default());
}

#[test]
fn real_clients_raise_suricatas_alerts_on_a_host() {
    gives_suricatas_alerts("host");
}

#[test]
fn real_clients_raise_suricatas_alerts_inline() {
    gives_suricatas_alerts("inline");
}

#[test]
fn a_drop_stops_each_client_and_no_other() {
    let sids = BTreeSet::from_iter(UPLOADS.iter().map(|it| it.0).chain([10]));
    let has_one = |rule: &&str| sids.iter().any(|sid| rule.contains(&format!("sid:{sid};")));
    let rules = Vec::from_iter(RULES.lines().filter(has_one)).join("\n").replace("alert ", "drop ");
    let site = &Site::open("inline", &rules);
    for (index, (_, upload)) in UPLOADS.iter().enumerate() {
        site.call(upload, &format!("good {index}"));
    }
    site.call(QUIC, "good.example");
    assert_eq!(site.alerts().len(), 0);

    std::thread::scope(|scope| {
        for (index, (_, upload)) in UPLOADS.iter().enumerate() {
            scope.spawn(move || assert!(!site.succeeds(upload, &format!("bad {index}-bad"), 8)));
        }
        assert!(!site.succeeds(QUIC, "quic.example", 8));
    });
    let alerts = site.alerts();
    assert_eq!(BTreeSet::from_iter(alerts.iter().map(sid)), sids);
    assert!(alerts.iter().all(|alert| alert["alert"]["action"] == "blocked"), "{alerts:?}");
    // The second is the first in Base64.
    assert_eq!(site.services.call("grep -rl -e MZevil -e TVpldmls files").status, Some(1));
}
