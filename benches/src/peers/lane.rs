//! A sender, and a test host on which one contender receives what it sends.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use libbpf_rs::{Xdp, XdpFlags};
use nix::net::if_::if_nametoindex;
use nix::unistd::Pid;
use sanitizer_benches::traffic::{Frame, Sender, Waiting};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;

use super::meter;
use crate::driver::Driver;

/// Unlike any name of this machine's own, as some peers look for their interface in sysfs.
pub const INTERFACE: &str = "sanbench0";

pub struct Lane {
    pub name: String,
    pub sender: Sender,
    pub client: Host,
    pub server: Host,
    /// Its folder serves any contender.
    pub daemon: Daemon,
    peer: Option<Child>,
    /// The process that packets go to, if any do.
    worker: Option<Pid>,
}

impl Lane {
    pub fn new(name: &str, queues: u32) -> Result<Self> {
        let (client, server) = (Host::create(), Host::create());
        for host in [&client, &server] {
            host.shell("echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6");
        }
        client.connect_with_queues(INTERFACE, &server, INTERFACE, Some(queues));
        for (host, own, other) in [(&client, 1, 2), (&server, 2, 1)] {
            host.shell(&format!(
                "ip link set {INTERFACE} address 02:00:00:00:00:0{own}
                 ip address add 192.0.2.{own}/24 dev {INTERFACE}
                 ip neighbour add 192.0.2.{other} lladdr 02:00:00:00:00:0{other} dev {INTERFACE}"
            ));
        }
        let (sender, daemon) = (client.enter(|| Sender::open(INTERFACE))?, Daemon::on(&server));
        Ok(Self { name: name.into(), sender, client, server, daemon, peer: None, worker: None })
    }

    /// With one of the driver's programs at XDP. A veth copies each frame for XDP, which a NIC does
    /// not, so peers that have no program of their own get `empty`, and pay the same.
    pub fn with_program(name: &str, driver: &Driver, program: &str) -> Result<Self> {
        let lane = Self::new(name, 1)?;
        Self::attach(&lane.server, driver, program)?;
        Ok(lane)
    }

    /// Puts one of the driver's programs at one end of a lane.
    pub fn attach(end: &Host, driver: &Driver, program: &str) -> Result<()> {
        let program = driver.program(program)?;
        let descriptor = program.as_fd();
        end.enter(|| {
            let index = if_nametoindex(INTERFACE)? as i32;
            Ok(Xdp::new(descriptor).attach(index, XdpFlags::DRV_MODE)?)
        })
    }

    pub fn start_sanitizer(&mut self, arguments: &str) {
        self.daemon.start(&format!("--interface {INTERFACE} --xdp-mode native {arguments}"));
    }

    /// Likewise, for a daemon that packets go to, and that has to be waited for.
    pub fn start_sanitizer_as_worker(&mut self, arguments: &str) {
        self.start_sanitizer(arguments);
        self.worker = Some(self.daemon.pid());
    }

    /// A script that runs in the lane's folder, and sees a sysfs, bpffs and `/run` of its own.
    pub fn command(&self, script: &str) -> Command {
        let mounts =
            "mount -t sysfs none /sys; mount -t bpf none /sys/fs/bpf; mount -t tmpfs none /run";
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &format!("{mounts}; {script}")]);
        command.current_dir(self.path(""));
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.daemon.path(name)
    }

    /// Starts a peer, and waits until it has printed these words.
    pub fn start_peer(&mut self, command_line: &str, ready: &str) -> Result<()> {
        const PATIENCE: Duration = Duration::from_secs(900);
        let (log, start) = (File::create(self.path("log"))?, Instant::now());
        let mut command = self.command(&format!("exec {command_line}"));
        command.stdout(log.try_clone()?).stderr(log);
        let peer = self.peer.insert(self.server.enter(|| command.spawn())?);
        self.worker = Some(Pid::from_raw(peer.id() as i32));
        while !self.daemon.log().contains(ready) {
            let is_running = peer.try_wait()?.is_none() && start.elapsed() < PATIENCE;
            ensure!(is_running, "{} did not start:\n{}", self.name, self.daemon.log());
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// The machine's nanoseconds for each of these frames.
    pub fn cost(&self, frames: &[&Frame], rate: Option<u32>) -> Result<f64> {
        let pace = rate.map(|rate| (rate, Waiting::Asleep));
        let send = || self.sender.send(frames.iter().copied(), pace).map(drop);
        Ok(meter::cpu_time(self.worker, send)?.as_nanos() as f64 / frames.len() as f64)
    }

    /// Sends, and waits for the contender. Returns the packets a second that were sent.
    pub fn offer(&self, frames: &[&Frame], rate: Option<u32>) -> Result<f64> {
        let start = Instant::now();
        self.sender.send(frames.iter().copied(), rate.map(|rate| (rate, Waiting::Asleep)))?;
        let reached = frames.len() as f64 / start.elapsed().as_secs_f64();
        self.worker.map(meter::wait_for_rest).transpose()?;
        Ok(reached)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Some(mut peer) = self.peer.take() {
            _ = peer.kill();
            _ = peer.wait();
        }
    }
}

/// The highest rate without loss, and whether that is the sender's highest. `attempt` takes a rate,
/// and gives the rate that it reached and the share of the packets that were lost.
pub fn lossless_rate(
    mut attempt: impl FnMut(Option<u32>) -> Result<(f64, f64)>,
) -> Result<(f64, bool)> {
    let mut rate = None;
    loop {
        let (reached, lost) = attempt(rate)?;
        if lost == 0.0 {
            return Ok((reached, rate.is_none()));
        }
        ensure!(reached > 1000.0 && lost < 1.0, "packets are lost at any rate");
        rate = Some((reached * (1.0 - lost).clamp(0.25, 0.9)) as u32);
    }
}
