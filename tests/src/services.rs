//! Real servers on a test host, and their real clients on another. See `tests/services`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::data::in_repository;
use crate::hosts::Host;
use crate::program::{Finished, eventually, run, unpacked};

/// The servers are at 192.0.2.2, and serve the folder `files`.
pub struct Services {
    servers: Child,
    client: Host,
    directory: TempDir,
}

impl Services {
    pub fn start(client: &Host, server: &Host) -> Self {
        let directory = TempDir::new().unwrap();
        let log = File::create(directory.path().join("log")).unwrap();
        let mut command = within(&directory, r#""$SERVE""#);
        command.env("SERVE", in_repository("tests/services/serve"));
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let servers = server.enter(|| command.spawn()).unwrap();
        let services = Self { servers, client: client.clone(), directory };
        eventually("the servers listen", || {
            let sockets = server.shell("ss -Hltun");
            [21, 25, 80, 443, 445].iter().all(|port| sockets.contains(&format!(":{port} ")))
        });
        services
    }

    /// A path in the folder where the servers and the clients run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs a script on the client's host.
    pub fn call(&self, script: &str) -> Finished {
        self.client.enter(|| run(&mut within(&self.directory, script)))
    }
}

fn within(directory: &TempDir, script: &str) -> Command {
    let mut command = Command::new(in_repository("tests/services/enter"));
    command.arg(unpacked("services")).arg(script).current_dir(directory).stdin(Stdio::null());
    // The clients read no one's settings, and ask no proxy.
    command.env_clear().env("PATH", "/usr/bin:/usr/sbin").env("HOME", "/run");
    command
}

impl Drop for Services {
    fn drop(&mut self) {
        _ = self.servers.kill();
        _ = self.servers.wait();
        if std::thread::panicking() {
            eprintln!("the servers said:\n{}", fs::read_to_string(self.path("log")).unwrap());
        }
    }
}
