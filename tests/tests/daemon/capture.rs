//! `sanctl capture`, and what stock tools make of its output.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sanitizer_api::v1;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::packet::{Packet, SYN, TCP, UDP};
use sanitizer_tests::program::{eventually, run};
use serde_json::{Value, json};

use crate::support::{BLOCK_PORT_9, datagram};

const POLICY: &str = r#""rules": [
    {"name": "no \"9\"\n\u001b[2J", "protocol": "udp", "dst_port": 9, "action": "drop"},
    {"name": "web", "protocol": "tcp", "dst_port": 80, "normalize": ["clamp_mss"], "mss_clamp": 1400},
    {"name": "held", "protocol": "tcp", "dst_port": 81, "action": "offload_af_xdp",
     "normalize": ["clamp_mss"], "mss_clamp": 1400},
    {"name": "watched", "dst_port": 82, "action": "drop", "audit": true}]"#;

/// A `sanctl capture` that is running, with its standard output in the file `stdout`.
struct Running<'a>(&'a Daemon, Child);

impl<'a> Running<'a> {
    fn start(daemon: &'a Daemon, arguments: &str) -> Self {
        Self::with_output(daemon, arguments, File::create(daemon.path("stdout")).unwrap().into())
    }

    fn with_output(daemon: &'a Daemon, arguments: &str, output: Stdio) -> Self {
        let mut command = daemon.sanctl_command(&["capture"]);
        command.args(arguments.split_whitespace()).stdout(output);
        command.stderr(File::create(daemon.path("stderr")).unwrap());
        let running = Self(daemon, command.spawn().unwrap());
        eventually("the capture says something", || running.read("stderr").contains('\n'));
        assert!(
            running.read("stderr").starts_with("capturing on eth0"),
            "{}",
            running.read("stderr")
        );
        running
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path(name)).unwrap()
    }

    /// Waits for its end, and returns its exit status and what it has said.
    fn finish(&mut self) -> (Option<i32>, String) {
        eventually("the capture ends", || self.1.try_wait().unwrap().is_some());
        (self.1.wait().unwrap().code(), self.read("stderr"))
    }

    #[track_caller]
    fn ends_with(&mut self, words: &str) {
        let (status, said) = self.finish();
        assert!(status == Some(0) && said.contains(words), "{status:?} {said}");
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        _ = self.1.kill();
        _ = self.1.wait();
    }
}

fn syn(port: u16, mss: u16) -> Vec<u8> {
    let options = [[2, 4], mss.to_be_bytes()].concat();
    Packet { ports: (40_000, port), flags: SYN, options, ..Packet::v4(TCP) }.frame()
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[test]
fn tshark_reads_a_capture_and_shows_the_reasons() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(POLICY);
    let (wire, began) = (client.wire("eth0"), now());
    let mut capture = Running::start(&daemon, "--address ::ffff:192.0.2.1 --count 4 -w out.pcapng");
    let truncated = Packet { cut: Some(10), ..Packet::v4(TCP) }.frame();
    for (sent, frame) in [datagram(9), truncated, syn(80, 9000), syn(80, 536)].iter().enumerate() {
        let size = || daemon.path("out.pcapng").metadata().unwrap().len();
        let before = size();
        wire.send(frame);
        eventually(&format!("packet {sent} is in the file"), || size() > before);
    }
    capture.ends_with("4 captured, 0 over the rate, 0 lost");
    assert_eq!(daemon.path("out.pcapng").metadata().unwrap().permissions().mode() & 0o077, 0);

    let fields =
        ["frame.time_epoch", "frame.interface_name", "tcp.options.mss_val", "frame.comment"];
    let mut tshark = Command::new("tshark");
    tshark
        .args(["-n", "-T", "json", "-r", "-"])
        .stdin(File::open(daemon.path("out.pcapng")).unwrap());
    let shown = run(tshark.args(fields.iter().flat_map(|field| ["-e", field]))).json();
    let row = |packet: &Value| {
        let [time, interface, mss, comment] =
            fields.map(|field| packet["_source"]["layers"][field][0].as_str().unwrap_or("-"));
        assert!((began - 1.0..now() + 1.0).contains(&time.parse::<f64>().unwrap()), "{time}");
        format!("{interface} {mss} {comment}")
    };
    let rows: Vec<_> = shown.as_array().unwrap().iter().map(row).collect();
    let expected = [
        r#"eth0 - verdict=drop reason=rule rule="no \"9\"\n\u{1b}[2J" owner="default""#,
        "eth0 - verdict=drop reason=truncated_tcp",
        r#"eth0 9000 verdict=pass rule="web" owner="default" operators=clamp_mss frame=before"#,
        r#"eth0 1400 verdict=pass rule="web" owner="default" operators=clamp_mss frame=after"#,
        r#"eth0 536 verdict=pass rule="web" owner="default""#,
    ];
    assert_eq!(rows, expected);
}

