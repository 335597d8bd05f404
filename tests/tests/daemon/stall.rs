//! Makes a daemon's files hang, as on a disk that does not answer.

use std::process::{Child, Command, Stdio};

use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::exporter::Background;
use sanitizer_tests::program::{eventually, run};

/// Whoever opens a leased file waits, by default for 45 seconds at most. Its holder gets a signal.
const HOLD_LEASE: &str = "import fcntl, os, signal, sys, time
signal.signal(signal.SIGIO, lambda *_: print('met', file=sys.stderr))
fcntl.fcntl(os.open(sys.argv[1], os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print('leased', file=sys.stderr); time.sleep(60)";

/// Lasts until it is ended or dropped.
pub struct Stall {
    holder: Background,
    writer: Option<Child>,
}

impl Stall {
    /// The next transaction hangs.
    pub fn store(daemon: &Daemon) -> Self {
        let mut python = Command::new("python3");
        python.args(["-c", HOLD_LEASE, "state/store.sqlite-journal"]);
        Self { holder: Background::start(daemon, &mut python, "lease.log", "leased"), writer: None }
    }

    /// Runs a `sanctl` command if there is one, and waits until the daemon hangs.
    pub fn meet(&mut self, daemon: &Daemon, write: Option<&str>) {
        self.writer = write.map(|write| {
            let mut sanctl = daemon.sanctl_command(&write.split(' ').collect::<Vec<_>>());
            sanctl.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        });
        eventually("the daemon hangs", || self.holder.log().contains("met"));
    }

    /// Asserts that the command then succeeds.
    pub fn end(self) {
        drop(self.holder);
        assert!(self.writer.is_none_or(|mut writer| writer.wait().unwrap().success()));
    }
}

/// Has the engine wait for the store.
pub fn stall_engine(daemon: &Daemon) -> Stall {
    let mut stall = Stall::store(daemon);
    stall.meet(daemon, Some("sampling 7"));
    stall
}

/// Puts a pipe in a file's place, so that reading it hangs.
pub fn replace_by_pipe(daemon: &Daemon, name: &str) {
    run(Command::new("mkfifo").arg(daemon.path("new-pipe"))).ok();
    std::fs::rename(daemon.path("new-pipe"), daemon.path(name)).unwrap();
}

/// Gives those who wait at such a pipe the content, and puts a file with it in the pipe's place.
pub fn answer_in_place_of_pipe(daemon: &Daemon, name: &str, content: &str) {
    std::fs::rename(daemon.path(name), daemon.path("old-pipe")).unwrap();
    daemon.write(name, content);
    daemon.write("old-pipe", content);
}
