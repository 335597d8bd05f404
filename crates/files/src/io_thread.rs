//! A thread for I/O that may hang, so that no other thread hangs with it.

use std::io;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// Does jobs in order. Once this is dropped, the thread ends after the jobs that it has.
pub struct IoThread<Job> {
    queue: Arc<Queue<Job>>,
    max_bytes: usize,
    id: ThreadId,
}

struct Queue<Job> {
    state: Mutex<State<Job>>,
    has_jobs: Condvar,
    has_progressed: Condvar,
}

struct State<Job> {
    waiting: Vec<Job>,
    waiting_bytes: usize,
    /// When the oldest waiting job was sent, and the oldest in the batch that is being done.
    waiting_since: Option<Instant>,
    working_since: Option<Instant>,
    sent: u64,
    done: u64,
    is_closed: bool,
}

impl<Job> State<Job> {
    fn delay(&self) -> Duration {
        self.working_since.or(self.waiting_since).map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl<Job: Send + 'static> IoThread<Job> {
    /// `work` gets all the jobs that have come since its last call. `max_bytes` of them may wait.
    pub fn spawn(
        name: &str,
        max_bytes: usize,
        work: impl FnMut(Vec<Job>) + Send + 'static,
    ) -> io::Result<Self> {
        let state = Mutex::new(State {
            waiting: Vec::new(),
            waiting_bytes: 0,
            waiting_since: None,
            working_since: None,
            sent: 0,
            done: 0,
            is_closed: false,
        });
        let queue =
            Arc::new(Queue { state, has_jobs: Condvar::new(), has_progressed: Condvar::new() });
        let served = queue.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || served.serve(work))?;
        Ok(Self { queue, max_bytes, id: thread.thread().id() })
    }

    /// Never waits. Returns whether there was room for the job.
    pub fn send(&self, job: Job, bytes: usize) -> bool {
        let mut state = self.queue.state.lock();
        if state.waiting_bytes >= self.max_bytes {
            return false;
        }
        if state.waiting.is_empty() {
            state.waiting_since = Some(Instant::now());
            self.queue.has_jobs.notify_one();
        }
        state.waiting.push(job);
        state.waiting_bytes += bytes;
        state.sent += 1;
        true
    }

    /// Waits for the jobs sent so far, and returns whether they are done. It gives up when
    /// [`Self::delay`] reaches `patience`, so once the thread has hung that long no caller waits at
    /// all.
    pub fn wait(&self, patience: Duration) -> bool {
        let mut state = self.queue.state.lock();
        let sent = state.sent;
        while state.done < sent {
            let left = patience.saturating_sub(state.delay());
            if left.is_zero() || thread::current().id() == self.id {
                return false;
            }
            self.queue.has_progressed.wait_for(&mut state, left);
        }
        true
    }

    /// How long ago the oldest unfinished job was sent.
    pub fn delay(&self) -> Duration {
        self.queue.state.lock().delay()
    }
}

impl<Job> Drop for IoThread<Job> {
    fn drop(&mut self) {
        self.queue.state.lock().is_closed = true;
        self.queue.has_jobs.notify_one();
    }
}

impl<Job> Queue<Job> {
    fn serve(&self, mut work: impl FnMut(Vec<Job>)) {
        while let Some(batch) = self.next_batch() {
            let count = batch.len() as u64;
            work(batch);
            let mut state = self.state.lock();
            state.done += count;
            state.working_since = None;
            self.has_progressed.notify_all();
        }
    }

    fn next_batch(&self) -> Option<Vec<Job>> {
        let is_idle = |state: &mut State<Job>| state.waiting.is_empty() && !state.is_closed;
        let mut state = self.state.lock();
        self.has_jobs.wait_while(&mut state, is_idle);
        state.working_since = Some(state.waiting_since.take()?);
        state.waiting_bytes = 0;
        Some(std::mem::take(&mut state.waiting))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_hung_thread_refuses_jobs_beyond_its_room_and_later_does_the_others_in_order() {
        // Each batch hangs until the test receives it.
        let (sender, batches) = mpsc::sync_channel(0);
        let (starting, started) = mpsc::channel();
        let work = move |batch| {
            starting.send(()).unwrap();
            sender.send(batch).unwrap();
        };
        let thread = IoThread::spawn("test", 20, work).unwrap();
        assert!(thread.send(0, 10));
        started.recv().unwrap();
        assert_eq!([1, 2, 3].map(|job| thread.send(job, 10)), [true, true, false]);
        assert!(!thread.wait(Duration::from_millis(10)));
        assert!(thread.delay() >= Duration::from_millis(10));

        assert_eq!(Vec::from_iter(batches.iter().take(2)), [vec![0], vec![1, 2]]);
        assert!(thread.wait(Duration::from_secs(60)));
        assert_eq!(thread.delay(), Duration::ZERO);

        assert!(thread.send(4, 10));
        drop(thread);
        assert_eq!(Vec::from_iter(batches), [vec![4]]);
    }
}
