//! A real etcd of one member, on a test host of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::hosts::Host;
use crate::program::{Finished, built, eventually, run};

/// Where its clients find it.
pub const MEMBER: &str = "192.0.2.2:2379";
/// A fleet in it. Nothing listens at the other member, so clients have to pass that over.
pub const FLEET: &str = "etcd://192.0.2.2:1,192.0.2.2:2379/test/edge";

pub struct Etcd {
    pub host: Host,
    /// Whether it serves TLS with `etcd.pem` and `etcd.key`, to clients that `ca.pem` has signed.
    /// `etcdctl` then calls with `root.pem` and `root.key`.
    pub has_tls: bool,
    process: Option<Child>,
    directory: TempDir,
}

impl Etcd {
    /// Not yet started.
    pub fn create() -> Self {
        let host = Host::create();
        host.shell("ip address add 192.0.2.2/32 dev lo");
        Self { host, has_tls: false, process: None, directory: TempDir::new().unwrap() }
    }

    pub fn running() -> Self {
        let mut etcd = Self::create();
        etcd.start();
        etcd
    }

    /// A new host whose `eth0` leads to etcd's interface `to{number}`.
    pub fn neighbour(&self, number: usize) -> Host {
        let host = Host::create();
        self.host.connect(&format!("to{number}"), &host, "eth0");
        self.host.shell(&format!("ip address add 10.0.{number}.1/24 dev to{number}"));
        host.shell(&format!(
            "ip address add 10.0.{number}.2/24 dev eth0; ip route add 192.0.2.2 via 10.0.{number}.1"
        ));
        host
    }

    /// A path in its directory, where its programs run. Its store is `data`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn url(&self) -> String {
        format!("{}://{MEMBER}", if self.has_tls { "https" } else { "http" })
    }

    pub fn start(&mut self) {
        assert!(self.process.is_none());
        let mut command = Command::new("etcd");
        command.current_dir(self.directory.path()).args(["--data-dir", "data"]);
        command.args(["--listen-client-urls", &self.url(), "--advertise-client-urls", &self.url()]);
        // A lone member has no rival, and may as well elect itself quickly.
        command.args(["--heartbeat-interval", "20", "--election-timeout", "100"]);
        if self.has_tls {
            command.args(["--cert-file", "etcd.pem", "--key-file", "etcd.key"]);
            command.args(["--client-cert-auth", "--trusted-ca-file", "ca.pem"]);
        }
        command.stdout(Stdio::null()).stderr(File::create(self.path("log")).unwrap());
        let started = self.host.enter(|| command.spawn());
        self.process = Some(started.expect("etcd is not installed; use tests/run"));
        eventually("etcd listens", || self.host.shell("ss -Hltn").contains(MEMBER));
        eventually("etcd answers", || self.etcdctl(&["get", "nothing"]).status == Some(0));
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    pub fn etcdctl(&self, arguments: &[&str]) -> Finished {
        let mut command = Command::new("etcdctl");
        command.env("ETCDCTL_API", "3").args(["--endpoints", &self.url()]);
        command.args(["--dial-timeout", "20s", "--command-timeout", "20s"]);
        if self.has_tls {
            command.args(["--cacert", "ca.pem", "--cert", "root.pem", "--key", "root.key"]);
        }
        self.run(command.args(arguments))
    }

    /// Runs `sanctl fleet` on [`FLEET`], with arguments that hold no spaces.
    pub fn fleet(&self, arguments: &str) -> Finished {
        let mut command = Command::new(built("sanctl"));
        self.run(command.env("SANCTL_ETCD", FLEET).arg("fleet").args(arguments.split_whitespace()))
    }

    pub fn run(&self, command: &mut Command) -> Finished {
        self.host.enter(|| run(command.current_dir(self.directory.path())))
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}
