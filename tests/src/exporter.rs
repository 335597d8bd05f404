//! An exporter on a test host's loopback, and the little HTTP that reads it.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use crate::daemon::Daemon;
use crate::hosts::Host;
use crate::program::{PATIENCE, built, eventually, run};

pub const ADDRESS: &str = "127.0.0.1:9753";
/// The id of the exporter's user and group.
pub const NOBODY: u32 = 65534;

/// A program that is killed when this is dropped.
pub struct Background {
    pub process: Child,
    log: PathBuf,
}

impl Background {
    /// Starts it on a daemon's host and in its directory, and waits until the log holds `ready`.
    pub fn start(daemon: &Daemon, command: &mut Command, log: &str, ready: &str) -> Self {
        let log = daemon.path(log);
        command.current_dir(daemon.path("")).stderr(File::create(&log).unwrap());
        let mut started = Self { process: daemon.host.enter(|| command.spawn().unwrap()), log };
        eventually(&format!("{command:?} is ready"), || {
            assert!(started.process.try_wait().unwrap().is_none(), "{command:?} has exited");
            started.log().contains(ready)
        });
        started
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("{}:\n{}", self.log.display(), self.log());
        }
    }
}

/// Runs an exporter without privileges.
pub fn start(daemon: &Daemon, arguments: &str) -> Background {
    // The build may lie where that user cannot go.
    let program = daemon.path("exporter");
    run(Command::new("install").arg(built("sanitizer-exporter")).arg(&program)).ok();
    fs::set_permissions(daemon.path(""), Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).uid(NOBODY).gid(NOBODY);
    Background::start(daemon, &mut command, "exporter.log", "listening")
}

/// The status and the body. Each of `headers` ends with CRLF.
pub fn get(host: &Host, address: &str, path: &str, headers: &str) -> (u16, String) {
    let (mut stream, mut answer) =
        (host.enter(|| TcpStream::connect(address).unwrap()), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

/// The exporter's answer to one scrape.
pub struct Scrape(pub String);

impl Scrape {
    pub fn of(host: &Host) -> Self {
        Self::with_headers(host, "")
    }

    pub fn with_headers(host: &Host, headers: &str) -> Self {
        let (status, body) = get(host, ADDRESS, "/metrics", headers);
        assert_eq!(status, 200, "{body}");
        Self(body)
    }

    /// The value of a series, which is given as it is written, but without `sanitizer_`.
    pub fn value(&self, series: &str) -> Option<f64> {
        let start = format!("sanitizer_{series} ");
        self.0.lines().find_map(|line| line.strip_prefix(&start)).map(|it| it.parse().unwrap())
    }

    /// Asserts lines, which are given without `sanitizer_`.
    #[track_caller]
    pub fn expect(&self, lines: &str) {
        for (series, value) in lines.lines().filter_map(|line| line.trim().rsplit_once(' ')) {
            assert_eq!(self.value(series), Some(value.parse().unwrap()), "{series}");
        }
    }
}
