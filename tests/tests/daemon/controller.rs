//! Clients that share no code with the daemon.

use std::process::Command;

use sanitizer_tests::data::in_repository;
use sanitizer_tests::program::run;

use crate::credentials::{ADDRESS, secured_daemon};
use crate::support::BLOCK_PORT_9;

#[test]
fn the_python_controllers_rules_survive_an_operators_apply_and_rollback() {
    let (daemon, authority) = secured_daemon();
    authority.install(&daemon, "controller");
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(daemon.path("")).env("PYTHONPATH", ".");
        daemon
            .host
            .enter(|| {
                run(command
                    .env("PROTO", in_repository("proto"))
                    .env("DEPLOY", in_repository("deploy")))
            })
            .ok()
    };
    shell(
        r#"python3 -m grpc_tools.protoc -I "$PROTO" --python_out=. --grpc_python_out=. "$PROTO"/sanitizer/v1/*.proto"#,
    );
    let output = shell(&format!(
        r#"timeout 60 python3 "$DEPLOY/controller/controller.py" {ADDRESS} ca.pem controller.pem controller.key"#
    ));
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
