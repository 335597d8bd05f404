//! Short ways to say what many tests say.

use std::fs;
use std::net::UdpSocket;
use std::process::Command;
use std::time::Duration;

use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_api::{Client, Failure, convert};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::in_repository;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::packet::{Packet, UDP};
use sanitizer_tests::program::run;
use serde_json::Value;

pub const MODES: [&str; 3] = ["native", "generic", "tc"];

pub const BLOCK_PORT_9: &str =
    r#""rules": [{"name": "blocked", "protocol": "udp", "dst_port": 9, "action": "drop"}]"#;

/// A rule's name that would end a label or command a terminal: in JSON, and as it should be shown.
pub const HOSTILE_NAME: (&str, &str) = (r#"a\"} 1\n\u001b[2J\u0000"#, r#"a"} 1\n\u{1b}[2J\u{0}"#);

/// A broadcast frame, which any server's stack takes, to a UDP port.
pub fn datagram(port: u16) -> Vec<u8> {
    datagram_with(port, b"")
}

pub fn datagram_with(port: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame =
        Packet { ports: (40_000, port), payload: payload.into(), ..Packet::v4(UDP) }.frame();
    frame[..6].fill(0xff);
    frame
}

/// Whether a datagram of a new flow gets from one host to a socket on another. With port 0, any.
pub fn arrives(from: &Host, to: &Host, address: &str, payload: &[u8]) -> bool {
    let listener = to.bind_udp(address);
    listener.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    let any = if address.starts_with('[') { "[::]:0" } else { "0.0.0.0:0" };
    let sender = from.enter(|| UdpSocket::bind(any).unwrap());
    sender.send_to(payload, listener.local_addr().unwrap()).unwrap();
    listener.recv(&mut [0; 100]).is_ok()
}

/// Each interface's mode, by its name.
pub fn modes(daemon: &Daemon) -> Value {
    let listed = daemon.sanctl("interface list -o json").json();
    let all = listed.as_array().unwrap().iter();
    all.map(|interface| (interface["name"].as_str().unwrap(), interface["mode"].clone())).collect()
}

/// The events of one type, once there are that many.
pub fn events(daemon: &Daemon, kind: &str, count: usize) -> Vec<Value> {
    let all = || {
        let lines = daemon.sanctl(&format!("events --json --type {kind}")).ok();
        Vec::from_iter(lines.lines().map(|line| line.parse::<Value>().unwrap()))
    };
    sanitizer_tests::program::eventually(&format!("there are {count} {kind} events"), || {
        all().len() >= count
    });
    all()
}

pub fn problems(daemon: &Daemon) -> Vec<String> {
    let listed = daemon.sanctl("status -o json").json()["problems"].take();
    serde_json::from_value::<Option<_>>(listed).unwrap().unwrap_or_default()
}

/// Compiles a program for a hook such as `xdp` or `tc` that only returns a verdict.
pub fn foreign_program(daemon: &Daemon, section: &str, verdict: i32) -> std::path::PathBuf {
    let source = format!(
        r#"__attribute__((section("{section}"))) int foreign(void *c) {{ return {verdict}; }}"#
    );
    daemon.write("foreign.c", source);
    let [source, object] = ["foreign.c", "foreign.o"].map(|name| daemon.path(name));
    run(Command::new("clang").args(["-O2", "-target", "bpf", "-c", "-o"]).args([&object, &source]))
        .ok();
    object
}

/// Has a veth take what its peer's native XDP program sends back.
pub fn take_answers(daemon: &Daemon, host: &Host, interface: &str) {
    let program = foreign_program(daemon, "xdp", 2);
    host.shell(&format!("ip link set {interface} xdpdrv object {} section xdp", program.display()));
}

pub fn policy(members: &str) -> v1::Policy {
    convert::policy_to_api(&sanitizer_tests::kernel::policy(members))
}

/// A rule that drops a port.
pub fn rule(name: &str, port: u32) -> v1::Rule {
    policy(&format!(r#""rules": [{{"name": "{name}", "dst_port": {port}, "action": "drop"}}]"#))
        .rules
        .remove(0)
}

pub fn create(rule: v1::Rule) -> v1::CreateRuleRequest {
    v1::CreateRuleRequest { rule: Some(rule), ..Default::default() }
}

/// Rules `r0`, `r1` and so on, that each drop one address.
pub fn many_rules(count: u32) -> Vec<v1::Rule> {
    let numbered = |index: u32| {
        let src = v1::StringList {
            any_of: vec![std::net::Ipv4Addr::from(0x0a00_0000 + index).to_string()],
        };
        let matches = v1::Match { src: Some(src), ..Default::default() };
        v1::Rule {
            name: format!("r{index}"),
            r#match: Some(matches),
            action: v1::Action::Drop.into(),
            ..Default::default()
        }
    };
    (0..count).map(numbered).collect()
}

/// A published list of so many networks.
pub fn feed(count: u64) -> String {
    (0..count).map(|index| format!("45.{}.{}.0/24\n", index / 256, index % 256)).collect()
}

/// What `set list` says of a set.
pub fn summary(daemon: &Daemon, set: &str) -> Value {
    let all = daemon.sanctl("set list -o json").json();
    all["sets"].as_array().unwrap().iter().find(|it| it["name"] == set).unwrap().clone()
}

/// The entries in a set's list.
pub fn listed(daemon: &Daemon, set: &str) -> u64 {
    summary(daemon, set)["listed_count"].as_u64().unwrap()
}

pub async fn names(client: &Client, owner: &str) -> Vec<String> {
    client.download(owner, 0).await.unwrap().0.rules.into_iter().map(|rule| rule.name).collect()
}

/// The reason and the field of a call that must fail.
#[track_caller]
pub fn refusal<T: std::fmt::Debug>(outcome: Result<T, tonic::Status>) -> (ErrorReason, String) {
    let status = outcome.unwrap_err();
    let failure = Failure::from_status(&status).unwrap_or_else(|| panic!("{status:?}"));
    (failure.reason, failure.field.unwrap_or_default())
}

/// Calls any RPC with any message. Of a stream, it reads nothing but the headers.
pub async fn call(
    client: &Client,
    path: &str,
    message: impl prost::Message + 'static,
) -> Result<(), tonic::Status> {
    let mut grpc = tonic::client::Grpc::new(client.transport());
    grpc.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<_, ()>::default();
    grpc.server_streaming(tonic::Request::new(message), path.parse().unwrap(), codec)
        .await
        .map(drop)
}

/// A line with a signature for datagrams that hold `attack-SID.`
pub fn signature(sid: u32, options: &str) -> String {
    format!(
        "alert udp any any -> any any (msg:\"Rule {sid}\"; content:\"attack-{sid}.\"; {options} sid:{sid};)\n"
    )
}

pub fn signatures(sids: std::ops::RangeInclusive<u32>) -> String {
    sids.map(|sid| signature(sid, "")).collect()
}

/// The text of a file, by its path from the top of the repository.
pub fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

/// The text of a file in `deploy/`.
pub fn deployed(path: &str) -> String {
    read(&format!("deploy/{path}"))
}

/// Gives a daemon's files to a user, and has it run as that user with only these capabilities.
///
/// It gets what systemd and udev give by default: 8 MiB of locked memory, and an open TUN device.
pub fn confined(daemon: &mut Daemon, user: u32, group: u32, capabilities: &[String]) {
    let name = |name: &String| format!(",+{}", name.trim_start_matches("CAP_").to_lowercase());
    let only = format!("-all{}", capabilities.iter().map(name).collect::<String>());
    let script = format!(
        "mount -t tmpfs none /dev/net; mknod -m 666 /dev/net/tun c 10 200; chown -R {user} .
        exec prlimit --memlock=8388608 setpriv --reuid={user} --regid={user} --groups={group} \
            --no-new-privs --bounding-set={only} --inh-caps={only} --ambient-caps={only} \"$@\""
    );
    daemon.write("confine", script);
    daemon.launcher = "unshare --mount --propagation private sh -e confine";
}