#[test]
fn tcpdump_reads_a_capture_from_a_pipe_and_an_empty_one() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(POLICY);
    let tcpdump = |capture: &mut Running| {
        let pipe = capture.1.stdout.take().unwrap();
        run(Command::new("tcpdump").args(["-nr", "-"]).stdin(pipe)).ok()
    };
    let flags = "--rewritten --frames after -c 1 -w -";
    let mut capture = Running::with_output(&daemon, flags, Stdio::piped());
    let wire = client.wire("eth0");
    [syn(80, 536), syn(80, 9000)].iter().for_each(|frame| wire.send(frame));
    capture.ends_with("1 captured");
    let shown = tcpdump(&mut capture);
    assert!(shown.lines().count() == 1 && shown.contains("[mss 1400]"), "{shown}");

    let flags = "--verdict drop --duration 50ms -w -";
    let mut capture = Running::with_output(&daemon, flags, Stdio::piped());
    capture.ends_with("0 captured");
    assert_eq!(tcpdump(&mut capture), "");
}

#[test]
fn an_offloaded_packet_is_shown_as_its_consumer_gets_it() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(POLICY);
    let trace = daemon.sanctl("trace --src ::1 --dst ::2 --dst-port 81 -o json").json();
    assert_eq!(trace["verdict"], "offload");
    daemon.sanctl("offload start eth0 --consumer watch").ok();
    let mut capture = Running::start(&daemon, "--verdict offload --rule held -c 1 -o json");
    client.wire("eth0").send(&syn(81, 9000));
    capture.ends_with("1 captured");
    let packet: Value = serde_json::from_str(&capture.read("stdout")).unwrap();
    let frame = |mss| json!({"data": hex::encode(syn(81, mss)), "length": 58});
    let expected = json!({
        "time": packet["time"], "interface": "eth0", "verdict": "offload", "drop_reason": "",
        "direction": "in", "owner": "default", "rule": "held", "operators": ["clamp_mss"],
        "received": frame(9000), "rewritten": frame(1400),
    });
    assert_eq!(packet, expected);
}

