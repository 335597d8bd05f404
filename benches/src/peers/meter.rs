//! The whole machine's CPU time, in nanoseconds where `/proc/stat` has only ticks.

use std::time::Duration;

use anyhow::Result;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

const STEP: Duration = Duration::from_millis(2);
/// A process that never rests, as one that polls, is waited for only so many steps.
const MOST_STEPS: usize = 1000;

/// What this thread spends on `work`, and all other processes and kernel threads meanwhile and until
/// `worker` has come to rest.
pub fn cpu_time(worker: Option<Pid>, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let before = others()?;
    let start = read(ClockId::CLOCK_THREAD_CPUTIME_ID)?;
    work()?;
    let own = read(ClockId::CLOCK_THREAD_CPUTIME_ID)? - start;
    worker.map(wait_for_rest).transpose()?;
    let since = |&(clock, then): &(ClockId, Duration)| read(clock).ok()?.checked_sub(then);
    Ok(own + before.iter().filter_map(since).sum::<Duration>())
}

fn read(clock: ClockId) -> Result<Duration> {
    Ok(clock.now()?.into())
}

fn others() -> Result<Vec<(ClockId, Duration)>> {
    let names = std::fs::read_dir("/proc")?.flatten().map(|entry| entry.file_name());
    let processes = names.filter_map(|name| name.to_str()?.parse().ok()).map(Pid::from_raw);
    let clocks = processes.filter(|&it| it != Pid::this()).flat_map(clock_getcpuclockid);
    Ok(clocks.filter_map(|clock| Some((clock, read(clock).ok()?))).collect())
}

/// Rest must outlast a tick of the scheduler, with which a running thread's clock moves, and the time
/// for which a detector lets packets gather.
pub fn wait_for_rest(process: Pid) -> Result<()> {
    const REST_STEPS: usize = 10;
    let (clock, mut readings) = (clock_getcpuclockid(process)?, Vec::new());
    while readings.len() < MOST_STEPS {
        readings.push(read(clock)?);
        if let Some([first, .., last]) = readings.last_chunk::<{ REST_STEPS + 1 }>()
            && *last - *first < STEP / 4
        {
            break;
        }
        std::thread::sleep(STEP);
    }
    Ok(())
}
