//! Offloaded packets on their way to gRPC clients, and the answers on their way back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc};

use crate::model::Consumer;
use crate::packet_io::{HeldVerdict, Offloader, Passage, Punted, Route};

const PATIENCE: Duration = Duration::from_secs(1);
/// The packets that wait for an answer, and their bytes.
const MAX_QUESTIONS: usize = 4096;
const MAX_QUESTION_BYTES: usize = 16 << 20;
/// How far a watcher may fall behind.
const MAX_COPIES: usize = 512;

#[derive(Clone)]
pub struct OffloadedPacket {
    pub time: SystemTime,
    pub interface: String,
    pub frame: Vec<u8>,
}

/// The consumer's verdict on a packet.
pub enum Answer {
    Pass,
    Drop,
    /// This frame passes in its place.
    Replacement(Vec<u8>),
}

pub struct Exchange {
    copies: broadcast::Sender<OffloadedPacket>,
    consumer: Mutex<Option<Session>>,
}

/// The stream of the one client that gives verdicts.
struct Session {
    sender: mpsc::Sender<(u64, OffloadedPacket)>,
    next_id: u64,
    questions: BTreeMap<u64, Question>,
    bytes: usize,
}

/// A packet that waits for its answer.
struct Question {
    route: Arc<Route>,
    frame: Vec<u8>,
    passage: Passage,
    asked: Instant,
}

impl Question {
    fn fail(self) {
        self.route.fail(&self.frame, self.passage);
    }
}

impl Default for Exchange {
    fn default() -> Self {
        Self { copies: broadcast::Sender::new(MAX_COPIES), consumer: Mutex::default() }
    }
}

impl Session {
    fn remove(&mut self, id: u64) -> Option<Question> {
        self.questions.remove(&id).inspect(|question| self.bytes -= question.frame.len())
    }
}

impl Exchange {
    pub fn watch(&self) -> broadcast::Receiver<OffloadedPacket> {
        self.copies.subscribe()
    }

    /// Makes the caller the consumer, unless there is one already, and gives it the packets with their
    /// ids. The caller must [`Self::leave`].
    pub fn enter(&self) -> Option<mpsc::Receiver<(u64, OffloadedPacket)>> {
        let mut consumer = self.consumer.lock();
        consumer.is_none().then(|| {
            let (sender, receiver) = mpsc::channel(MAX_QUESTIONS);
            *consumer = Some(Session { sender, next_id: 1, questions: BTreeMap::new(), bytes: 0 });
            receiver
        })
    }

    pub fn leave(&self) {
        let unanswered = self.consumer.lock().take().into_iter().flat_map(|it| it.questions);
        unanswered.for_each(|(_, question)| question.fail());
    }

    fn ask(&self, route: &Arc<Route>, packet: OffloadedPacket, passage: Passage) {
        let mut consumer = self.consumer.lock();
        let has_room =
            |it: &&mut Session| it.questions.len() < MAX_QUESTIONS && it.bytes < MAX_QUESTION_BYTES;
        let Some(consumer) = consumer.as_mut().filter(has_room) else {
            return route.fail(&packet.frame, passage);
        };
        let (id, frame) = (consumer.next_id, packet.frame.clone());
        if consumer.sender.try_send((id, packet)).is_err() {
            return route.fail(&frame, passage);
        }
        consumer.next_id += 1;
        consumer.bytes += frame.len();
        consumer
            .questions
            .insert(id, Question { route: route.clone(), frame, passage, asked: Instant::now() });
    }

    pub fn answer(&self, id: u64, answer: Answer) {
        let question = self.consumer.lock().as_mut().and_then(|consumer| consumer.remove(id));
        let Some(Question { route, frame, passage, .. }) = question else { return };
        match answer {
            Answer::Pass => route.settle(HeldVerdict::Passed, &frame, passage),
            Answer::Drop => route.settle(HeldVerdict::Dropped, &frame, passage),
            Answer::Replacement(other) => {
                route.settle(
                    HeldVerdict::Replaced,
                    &other,
                    Passage { segment_bytes: 0, ..passage },
                );
            }
        }
    }
}

impl Offloader for Exchange {
    fn offer(
        &self,
        &Punted { metadata, frame, time, route, .. }: &Punted,
        is_dropped: bool,
    ) -> bool {
        let packet = || OffloadedPacket {
            time: SystemTime::UNIX_EPOCH + time,
            interface: route.interface.clone(),
            frame: frame.to_vec(),
        };
        if self.copies.receiver_count() > 0 {
            _ = self.copies.send(packet());
        }
        if route.recording.as_ref().is_some_and(|recording| !recording.add(time, frame)) {
            route.count(HeldVerdict::NotCopied);
        }
        let is_kept = route.consumer == Consumer::Stream && !is_dropped;
        if is_kept {
            self.ask(route, packet(), Passage::of(metadata));
        }
        is_kept
    }

    /// Ends the wait of the packets that have waited too long.
    fn tick(&self, now: Instant) {
        let Some(consumer) = &mut *self.consumer.lock() else { return };
        while let Some((&id, oldest)) = consumer.questions.first_key_value()
            && now.duration_since(oldest.asked) >= PATIENCE
            && let Some(question) = consumer.remove(id)
        {
            question.fail();
        }
    }
}
