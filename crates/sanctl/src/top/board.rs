//! What is shown: the latest sample, and the rates that led up to it.

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

use sanitizer_api::counters::ByVerdict;
use sanitizer_api::v1;

use super::feed::{News, Sample};

/// More than a wide terminal shows.
const HISTORY: usize = 1000;
/// Few packets are timed, so one step's would be a gappy and jumpy measure.
const STEPS_IN_A_MEAN: usize = 10;

#[derive(Clone)]
pub struct Board {
    pub server: String,
    pub latest: Option<Sample>,
    /// Why `latest` is not current.
    pub trouble: Option<String>,
    /// The sample before `latest` in the same stream.
    earlier: Option<v1::Stats>,
    /// Newest first.
    pub history: VecDeque<Step>,
}

/// What was counted between two samples.
#[derive(Clone)]
pub struct Step {
    pub seconds: f64,
    pub traffic: v1::Traffic,
    /// Packets, in the order of `PacketVerdict::ALL`.
    pub by_verdict: Vec<u64>,
    /// The packets that were timed, and the time that they took.
    timed: u64,
    spent_ns: u64,
}

/// A counter with a name, such as a drop reason's.
pub struct Counted<'a> {
    pub name: &'a str,
    pub rate: Option<f64>,
    pub total: u64,
}

impl Board {
    pub fn new(server: &str) -> Self {
        let history = VecDeque::new();
        Self { server: server.to_owned(), latest: None, trouble: None, earlier: None, history }
    }

    pub fn take(&mut self, news: News) {
        match news {
            News::Lost(trouble) => (self.trouble, self.earlier) = (Some(trouble), None),
            News::Sample(sample) => {
                // A rate across a gap would mislead, and the counters may have started again.
                let follows = self.trouble.take().is_none();
                let before = self.latest.take().map(|it| it.stats).filter(|_| follows);
                let step = before.as_ref().and_then(|before| Step::between(before, &sample.stats));
                self.earlier = before.filter(|_| step.is_some());
                self.latest = Some(*sample);
                if !follows {
                    self.history.clear();
                }
                step.into_iter().for_each(|step| self.history.push_front(step));
                self.history.truncate(HISTORY);
            }
        }
    }

    /// The step that has led to `latest`, while that is current.
    pub fn step(&self) -> Option<&Step> {
        self.earlier.as_ref().and(self.history.front())
    }

    pub fn rate(&self, count: u64) -> Option<f64> {
        self.step().map(|step| count as f64 / step.seconds)
    }

    /// The mean time of a packet, as it was `age` steps ago.
    pub fn mean_ns(&self, age: usize) -> Option<f64> {
        let steps = self.history.iter().skip(age).take(STEPS_IN_A_MEAN);
        let timed: u64 = steps.clone().map(|step| step.timed).sum();
        (timed > 0).then(|| steps.map(|step| step.spent_ns as f64).sum::<f64>() / timed as f64)
    }

    /// The rate of one of the statistics.
    pub fn rate_of(&self, read: impl Fn(&v1::Stats) -> u64) -> Option<f64> {
        self.rate(read(&self.latest.as_ref()?.stats).saturating_sub(read(self.earlier.as_ref()?)))
    }

    /// The rates of the counters that are not zero, the busiest first.
    pub fn busiest(
        &self,
        of: fn(&v1::Stats) -> Option<&BTreeMap<String, u64>>,
    ) -> Vec<Counted<'_>> {
        let all = self.latest.iter().filter_map(|sample| of(&sample.stats)).flatten();
        let mut counted: Vec<_> = all
            .filter(|(_, total)| **total > 0)
            .map(|(name, &total)| {
                let read = |stats: &_| of(stats).and_then(|it| it.get(name).copied()).unwrap_or(0);
                Counted { name, rate: self.rate_of(read), total }
            })
            .collect();
        counted.sort_by_key(|it| std::cmp::Reverse((it.rate.map(f64::to_bits), it.total)));
        counted
    }
}

impl Step {
    /// `None` if the daemon's clock was set back.
    fn between(before: &v1::Stats, after: &v1::Stats) -> Option<Self> {
        let time = |stats: &v1::Stats| SystemTime::try_from(stats.time?).ok();
        let elapsed = time(after)?.duration_since(time(before)?).ok().filter(|it| !it.is_zero())?;
        let (before, after) = (before.total.as_ref()?, after.total.as_ref()?);
        let rise = |read: fn(&v1::Traffic) -> u64| read(after).saturating_sub(read(before));
        let timed = rise(|it| it.latency.as_ref().map_or(0, |latency| latency.samples));
        let spent_ns = rise(|it| it.latency.as_ref().map_or(0, |latency| latency.sum_ns));
        Some(Self {
            seconds: elapsed.as_secs_f64(),
            traffic: v1::Traffic {
                packets: rise(|it| it.packets),
                bytes: rise(|it| it.bytes),
                modified: rise(|it| it.modified),
                ..Default::default()
            },
            by_verdict: std::iter::zip(before.by_verdict(), after.by_verdict())
                .map(|((_, before), (_, after))| after.saturating_sub(before))
                .collect(),
            timed,
            spent_ns,
        })
    }
}
