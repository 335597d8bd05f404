//! Clients that share no code with the daemon.

use std::process::Command;

use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::data::in_repository;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::run;

use crate::credentials::{ADDRESS, secured_daemon};
use crate::support::BLOCK_PORT_9;

/// Runs a script on the daemon's host, beside the Python stubs.
fn with_stubs(daemon: &Daemon, script: &str) -> String {
    let generate = r#"python3 -m grpc_tools.protoc -I "$PROTO" --python_out=. --grpc_python_out=. "$PROTO"/sanitizer/v1/*.proto"#;
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("{generate}; {script}")]).current_dir(daemon.path(""));
    command.env("PYTHONPATH", ".").env("PROTO", in_repository("proto"));
    daemon.host.enter(|| run(command.env("DEPLOY", in_repository("deploy")))).ok()
}

#[test]
fn stock_grpcio_calls_local_sockets_by_any_name() {
    let mut daemon = Daemon::on(&Host::create());
    daemon
        .start("--interface lo --listen unix:socket --listen 127.0.0.1:7000 --insecure-plaintext");
    let calls = r#"import os, grpc
from sanitizer.v1 import daemon_service_pb2 as api, daemon_service_pb2_grpc as stubs
path = os.path.abspath("socket")
# Java's client sends the path as it is.
as_java = [("grpc.default_authority", path)]
targets = "unix:socket", f"unix:{path}", f"unix://{path}", "ipv4:127.0.0.1:7000,127.0.0.1:7000"
for target, options in [(target, []) for target in targets] + [("unix:socket", as_java)]:
    service = stubs.DaemonServiceStub(grpc.insecure_channel(target, options))
    # Enough different headers to turn the compression table over.
    ask = lambda n: service.GetInfo.future(api.GetInfoRequest(), 30, [(f"x-{n}", "y" * n)])
    print(sum(call.result().limits.owners == 1000 for call in [ask(n) for n in range(200)]))
"#;
    daemon.write("calls.py", calls);
    assert_eq!(with_stubs(&daemon, "timeout 60 python3 calls.py"), "200\n".repeat(5));
}

#[test]
fn the_python_controllers_rules_survive_an_operators_apply_and_rollback() {
    for server in ["unix:socket".into(), format!("{ADDRESS} ca.pem controller.pem controller.key")]
    {
        tour(&server);
    }
}

fn tour(server: &str) {
    let (daemon, authority) = secured_daemon();
    authority.install(&daemon, "controller");
    let script = format!(r#"timeout 60 python3 "$DEPLOY/controller/controller.py" {server}"#);
    let output = with_stubs(&daemon, &script);
    let expected = [
        "created telnet",
        "updated telnet to ports [23, 2323]",
        "a stale update was refused: ETAG_MISMATCH",
        "deleted telnet",
        "a batch created 2 rules at revision 4",
        "the rules are ['smb', 'rdp']",
        "the watch saw revisions [1, 2, 3, 4]",
        "the statistics cover ['smb', 'rdp']",
    ];
    assert_eq!(output.lines().collect::<Vec<_>>(), expected);

    let (theirs, rule_for_rdp) = (
        || daemon.sanctl("get --owner controller").ok(),
        || daemon.sanctl("trace --src ::1 --dst ::2 --dst-port 3389").ok(),
    );
    let before = theirs();
    daemon.apply(BLOCK_PORT_9);
    assert!(theirs() == before && rule_for_rdp().contains("\"rdp\""));
    daemon.sanctl("rollback").ok();
    assert!(theirs() == before && rule_for_rdp().contains("\"rdp\""));
    assert!(!daemon.sanctl("get").ok().contains("blocked"));
}

#[test]
fn grpcurl_works_through_reflection() {
    let (daemon, _authority) = secured_daemon();
    let grpcurl = |arguments: &[&str]| {
        daemon.host.enter(|| {
            run(Command::new("grpcurl").current_dir(daemon.path("")).args(arguments)).ok()
        })
    };
    // grpcurl 1.9 ignores -unix, and 1.8 knows no other way.
    let version = run(Command::new("grpcurl").arg("-version"));
    let socket = daemon.path("socket").display().to_string();
    let listed = if version.stderr.contains("1.9.") {
        grpcurl(&["-plaintext", &format!("unix://{socket}"), "list"])
    } else {
        grpcurl(&["-plaintext", "-unix", &socket, "list"])
    };
    assert!(
        listed.contains("sanitizer.v1.PolicyService") && listed.contains("grpc.health.v1.Health"),
        "{listed}"
    );

    let rule = r#"{"rule": {"name": "by-grpcurl", "action": "ACTION_DROP", "match": {"dst_port": {"any_of": [{"exact": 23}]}}}}"#;
    grpcurl(&[
        "-cacert",
        "ca.pem",
        "-H",
        "authorization: Bearer admin-token",
        "-d",
        rule,
        ADDRESS,
        "sanitizer.v1.PolicyService/CreateRule",
    ]);
    assert_eq!(
        daemon.sanctl("rule get by-grpcurl").ok(),
        "{\"name\": \"by-grpcurl\", \"dst_port\": 23, \"action\": \"drop\"}\n"
    );
}
