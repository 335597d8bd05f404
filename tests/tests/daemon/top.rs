//! `sanctl top` in a real terminal.

use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{built, eventually, run};

use crate::support::{HOSTILE_NAME, datagram, datagram_with, signature};

/// A tmux server of its own, by its socket.
struct Terminal(PathBuf);

impl Terminal {
    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(&self.0).env("SHELL", "/bin/sh");
        command
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        run(self.command().args(arguments)).ok()
    }

    /// Whether one line has all of these.
    fn shows(&self, words: &[&str]) -> bool {
        let screen = self.tmux(&["capture-pane", "-p"]);
        screen.lines().any(|line| words.iter().all(|word| line.contains(word)))
    }

    #[track_caller]
    fn expect(&self, words: &[&str]) {
        eventually(&format!("the terminal shows {words:?}"), || self.shows(words));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", run(self.command().args(["capture-pane", "-p"])).stdout);
        }
        run(self.command().arg("kill-server"));
    }
}

#[test]
fn top_follows_traffic_through_a_resize_and_a_restart_and_gives_the_terminal_back() {
    let (client, server) = Host::pair();
    let (mut daemon, wire) = (Daemon::on(&server), client.wire("eth0"));
    let arguments = "--interface eth0 --signatures test.rules";
    daemon.write("test.rules", signature(7, ""));
    daemon.start(arguments);
    let name = HOSTILE_NAME.0;
    daemon.apply(&format!(r#""rules": [{{"name": "{name}", "dst_port": 9, "action": "drop"}}]"#));
    daemon.sanctl("top").fails_with("use `sanctl stats --watch`");

    let terminal = Terminal(daemon.path("tmux"));
    let script = format!(
        "'{}' --server '{}' top --interval 100ms; echo status $?; sleep 60",
        built("sanctl").display(),
        daemon.server()
    );
    terminal.tmux(&["new-session", "-d", "-x", "120", "-y", "30", &script]);
    terminal.expect(&["no rule has matched"]);
    (0..123).for_each(|_| wire.send(&datagram(9)));
    wire.send(&datagram_with(11, b"attack-7."));
    terminal.expect(&[HOSTILE_NAME.1, "drop", "123"]);
    terminal.expect(&["192.0.2.1:40000", "Rule 7"]);

    terminal.tmux(&["resize-window", "-x", "20", "-y", "4"]);
    terminal.expect(&["Too small"]);
    terminal.tmux(&["resize-window", "-x", "60", "-y", "20"]);
    daemon.stop(Signal::SIGKILL);
    terminal.expect(&["Reconnecting"]);
    wire.send(&datagram(9));
    daemon.start(arguments);
    terminal.expect(&["dropped", "124"]);
    assert!(!terminal.shows(&["Reconnecting"]));

    terminal.tmux(&["send-keys", "Space"]);
    terminal.expect(&["PAUSED"]);
    terminal.tmux(&["send-keys", "q"]);
    terminal.expect(&["status 0"]);
    assert!(!terminal.shows(&["TRAFFIC"]));
}
