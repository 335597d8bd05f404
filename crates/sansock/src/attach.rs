//! The three ways to get a filter onto a socket.

use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sanitizer_dataplane::socket_filter::{Loader, Plan, attach_classic, is_locked, request};

use crate::classic;
use crate::sockets::Socket;

const DAEMON_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct Options {
    /// How to attach the filter; auto tries the others in turn
    #[arg(long = "attach", value_name = "METHOD", default_value = "auto")]
    method: Method,
    /// The daemon's --sansock-socket
    #[arg(long, value_name = "PATH", env = "SANSOCK_DAEMON", default_value = request::DEFAULT_PATH)]
    daemon: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Method {
    Auto,
    /// Load an eBPF program, as root
    Ebpf,
    /// Classic BPF, where the kernel allows it: no knocking, and some hundreds of subnets
    Classic,
    /// Ask sanitizerd, which then has the counters
    Daemon,
}

type Job<'a> = (BorrowedFd<'a>, &'a Plan);

/// Gives each socket a locked filter, or says why each way failed.
pub fn filters(sockets: &[&Socket], plans: &[Plan], options: &Options) -> Result<()> {
    let mut jobs: Vec<Job> = sockets.iter().map(|socket| socket.as_fd()).zip(plans).collect();
    let mut failures = Vec::new();
    for method in [Method::Ebpf, Method::Classic, Method::Daemon] {
        if jobs.is_empty() || ![Method::Auto, method].contains(&options.method) {
            continue;
        }
        let outcome = match method {
            Method::Ebpf => {
                load(&jobs).context("eBPF, which takes root or CAP_BPF and CAP_PERFMON")
            }
            Method::Classic => jobs.iter().try_for_each(attach_as_classic).context("classic BPF"),
            _ => ask(&options.daemon, &jobs)
                .with_context(|| format!("sanitizerd at {}", options.daemon.display())),
        };
        failures.extend(outcome.err().map(|error| format!("{error:#}")));
        // Only the socket itself shows that it has a locked filter. A method's success does not.
        jobs.retain(|(socket, _)| !is_locked(*socket));
    }
    let Some((_, plan)) = jobs.first() else { return Ok(()) };
    failures.iter().for_each(|failure| crate::report(failure));
    bail!("{}:{} has no filter, so the program is not started", plan.transport, plan.address)
}

fn load(jobs: &[Job]) -> Result<()> {
    let mut loader = Loader::default();
    // All programs are loaded before any is attached, since the knock sockets share state with the
    // others.
    let loaded = jobs.iter().map(|(_, plan)| loader.load(plan)).collect::<Result<Vec<_>, _>>()?;
    for (filter, (socket, _)) in loaded.into_iter().zip(jobs) {
        filter.attach(*socket)?;
    }
    Ok(())
}

fn attach_as_classic((socket, plan): &Job) -> Result<()> {
    ensure!(plan.knocks == 0, "it cannot remember knocks");
    let program = classic::compile(&plan.table).context("it cannot hold this many rules")?;
    attach_classic(*socket, &program).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("this kernel refuses it on {} without CAP_NET_ADMIN", plan.transport)
        }
        ErrorKind::OutOfMemory => anyhow!("this many rules need a higher net.core.optmem_max"),
        _ => error.into(),
    })
}

fn ask(daemon: &Path, jobs: &[Job]) -> Result<()> {
    let limit = request::MAX_SOCKETS;
    ensure!(jobs.len() <= limit, "it takes {limit} sockets at a time, and not {}", jobs.len());
    let stream = UnixStream::connect(daemon).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("{error}; ask to be added to the daemon's --sansock-group")
        }
        _ => anyhow!("{error}; ask the administrator to run it with --sansock-group"),
    })?;
    stream.set_read_timeout(Some(DAEMON_TIMEOUT))?;
    stream.set_write_timeout(Some(DAEMON_TIMEOUT))?;
    let sockets: Vec<_> = jobs.iter().map(|(socket, _)| *socket).collect();
    let sent = request::send_sockets(&stream, &sockets)
        .and_then(|()| jobs.iter().try_for_each(|(_, plan)| request::write_plan(&stream, plan)));

    // A daemon that refuses hangs up early, and its reason says more than the broken pipe does.
    let mut answer = Vec::new();
    let received = (&stream).take(MAX_ANSWER_BYTES).read_to_end(&mut answer);
    match &*String::from_utf8_lossy(&answer) {
        request::GRANTED => Ok(()),
        "" => {
            sent.and(received)?;
            bail!("it hung up without an answer")
        }
        reason => bail!("{reason}"),
    }
}
