//! What goes wrong. Each fault is over, and undone, when it returns.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::process::{Child, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::RngExt;
use sanitizer_tests::random::Random;

use crate::checks::Check;
use crate::rig::{ARGUMENTS, INLINE, LINKS, MOST_QUEUES, Rig};
use crate::writes::Progress;

/// A command for each stream that the daemon sends.
const READERS: [&str; 5] = [
    "alerts --follow -o json",
    "capture --rate 100000",
    "offload watch",
    "stats --watch --interval 10ms -o json",
    "watch",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Fault {
    Kill,
    KillWhileStarting,
    Restart,
    Freeze,
    Reload,
    BadReload,
    StalledReaders,
    LinkDown,
    QueueCount,
    FullStore,
    FullAlertFile,
}

impl Fault {
    pub fn restarts(self) -> bool {
        matches!(self, Self::Kill | Self::KillWhileStarting | Self::Restart)
    }

    /// Whether a frame that was sent may never reach the kernel program.
    pub fn loses_frames(self) -> bool {
        matches!(self, Self::LinkDown | Self::QueueCount | Self::Restart)
    }

    pub fn inject(self, rig: &mut Rig, random: &mut Random, writes: &Progress) {
        match self {
            Self::Kill => {
                rig.stop(Signal::SIGKILL);
                pause(random, 0..500);
                rig.start();
            }
            Self::KillWhileStarting => {
                rig.stop(Signal::SIGKILL);
                rig.write_next_edition();
                rig.daemon.spawn(ARGUMENTS);
                pause(random, 0..1500);
                rig.stop(Signal::SIGKILL);
                rig.start();
            }
            Self::Restart => {
                if !rig.stop(Signal::SIGTERM) {
                    Check::Service.fail("the daemon did not stop cleanly");
                }
                // The kernel takes no queue away from a socket, so only now can there be fewer.
                rig.set_queues(INLINE, random.0.random_range(1..MOST_QUEUES));
                rig.start();
            }
            Self::Freeze => {
                rig.daemon.signal(Signal::SIGSTOP);
                pause(random, 100..3000);
                rig.daemon.signal(Signal::SIGCONT);
            }
            Self::Reload => reload(rig, random),
            Self::BadReload => {
                rig.replace("policy.json", r#"{"version": "1", "rules": [{"src": "#);
                rig.daemon.signal(Signal::SIGHUP);
                expect_output(rig, "status", "the policy file was not applied");
                pause(random, 0..500);
                reload(rig, random);
            }
            Self::StalledReaders => stall_readers(rig, random, writes),
            Self::LinkDown => {
                let (host, link) =
                    (random.pick(&[&rig.client, &rig.daemon.host]), random.pick(&LINKS));
                host.shell(&format!("ip link set {link} down"));
                pause(random, 0..1500);
                host.shell(&format!("ip link set {link} up"));
            }
            Self::QueueCount => {
                rig.set_queues(INLINE, MOST_QUEUES.min(rig.queues[INLINE] + 1));
                let other = 1 - INLINE;
                let step = random.0.random_range(0..MOST_QUEUES - 1);
                rig.set_queues(other, (rig.queues[other] + step) % MOST_QUEUES + 1);
            }
            Self::FullStore => {
                let before = writes.refused_for_space.load(Relaxed);
                fill(rig, "state", || writes.refused_for_space.load(Relaxed) >= before + 20);
            }
            Self::FullAlertFile => {
                let lost = || rig.daemon.stats()["ids"]["alerts"]["lost_write_failed"].as_u64();
                let before = lost();
                fill(rig, "logs", || lost() > before);
            }
        }
        pause(random, 100..500);
    }
}

pub fn pause(random: &mut Random, milliseconds: Range<u64>) {
    std::thread::sleep(Duration::from_millis(random.0.random_range(milliseconds)));
}

/// Several at once, so that one comes while another is under way.
fn reload(rig: &mut Rig, random: &mut Random) {
    for _ in 0..=random.below(5) {
        rig.write_next_edition();
        rig.daemon.signal(Signal::SIGHUP);
        rig.daemon.signal(Signal::SIGUSR1);
        pause(random, 0..50);
    }
    expect_output(rig, "get", &format!(r#""edition": "{}""#, rig.edition));
    expect_output(rig, "signatures get 3", &format!("edition {}.", rig.edition));
}

fn expect_output(rig: &Rig, command: &str, words: &str) {
    Check::Service.expect(&format!("sanctl {command} says {words}"), || {
        rig.daemon.sanctl(command).ok().contains(words)
    });
}

/// Keeps a disk full until the daemon has felt it.
fn fill(rig: &Rig, disk: &str, is_felt: impl Fn() -> bool) {
    let path = rig.daemon.path(disk).join("filler");
    let (mut filler, block) = (File::create(&path).unwrap(), vec![0; 1 << 20]);
    Check::Service.expect(&format!("the daemon reports that {disk} is full"), || {
        while filler.write_all(&block).is_ok() {}
        is_felt()
    });
    fs::remove_file(path).unwrap();
}

/// A client that is killed when it is dropped.
pub struct Reader(Child);

impl Reader {
    /// Returns once its stream has begun.
    pub fn start(rig: &Rig, command: &str) -> Self {
        let output = File::create(rig.daemon.path("output")).unwrap();
        let mut sanctl = rig.daemon.sanctl_command(&Vec::from_iter(command.split(' ')));
        sanctl.stdout(output.try_clone().unwrap()).stderr(Stdio::null());
        let reader = Self(sanctl.spawn().unwrap());
        Check::Service
            .expect(&format!("sanctl {command} prints"), || output.metadata().unwrap().len() > 0);
        fs::remove_file(rig.daemon.path("output")).unwrap();
        reader
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Stops each reader in mid-stream. Some then go on, and the others die as they are.
fn stall_readers(rig: &Rig, random: &mut Random, writes: &Progress) {
    let readers = READERS.map(|command| Reader::start(rig, command));
    readers.iter().for_each(|reader| reader.signal(Signal::SIGSTOP));
    pause(random, 1000..5000);
    let before = writes.acknowledged.load(Relaxed);
    Check::Service.expect("writes go on past stalled readers", || {
        writes.acknowledged.load(Relaxed) >= before + 10
    });
    readers.iter().filter(|_| random.one_in(2)).for_each(|it| it.signal(Signal::SIGCONT));
    pause(random, 0..300);
}