#[test]
fn a_sent_packet_is_shown_to_whoever_asks_for_that_direction() {
    let (daemon, client) = Daemon::with_client();
    daemon.apply(
        r#""rules": [{"name": "quiet", "direction": "out", "dst_port": 9, "action": "drop"}]"#,
    );
    for choice in ["--direction out --port 9", "--rule quiet"] {
        let mut capture = Running::start(&daemon, &format!("{choice} -c 1"));
        client.wire("eth0").send(&datagram(9));
        daemon.host.wire("eth0").try_send(&datagram(9));
        capture.ends_with("1 captured");
        let shown = capture.read("stdout");
        assert!(shown.contains("direction=out") && shown.contains(r#"rule="quiet""#), "{shown}");
    }
}

#[test]
fn a_capture_ends_with_its_client_or_its_daemon_and_only_one_runs() {
    let (mut daemon, client) = Daemon::with_client();
    let mut capture = Running::start(&daemon, "--reason rule");
    daemon.sanctl("capture").fails_with("another capture is running");
    daemon.apply(BLOCK_PORT_9);
    client.wire("eth0").send(&datagram(9));
    eventually("the packet is shown", || capture.read("stdout").ends_with('\n'));
    let line = r#"eth0  udp 192.0.2.1:40000 > 192.0.2.2:9  42 bytes  verdict=drop reason=rule rule="blocked""#;
    assert!(capture.read("stdout").contains(line), "{}", capture.read("stdout"));
    kill(Pid::from_raw(capture.1.id() as i32), Signal::SIGINT).unwrap();
    capture.ends_with("1 captured");
    drop(capture);

    // Dropping it kills its client.
    drop(Running::start(&daemon, ""));
    let mut capture = Running::start(&daemon, "");
    daemon.signal(Signal::SIGKILL);
    assert_eq!(capture.finish().0, Some(1));
    drop(capture);
    daemon.stop(Signal::SIGKILL);
    daemon.start("--interface eth0");
    Running::start(&daemon, "--duration 1ms").ends_with("captured");
}

#[test]
fn a_signal_ends_a_capture_whose_reader_has_stalled() {
    let (daemon, client) = Daemon::with_client();
    let mut capture = Running::with_output(&daemon, "-w -", Stdio::piped());
    let frame = Packet { payload: vec![0; 1400], ..Packet::v4(UDP) }.frame();
    let _flood = client.wire("eth0").flood(frame);
    let is_writing = |thread: fs::DirEntry| {
        let call = fs::read_to_string(thread.path().join("syscall")).unwrap_or_default();
        call.starts_with(&format!("{} 0x1 ", nix::libc::SYS_write))
    };
    let threads = format!("/proc/{}/task", capture.1.id());
    eventually("the pipe is full", || fs::read_dir(&threads).unwrap().flatten().any(is_writing));
    kill(Pid::from_raw(capture.1.id() as i32), Signal::SIGTERM).unwrap();
    assert!(capture.finish().0.is_some());
}

#[test]
fn an_older_file_is_closed_to_other_users() {
    let (daemon, _client) = Daemon::with_client();
    daemon.write("older", "");
    fs::set_permissions(daemon.path("older"), fs::Permissions::from_mode(0o644)).unwrap();
    daemon.sanctl("capture -w older --duration 1ms").ok();
    assert_eq!(fs::metadata(daemon.path("older")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_capture_that_cannot_work_is_refused_and_leaves_the_file_alone() {
    let (daemon, _client) = Daemon::with_client();
    daemon.apply(POLICY);
    daemon.write("kept", "earlier");
    for (flags, words) in [
        ("--reason rate_limt", "rate_limit"),
        ("--reason signature", "has the verdict offload"),
        ("--rule wbe", "has no rule \"wbe\""),
        ("--rule web --owner other", "has no rule \"web\""),
        ("--rule watched", "is audited"),
        (&"--rule web ".repeat(9), "the limit is 8"),
        ("--interface lo", "is not filtered"),
        ("--verdict pass --reason rule", "no packet can fit"),
        ("--address 192.0.2", "neither an address nor a prefix"),
        ("--snap-length 9217", "from 14 to 9216"),
        ("--rate 1000001", "from 1 to 1000000"),
        ("--duration 25h", "a day at most"),
    ] {
        daemon.sanctl(&format!("capture -w kept {flags}")).fails_with(words);
    }
    assert_eq!(fs::read_to_string(daemon.path("kept")).unwrap(), "earlier");
    daemon.sanctl("capture -w missing/file").fails_with("cannot create missing/file");
    daemon.sanctl("capture -w /dev/full").fails_with("cannot write /dev/full");
}

#[tokio::test]
async fn a_slow_reader_is_told_how_many_packets_it_lost() {
    const SENT: u64 = 2500;
    let (daemon, client) = Daemon::with_client();
    [&client, &daemon.host].iter().for_each(|host| drop(host.shell("ip link set eth0 mtu 9000")));
    daemon.apply(BLOCK_PORT_9);
    let request = v1::CapturePacketsRequest {
        filter: Some(v1::CaptureFilter { port: Some(9), ..Default::default() }),
        bounds: Some(v1::CaptureBounds { packets_per_second: 1_000_000, ..Default::default() }),
    };
    let api = daemon.client().await;
    let mut stream = api.capture().capture_packets(request).await.unwrap().into_inner();
    // This blocks the client's only thread, so nothing is read meanwhile.
    let jumbo = Packet { ports: (1, 9), payload: vec![7; 8900], ..Packet::v4(UDP) }.frame();
    let wire = client.wire("eth0");
    (0..SENT).for_each(|_| wire.send(&jumbo));
    daemon.expect_count("/rules/0/packets", SENT);

    let (mut captured, mut lost) = (0, 0);
    while captured + lost < SENT {
        let response = tokio::time::timeout(sanitizer_tests::program::PATIENCE, stream.message());
        let response = response.await.unwrap().unwrap().unwrap();
        (captured, lost) = (captured + response.packets.len() as u64, response.packets_lost);
    }
    assert!(lost > 0 && captured + lost == SENT, "{captured} {lost}");
}
