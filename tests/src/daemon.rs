//! A daemon on a test host, with its own store, pins and socket.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sanitizer_api::{Client, Credentials};
use sanitizer_policy::json;
use serde_json::Value;
use tempfile::TempDir;

use crate::hosts::{Host, Mount};
use crate::program::{Finished, built, eventually, run};

pub struct Daemon {
    pub host: Host,
    /// A command that the daemon is started through, such as `prlimit --nofile=64`.
    pub launcher: &'static str,
    process: Option<Child>,
    _pins: Mount,
    directory: TempDir,
}

impl Daemon {
    /// Not yet started.
    pub fn on(host: &Host) -> Self {
        let directory = TempDir::new().unwrap();
        Self {
            host: host.clone(),
            launcher: "env",
            process: None,
            _pins: Mount::new("bpf", "", directory.path().join("bpf")),
            directory,
        }
    }

    /// Running on the `eth0` of a new server, with the client on the other end.
    pub fn with_client() -> (Self, Host) {
        let (client, server) = Host::pair();
        let mut daemon = Self::on(&server);
        daemon.start("--interface eth0");
        (daemon, client)
    }

    /// A path in its directory, where the daemon and `sanctl` run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Writes a policy file from the members of its JSON object.
    pub fn write_policy(&self, name: &str, members: &str) {
        self.write(name, json::write_policy(&crate::kernel::policy(members)));
    }

    pub fn server(&self) -> String {
        format!("unix:{}", self.path("socket").display())
    }

    /// `sanitizerd` with these arguments, and with its own paths where they give none.
    fn command(&self, launcher: &str, arguments: &str) -> Command {
        let mut words = launcher.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg(built("sanitizerd"));
        command.current_dir(self.directory.path()).args(arguments.split_whitespace());
        let own =
            [("--pin-dir", "bpf/pins"), ("--state-dir", "state"), ("--listen", "unix:socket")];
        let is_serving = !["detach", "doctor"].iter().any(|word| arguments.starts_with(word));
        for (flag, path) in own.iter().take(if is_serving { 3 } else { 1 }) {
            if !arguments.contains(flag) {
                command.args([flag, path]);
            }
        }
        command
    }

    /// Runs a `sanitizerd` that ends by itself.
    pub fn attempt(&self, arguments: &str) -> Finished {
        self.host.enter(|| run(&mut self.command("timeout 30", arguments)))
    }

    /// Starts it, and does not wait.
    pub fn spawn(&mut self, arguments: &str) {
        assert!(self.process.is_none());
        let (mut command, log) =
            (self.command(self.launcher, arguments), File::create(self.path("log")).unwrap());
        self.process =
            Some(self.host.enter(|| command.stdout(Stdio::null()).stderr(log).spawn().unwrap()));
    }

    pub fn start(&mut self, arguments: &str) {
        self.spawn(arguments);
        eventually("the daemon is ready", || {
            assert!(
                self.process.as_mut().unwrap().try_wait().unwrap().is_none(),
                "the daemon has exited"
            );
            self.log().contains("ready")
        });
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.as_ref().unwrap().id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Sends SIGSTOP, and waits until it has reached every thread.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        let is_stopped = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T"))
        };
        eventually("the daemon is frozen", || {
            fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten().all(is_stopped)
        });
    }

    /// Returns whether it exited with success.
    pub fn stop(&mut self, signal: Signal) -> bool {
        self.signal(signal);
        eventually("the daemon has stopped", || {
            self.process.as_mut().unwrap().try_wait().unwrap().is_some()
        });
        self.process.take().unwrap().wait().unwrap().success()
    }

    /// Since the last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub fn sanctl_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(built("sanctl"));
        command
            .current_dir(self.directory.path())
            .env("SANCTL_SERVER", self.server())
            .args(arguments);
        command
    }

    /// Runs `sanctl` with arguments that hold no spaces.
    pub fn sanctl(&self, arguments: &str) -> Finished {
        run(&mut self.sanctl_command(&arguments.split_whitespace().collect::<Vec<_>>()))
    }

    pub fn apply(&self, members: &str) {
        self.write_policy("applied.json", members);
        self.sanctl("apply -f applied.json").ok();
    }

    pub fn stats(&self) -> Value {
        self.sanctl("stats -o json").json()
    }

    /// The number at a JSON pointer into the statistics, or 0 if there is none.
    pub fn count(&self, pointer: &str) -> u64 {
        self.stats().pointer(pointer).and_then(Value::as_u64).unwrap_or(0)
    }

    /// Waits until that number is `expected`.
    #[track_caller]
    pub fn expect_count(&self, pointer: &str, expected: u64) {
        eventually(&format!("{pointer} is {expected}"), || self.count(pointer) >= expected);
        assert_eq!(self.count(pointer), expected, "{pointer}");
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.server(), &Credentials::default()).await.unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "the daemon's log ends:\n{}",
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
    }
}
