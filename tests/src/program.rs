//! Runs programs, and waits for things.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

/// Long enough for a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// One of the product's programs, from the build that this test is part of.
pub fn built(name: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let found = own
        .ancestors()
        .skip(1)
        .take(2)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; use tests/run"))
}

/// The folder in which `deploy/prerequisites.sh` has unpacked some packages.
pub fn unpacked(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut homes = std::env::split_paths(&path).map(|it| it.with_file_name(name));
    homes.find(|it| it.is_dir()).unwrap_or_else(|| panic!("{name} is missing; use tests/run"))
}

/// Where Suricata is unpacked, with the schema of its records.
pub fn suricata_home() -> PathBuf {
    unpacked("suricata-8")
}

/// The folder of settings that Suricata has come with.
pub fn suricata_settings() -> PathBuf {
    suricata_home().join("etc/suricata")
}

/// What a program did.
#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Finished {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Finished { status: output.status.code(), stdout, stderr }
}

impl Finished {
    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts the exit status 1, and a message with these words.
    #[track_caller]
    pub fn fails_with(&self, words: &str) {
        assert!(
            self.status == Some(1) && self.stderr.contains(words),
            "expected {words:?}: {self:?}"
        );
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    assert!(holds_within(PATIENCE, holds), "gave up waiting until {what}");
}

/// Binds a port. A process that another test is starting holds a closed socket for a moment more.
#[track_caller]
pub fn once_free<T>(mut bind: impl FnMut() -> std::io::Result<T>) -> T {
    let mut bound = None;
    eventually("the port is free", || {
        !bound.insert(bind()).as_ref().is_err_and(|it| it.kind() == std::io::ErrorKind::AddrInUse)
    });
    bound.unwrap().unwrap()
}

pub fn holds_within(time: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() >= time {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}
