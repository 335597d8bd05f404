//! Each metric is declared once, with how to read it. The kernel's counters come from
//! [`COUNTERS`]. Names and labels can never change.

mod daemon;
mod floods;
mod inspection;
#[cfg(test)]
mod tests;
mod traffic;

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use sanitizer_api::counters::{self, COUNTERS, Count, Counter, Shape};
use sanitizer_text::printable;

use crate::target::Reading;
pub use floods::Talkers;

/// What Prometheus is told about a metric.
struct Family {
    /// Without `sanitizer_` in front, and without the `_total` or `_info` that its type adds.
    name: &'static str,
    kind: MetricType,
    /// Beside `daemon`. A series that gives fewer values lacks the last of them.
    labels: &'static [&'static str],
    help: &'static str,
}

impl From<&'static Counter> for Family {
    fn from(counter: &'static Counter) -> Self {
        let labels = match &counter.shape {
            Shape::Single { .. } => &[],
            Shape::ByName { label, .. } => std::slice::from_ref(label),
        };
        Self { name: counter.metric, kind: MetricType::Counter, labels, help: counter.help }
    }
}

/// A metric that is read from one part of a daemon's answers.
struct Metric<Part> {
    family: Family,
    read: Read<Part>,
}

type Read<Part> = fn(&Part, &mut Series);

macro_rules! constructors {
    ($($function:ident: $kind:ident),*) => {$(
        const fn $function<Part>(
            name: &'static str,
            labels: &'static [&'static str],
            help: &'static str,
            read: Read<Part>,
        ) -> Metric<Part> {
            Metric { family: Family { name, kind: MetricType::$kind, labels, help }, read }
        }
    )*};
}

constructors!(counter: Counter, gauge: Gauge, histogram: Histogram, info: Info);

enum Value {
    Whole(u64),
    Real(f64),
    /// Each bucket has its upper bound, and the samples that the one before does not hold.
    Histogram {
        sum: f64,
        buckets: Vec<(f64, u64)>,
    },
}

impl<T: Into<u64>> From<T> for Value {
    fn from(number: T) -> Self {
        Self::Whole(number.into())
    }
}

/// One daemon's series of one metric: the values of the labels, and the value.
#[derive(Default)]
struct Series(Vec<(Vec<String>, Value)>);

impl Series {
    fn add(&mut self, labels: &[&str], value: impl Into<Value>) {
        self.0.push((labels.iter().map(|label| plain(label)).collect(), value.into()));
    }

    /// For a metric without labels.
    fn set(&mut self, value: impl Into<Value>) {
        self.add(&[], value);
    }

    /// For a metric with one label.
    fn each<T: Into<Value> + Copy>(&mut self, counts: &BTreeMap<String, T>) {
        counts.iter().for_each(|(label, &count)| self.add(&[label], count));
    }
}

/// The format would carry control characters as they are, to whatever shows them. Backslashes are
/// doubled first, or two names could come out as one series.
fn plain(text: &str) -> String {
    printable(&text.replace('\\', r"\\"))
}

/// The answer to a scrape.
pub fn encode(readings: Vec<Reading>) -> Result<String, fmt::Error> {
    let (mut registry, mut text) = (Registry::with_prefix("sanitizer"), String::new());
    let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
    registry.register("exporter_build", "The exporter's version", version);
    registry.register_collector(Box::new(Scrape(readings)));
    prometheus_text::encode(&mut text, &registry).map(|()| text)
}

#[derive(Debug)]
struct Scrape(Vec<Reading>);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let encoder = &mut encoder;
        self.write(encoder, daemon::SCRAPE, |it| Some(it))?;
        self.write(encoder, daemon::STATUS, |it| it.status.as_ref())?;
        self.write(encoder, daemon::LIMITS, |it| it.limits.as_ref())?;
        self.write(encoder, daemon::SETS, |it| it.sets.as_ref())?;
        self.write(encoder, traffic::STATS, |it| it.stats.as_ref())?;
        self.write_kernel_counters(encoder)?;
        self.write(encoder, traffic::FLOWS, |it| it.flows.as_ref())?;
        self.write(encoder, floods::TALKERS, |it| it.talkers.as_ref())?;
        self.write(encoder, floods::BANS, |it| it.bans.as_ref())?;
        self.write(encoder, floods::MITIGATIONS, |it| it.mitigations.as_ref())?;
        self.write(encoder, inspection::SIGNATURES, |it| it.signatures.as_ref())?;
        self.write(encoder, inspection::IDS, |it| it.stats.as_ref()?.ids.as_ref())?;
        self.write(encoder, inspection::OFFLOAD, |it| it.offload.as_ref())
    }
}

impl Scrape {
    fn write<Part>(
        &self,
        encoder: &mut DescriptorEncoder,
        metrics: &[Metric<Part>],
        part_of: fn(&Reading) -> Option<&Part>,
    ) -> fmt::Result {
        metrics.iter().try_for_each(|metric| {
            let read = |reading| {
                let mut series = Series::default();
                part_of(reading).inspect(|part| (metric.read)(part, &mut series));
                series
            };
            self.write_family(encoder, &metric.family, self.0.iter().map(read))
        })
    }

    fn write_kernel_counters(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let counts = |reading: &Reading| reading.stats.as_ref().map(counters::counts);
        let by_daemon: Vec<_> = self.0.iter().map(|it| counts(it).unwrap_or_default()).collect();
        COUNTERS.iter().try_for_each(|counter| {
            let series = by_daemon.iter().map(|counts| {
                let mut series = Series::default();
                match counts.iter().find(|(counted, _)| counted.field == counter.field) {
                    Some((_, Count::Single(count))) => series.set(*count),
                    Some((_, Count::ByName(counts))) => series.each(counts),
                    None => {}
                }
                series
            });
            self.write_family(encoder, &counter.into(), series)
        })
    }

    /// `by_daemon` is in the order of the readings.
    fn write_family(
        &self,
        encoder: &mut DescriptorEncoder,
        family: &Family,
        by_daemon: impl Iterator<Item = Series>,
    ) -> fmt::Result {
        let mut all = Vec::new();
        for (reading, series) in self.0.iter().zip(by_daemon) {
            all.extend(series.0.into_iter().map(|(values, value)| {
                let own = family.labels.iter().copied().zip(values);
                (Vec::from_iter([("daemon", plain(&reading.daemon))].into_iter().chain(own)), value)
            }));
        }
        if all.is_empty() {
            return Ok(());
        }
        let mut members = encoder.encode_descriptor(family.name, family.help, None, family.kind)?;
        for (labels, value) in &all {
            let mut series = members.encode_family(labels)?;
            match (value, family.kind) {
                (Value::Whole(count), MetricType::Counter) => {
                    series.encode_counter::<NoLabelSet, _, u64>(count, None)
                }
                (Value::Whole(number), _) => series.encode_gauge(number),
                (Value::Real(number), _) => series.encode_gauge(number),
                (Value::Histogram { sum, buckets }, _) => {
                    let count = buckets.iter().map(|(_, samples)| samples).sum();
                    series.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
                }
            }?;
        }
        Ok(())
    }
}
