//! Has `sansock` filter a socket that the caller keeps.

use std::os::fd::AsFd;
use std::process::Command;

use crate::program::{Finished, built, run};

/// Hands it the socket as systemd would, on the caller's host. The filter outlasts `true`.
pub fn filter(socket: &impl AsFd, arguments: &[&str]) -> Finished {
    let script = r#"export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" -- true 3<&0 </dev/null"#;
    run(Command::new("sh")
        .args(["-c", script, "sh"])
        .arg(built("sansock"))
        .args(arguments)
        // Never this machine's own daemon.
        .env("SANSOCK_DAEMON", "/dev/null/none")
        .stdin(socket.as_fd().try_clone_to_owned().unwrap()))
}
