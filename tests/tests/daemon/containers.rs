//! The command lines, files and rights that the DaemonSet and the Dockerfile give the programs.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::exporter::{Background, get};
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{built, eventually, run};
use yaml_rust2::{Yaml, YamlLoader};

use crate::support::{confined, datagram, deployed};

fn words(list: &Yaml) -> Vec<String> {
    list.as_vec().unwrap().iter().map(|word| word.as_str().unwrap().to_owned()).collect()
}

/// Writes a ConfigMap as the kubelet does: into a new folder, to which one link is then turned.
fn project(daemon: &Daemon, version: u32, data: &Yaml, edit: impl Fn(&str) -> String) {
    let folder = format!("..{version}");
    fs::create_dir(daemon.path(&folder)).unwrap();
    for (name, text) in data.as_hash().unwrap() {
        let name = name.as_str().unwrap();
        daemon.write(&format!("{folder}/{name}"), edit(text.as_str().unwrap()));
        _ = symlink(format!("..data/{name}"), daemon.path(name));
    }
    symlink(folder, daemon.path("..data_tmp")).unwrap();
    fs::rename(daemon.path("..data_tmp"), daemon.path("..data")).unwrap();
    _ = fs::remove_dir_all(daemon.path(&format!("..{}", version - 1)));
}

#[test]
fn the_daemon_sets_containers_follow_the_config_map() {
    let documents = YamlLoader::load_from_str(&deployed("kubernetes/sanitizer.yaml")).unwrap();
    let of_kind = |kind| documents.iter().find(|it| it["kind"].as_str() == Some(kind)).unwrap();
    let (data, pod) = (&of_kind("ConfigMap")["data"], &of_kind("DaemonSet")["spec"]["template"]);
    let [filter, exporter] = [0, 1].map(|index| &pod["spec"]["containers"][index]);
    let group = pod["spec"]["securityContext"]["supplementalGroups"][0].as_i64().unwrap() as u32;
    let user = |container: &Yaml| container["securityContext"]["runAsUser"].as_i64().unwrap();

    let (client, node) = Host::pair();
    let mut daemon = Daemon::on(&node);
    run(Command::new("chmod").arg("755").arg(daemon.path(""))).ok();
    project(&daemon, 1, data, str::to_owned);
    let capabilities = words(&filter["securityContext"]["capabilities"]["add"]);
    confined(&mut daemon, user(filter) as u32, group, &capabilities);
    assert_eq!(words(&filter["command"]), ["sanitizerd"]);
    let arguments = words(&filter["args"]).join(" ");
    daemon.start(&arguments.replace("/etc/sanitizer/", "").replace("/run/", ""));
    daemon.sanctl(&words(&filter["readinessProbe"]["exec"]["command"])[1..].join(" ")).ok();

    project(&daemon, 2, data, |text| {
        text.replace(r#""src_port": [7, 17, 19]"#, r#""dst_port": 9"#)
    });
    eventually("the new policy is in force", || daemon.sanctl("get").ok().contains("dst_port"));
    client.wire("eth0").send(&datagram(9));
    daemon.expect_count("/total/dropped", 1);

    let mut command = Command::new("setpriv");
    command
        .args([format!("--reuid={}", user(exporter)), format!("--regid={group}")])
        .arg("--clear-groups")
        .arg(built(&words(&exporter["command"])[0]))
        .args(words(&exporter["args"]))
        .args(["--server", &daemon.server()]);
    let _exporter = Background::start(&daemon, &mut command, "exporter.log", "listening");
    let address = format!("127.0.0.1:{}", exporter["ports"][0]["containerPort"].as_i64().unwrap());
    let probe = exporter["livenessProbe"]["httpGet"]["path"].as_str().unwrap();
    assert_eq!(get(&node, &address, probe, "").0, 200);
    let is_up = |line: &str| line.starts_with("sanitizer_up") && line.ends_with(" 1");
    eventually("it sees the daemon", || get(&node, &address, "/metrics", "").1.lines().any(is_up));
}

#[test]
fn a_seccomp_profile_that_denies_bpf_is_named() {
    const LAUNCHER: &str = "
import ctypes, os, platform, struct, sys
BPF = {'x86_64': 321, 'aarch64': 280}[platform.machine()]
# Load the call's number; if it is bpf's, fail with EPERM; else allow.
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, BPF), (6, 0, 0, 0x50001), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
program = struct.pack('HP', len(steps), ctypes.addressof(code))
PR_SET_SECCOMP, FILTER = 22, ctypes.c_ulong(2)
assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, FILTER, program) == 0
os.execv(sys.argv[1], sys.argv[1:])";
    let host = Host::create();
    let attempt = |arguments: &str| {
        let mut command = Command::new("timeout");
        command.args(["30", "python3", "-c", LAUNCHER]).arg(built("sanitizerd"));
        command.args(arguments.split(' ')).args(["--ephemeral", "--interface", "lo"]);
        let folder = tempfile::TempDir::new().unwrap();
        host.enter(|| run(command.current_dir(folder.path())))
    };
    attempt("--listen unix:socket").fails_with("seccomp");
    let doctor = attempt("doctor");
    assert!(doctor.stdout.contains("seccomp"), "{doctor:?}");
}

#[test]
fn the_dockerfile_copies_every_program_and_installs_their_libraries() {
    let dockerfile = deployed("../Dockerfile");
    let copied =
        dockerfile.split_whitespace().filter_map(|it| it.strip_prefix("/src/target/release/"));
    let programs: Vec<_> = copied.collect();
    assert_eq!(programs, ["sanitizerd", "sanctl", "sansock", "sanitizer-exporter"]);
    for program in programs {
        assert!(dockerfile.contains(&format!("--package {program}")));
        let headers = run(Command::new("readelf").arg("-dW").arg(built(program))).ok();
        let needed = headers.lines().filter_map(|line| line.split_once("Shared library: ["));
        for (_, library) in needed {
            match library.split_once('.').unwrap().0 {
                "libelf" => assert!(dockerfile.contains(" libelf1 ")),
                "libz" => assert!(dockerfile.contains(" zlib1g ")),
                "libc" | "libm" | "libgcc_s" => {}
                other => assert!(other.starts_with("ld-linux"), "the image lacks {other}"),
            }
        }
    }
}
