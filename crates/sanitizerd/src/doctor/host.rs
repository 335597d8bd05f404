//! The checks of the host as a whole.

use sanitizer_dataplane::survey::{PinDirectory, Survey};

use super::Arguments;
use super::finding::{Finding, Level};

const OLDEST_KERNEL: (u32, u32) = (6, 1);

pub fn judge(survey: &Survey, arguments: &Arguments) -> Vec<Finding> {
    let mut findings = vec![kernel(survey)];
    if survey.has_jit == Some(false) {
        let finding = Finding::warning("jit", "BPF is interpreted, at several times the cost");
        findings.push(finding.fix("`sysctl net.core.bpf_jit_enable=1`, before the daemon starts"));
    }
    findings.push(capabilities(survey));
    findings.extend((!arguments.ephemeral).then(|| pins(survey, arguments)));
    findings
}

fn kernel(survey: &Survey) -> Finding {
    const CHECK: &str = "kernel";
    const UPGRADE: &str = "boot Linux 6.1 or later";
    let (kernel, was_asked) = (&survey.kernel, survey.lacks_to_filter.is_empty());
    match (&survey.refusal, survey.is_at_least(OLDEST_KERNEL)) {
        (None, true) if was_asked => {
            Finding::ok(CHECK, format!("Linux {kernel} loads the program"))
        }
        (None, true) => Finding::ok(CHECK, format!("Linux {kernel} is recent enough")),
        (None, false) if was_asked => {
            Finding::warning(CHECK, format!("Linux {kernel} loads the program, but is untested"))
                .fix(UPGRADE)
        }
        (_, false) => Finding::failure(CHECK, format!("Linux {kernel} is too old")).fix(UPGRADE),
        (Some(cause), true) => {
            Finding::failure(CHECK, format!("Linux {kernel} refuses the program: {cause}")).fix(
                "in a container, allow the bpf system call: the default seccomp profiles of CRI-O \
                 and Podman from before June 2024 allow it only with CAP_SYS_ADMIN, so update the \
                 runtime, or make the container's profile unconfined; \
                 SANITIZER_LOG=debug shows the verifier's log",
            )
        }
    }
}

fn capabilities(survey: &Survey) -> Finding {
    const CHECK: &str = "capabilities";
    let lacking = [&survey.lacks_to_filter[..], &survey.lacks_for_sockets].concat().join(", ");
    let fix = "run as root, or grant them, as with AmbientCapabilities= in a systemd unit";
    if !survey.lacks_to_filter.is_empty() {
        Finding::failure(CHECK, format!("this process lacks {lacking}")).fix(fix)
    } else if !survey.lacks_for_sockets.is_empty() {
        let uses = "offload, and an inline or mirror IDS";
        Finding::warning(CHECK, format!("this process lacks {lacking}, needed by {uses}")).fix(fix)
    } else {
        Finding::ok(CHECK, "this process has all that the daemon needs")
    }
}

fn pins(survey: &Survey, arguments: &Arguments) -> Finding {
    const CHECK: &str = "bpffs";
    let path = arguments.pin_directory().display();
    match survey.pin_directory {
        PinDirectory::Usable => Finding::ok(CHECK, format!("{path} is on a BPF file system")),
        PinDirectory::NotWritable => {
            Finding::failure(CHECK, format!("this process may not write to {path}"))
                .fix("run as root, or give the daemon's user that directory and the way to it")
        }
        PinDirectory::NotOnBpfFileSystem => {
            let (level, result) = match arguments.pin_dir {
                Some(_) => (Level::Failure, "the daemon would not start"),
                None => (Level::Warning, "filtering would end with the daemon"),
            };
            Finding::at(level, CHECK, format!("{path} is not on a BPF file system, so {result}"))
                .fix("`mount -t bpf bpf /sys/fs/bpf`, and keep --pin-dir under it")
        }
    }
}
