//! Offloaded packets on their way to gRPC clients, and the answers on their way back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sanitizer_api::v1::consume_packets_request::Verdict;
use sanitizer_api::v1::{ConsumePacketsResponse, OffloadedPacket};
use tokio::sync::{broadcast, mpsc};

use super::route::{HeldVerdict, Route};

const PATIENCE: Duration = Duration::from_secs(1);
/// The packets that wait for an answer, and their bytes.
const MAX_QUESTIONS: usize = 4096;
const MAX_QUESTION_BYTES: usize = 16 << 20;
/// How far a watcher may fall behind.
const MAX_COPIES: usize = 512;

pub struct Exchange {
    copies: broadcast::Sender<OffloadedPacket>,
    consumer: Mutex<Option<Consumer>>,
}

struct Consumer {
    sender: mpsc::Sender<ConsumePacketsResponse>,
    next_id: u64,
    questions: BTreeMap<u64, Question>,
    bytes: usize,
}

struct Question {
    route: Arc<Route>,
    frame: Vec<u8>,
    asked: Instant,
}

impl Default for Exchange {
    fn default() -> Self {
        Self { copies: broadcast::Sender::new(MAX_COPIES), consumer: Mutex::default() }
    }
}

impl Consumer {
    fn remove(&mut self, id: u64) -> Option<Question> {
        self.questions.remove(&id).inspect(|question| self.bytes -= question.frame.len())
    }
}

impl Exchange {
    pub fn watch(&self) -> broadcast::Receiver<OffloadedPacket> {
        self.copies.subscribe()
    }

    pub(super) fn show(&self, packet: impl FnOnce() -> OffloadedPacket) {
        if self.copies.receiver_count() > 0 {
            _ = self.copies.send(packet());
        }
    }

    /// The questions for the consumer, unless there is one already. It must [`Self::leave`].
    pub fn enter(&self) -> Option<mpsc::Receiver<ConsumePacketsResponse>> {
        let mut consumer = self.consumer.lock();
        consumer.is_none().then(|| {
            let (sender, receiver) = mpsc::channel(MAX_QUESTIONS);
            *consumer = Some(Consumer { sender, next_id: 1, questions: BTreeMap::new(), bytes: 0 });
            receiver
        })
    }

    pub fn leave(&self) {
        let unanswered = self.consumer.lock().take().into_iter().flat_map(|it| it.questions);
        unanswered.for_each(|(_, question)| question.route.fail(&question.frame));
    }

    pub(super) fn ask(&self, route: &Arc<Route>, packet: OffloadedPacket) {
        let mut consumer = self.consumer.lock();
        let has_room = |it: &&mut Consumer| {
            it.questions.len() < MAX_QUESTIONS && it.bytes < MAX_QUESTION_BYTES
        };
        let Some(consumer) = consumer.as_mut().filter(has_room) else {
            return route.fail(&packet.frame);
        };
        let (id, frame) = (consumer.next_id, packet.frame.clone());
        if consumer.sender.try_send(ConsumePacketsResponse { id, packet: Some(packet) }).is_err() {
            return route.fail(&frame);
        }
        consumer.next_id += 1;
        consumer.bytes += frame.len();
        consumer
            .questions
            .insert(id, Question { route: route.clone(), frame, asked: Instant::now() });
    }

    pub fn answer(&self, id: u64, verdict: Verdict) {
        let question = self.consumer.lock().as_mut().and_then(|consumer| consumer.remove(id));
        let Some(Question { route, frame, .. }) = question else { return };
        match verdict {
            Verdict::Pass(_) => route.settle(HeldVerdict::Passed, &frame),
            Verdict::Drop(_) => route.settle(HeldVerdict::Dropped, &frame),
            Verdict::Replacement(other) => route.settle(HeldVerdict::Replaced, &other),
        }
    }

    /// Ends the wait of the packets that have waited too long.
    pub(super) fn give_up(&self, now: Instant) {
        let Some(consumer) = &mut *self.consumer.lock() else { return };
        while let Some((&id, oldest)) = consumer.questions.first_key_value()
            && now.duration_since(oldest.asked) >= PATIENCE
            && let Some(question) = consumer.remove(id)
        {
            question.route.fail(&question.frame);
        }
    }
}
