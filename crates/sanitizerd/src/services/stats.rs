//! `StatsService`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use sanitizer_api::Failure;
use sanitizer_api::convert::Twin;
use sanitizer_api::counters::{ByVerdict, stats_with};
use sanitizer_api::v1::stats_service_server::StatsService;
use sanitizer_api::v1::*;
use sanitizer_dataplane::{Error, Histogram, Tally};
use sanitizer_ids::{Counter, CounterKind};
use sanitizer_policy::{Named, OwnedRule, ProtocolClass};
use tokio::time::MissedTickBehavior;
use tonic::Request;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::streams::Stream;
use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::daemon::Daemon;
use crate::engine::Kernel;
use crate::failure::kernel_failure;

const DEFAULT_RULE_LIMIT: u32 = 1000;
const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(24 * 60 * 60);

#[tonic::async_trait]
impl StatsService for Services {
    type WatchStatsStream = Stream<WatchStatsResponse>;

    async fn get_stats(&self, request: Request<GetStatsRequest>) -> Reply<GetStatsResponse> {
        let (caller, request) = Caller::of(request);
        let sampler = sampler(&self.daemon, &caller, request.rules, None)?;
        reply(GetStatsResponse { stats: Some(self.daemon.read_kernel(sampler).await?) })
    }

    async fn watch_stats(
        &self,
        request: Request<WatchStatsRequest>,
    ) -> Reply<Self::WatchStatsStream> {
        let (caller, request) = Caller::of(request);
        let interval =
            request.interval.map_or(Some(DEFAULT_INTERVAL), |interval| interval.try_into().ok());
        let interval = interval.filter(|interval| INTERVALS.contains(interval));
        let interval = interval.ok_or_else(|| {
            Failure::invalid("interval", "it must be from 10 milliseconds to a day")
        })?;
        let earlier = request.recent.then(Arc::default);
        let sampler = sampler(&self.daemon, &caller, request.rules, earlier)?;

        let daemon = self.daemon.clone();
        self.stream(caller, |outlet| async move {
            let mut ticks = tokio::time::interval(interval);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            let (mut due, mut samples_omitted) = (ticks.tick().await, 0);
            loop {
                outlet
                    .send(WatchStatsResponse {
                        stats: Some(daemon.read_kernel(sampler.clone()).await?),
                        samples_omitted,
                    })
                    .await?;
                let last = std::mem::replace(&mut due, ticks.tick().await);
                samples_omitted =
                    ((due - last).div_duration_f64(interval).round() as u64).saturating_sub(1);
            }
        })
    }

    async fn set_latency_sampling(
        &self,
        request: Request<SetLatencySamplingRequest>,
    ) -> Reply<SetLatencySamplingResponse> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        let one_in = request.one_in.ok_or_else(|| Failure::invalid("one_in", "it is required"))?;
        if !request.validate_only {
            self.write_as(caller, move |engine, caller| engine.set_sampling(caller.name(), one_in))
                .await?;
        }
        reply(SetLatencySamplingResponse {})
    }
}

/// The counts of the rules that had any at the last sample, if there was one. They go by a hash of
/// owner and name, since a commit changes ranks.
#[derive(Default)]
struct Earlier(Option<HashMap<u64, Tally>>);

impl Earlier {
    /// What each rule has counted since the last call.
    fn advance(&mut self, rules: &[OwnedRule], tallies: &[Tally]) -> Vec<Tally> {
        let (mut recent, mut now) = (vec![Tally::default(); rules.len()], HashMap::new());
        for (rank, (owned, &tally)) in rules.iter().zip(tallies).enumerate() {
            if tally.packets == 0 {
                continue;
            }
            let key =
                xxh3_64_with_seed(owned.rule.name.as_bytes(), xxh3_64(owned.owner.as_bytes()));
            now.insert(key, tally);
            let Some(earlier) = &self.0 else { continue };
            // A rule that was deleted and made again has started from zero.
            let before = earlier.get(&key).filter(|before| before.packets <= tally.packets);
            let before = before.copied().unwrap_or_default();
            recent[rank] = Tally {
                packets: tally.packets - before.packets,
                bytes: tally.bytes.saturating_sub(before.bytes),
            };
        }
        self.0 = Some(now);
        recent
    }
}

/// A function that takes one sample.
fn sampler(
    daemon: &Daemon,
    caller: &Caller,
    rules: Option<RuleSelection>,
    earlier: Option<Arc<Mutex<Earlier>>>,
) -> Result<impl Fn(&Kernel) -> Result<Stats, Failure> + Clone + Send + use<>, Failure> {
    let RuleSelection { owner, limit } = rules.unwrap_or_default();
    let (is_chosen, limit) = (caller.owners(&owner)?, limit.unwrap_or(DEFAULT_RULE_LIMIT) as usize);
    let (detection, events) = (daemon.ids.clone(), daemon.events.clone());
    let packet_io = daemon.packet_io.clone();
    Ok(move |kernel: &Kernel| {
        let mut stats =
            sample(kernel, &is_chosen, limit, earlier.as_deref()).map_err(kernel_failure)?;
        stats.reassembly =
            packet_io.join_counts().by_name().map(|(name, it)| (name.into(), it)).into();
        let ids = stats.ids.get_or_insert_default();
        for Counter { name, kind, value, .. } in detection.counters().iter() {
            let map = if kind == CounterKind::Total { &mut ids.counters } else { &mut ids.gauges };
            map.insert(name.into(), value);
        }
        let counts = events.counts();
        ids.events = Some((&counts).into());
        ids.alerts = Some(counts.into());
        Ok(stats)
    })
}

fn sample(
    kernel: &Kernel,
    is_chosen: impl Fn(&str) -> bool,
    limit: usize,
    earlier: Option<&Mutex<Earlier>>,
) -> Result<Stats, Error> {
    let (dataplane, enforced) = (&kernel.dataplane, kernel.enforced.clone().unwrap_or_default());
    let (counters, tallies, rules) =
        (dataplane.stats()?, dataplane.rule_stats(), &enforced.ruleset.rules);
    let recent = earlier.map(|earlier| earlier.lock().advance(rules, &tallies));
    let recent = |rank: usize| recent.as_ref().map(|recent| recent[rank]);

    let mut ranks: Vec<_> =
        (0..rules.len()).filter(|&rank| is_chosen(&rules[rank].owner)).collect();
    let rules_omitted = ranks.len().saturating_sub(limit) as u32;
    if rules_omitted > 0 {
        let packets = |rank| (recent(rank).map(|it| it.packets), tallies[rank].packets);
        ranks.select_nth_unstable_by_key(limit, |&rank| (Reverse(packets(rank)), rank));
        ranks.truncate(limit);
        ranks.sort_unstable();
    }
    let rule_latencies = dataplane.rule_latencies(&ranks)?;
    let limited = (0..rules.len()).filter(|&rank| rules[rank].rule.limit.is_some());
    let excess = HashMap::<_, _>::from_iter(limited.zip(tallies.iter().skip(rules.len())));
    let rule_stats = |&rank: &usize| RuleStats {
        owner: rules[rank].owner.to_string(),
        name: rules[rank].rule.name.clone(),
        packets: tallies[rank].packets,
        bytes: tallies[rank].bytes,
        latency: rule_latencies.get(&rank).and_then(latency),
        action: rules[rank].rule.action.number(),
        audited: rules[rank].is_audited(),
        recent_packets: recent(rank).map(|it| it.packets),
        recent_bytes: recent(rank).map(|it| it.bytes),
        limited_packets: excess.get(&rank).map(|it| it.packets),
        limited_bytes: excess.get(&rank).map(|it| it.bytes),
    };

    let histograms = ProtocolClass::ALL
        .iter()
        .map(|&class| dataplane.protocol_latency(class))
        .collect::<Result<Vec<_>, _>>()?;
    let protocols = ProtocolClass::ALL.iter().zip(&histograms);
    let mut counted = stats_with(|counter| counters.count(counter));
    let audit = counted.audit.get_or_insert_default();
    audit.dropped = audit.drops.values().sum();
    Ok(Stats {
        time: Some(SystemTime::now().into()),
        revision: enforced.revision,
        total: Some(traffic(
            counters.total(),
            &histograms.iter().fold(Histogram::default(), Histogram::merged),
        )),
        protocols: protocols
            .map(|(&class, histogram)| {
                (class.to_string(), traffic(counters.protocol(class), histogram))
            })
            .collect(),
        rules: ranks.iter().map(rule_stats).collect(),
        rules_omitted,
        latency_one_in: kernel.latency_one_in,
        interfaces: dataplane
            .interface_stats(&counters)
            .into_iter()
            .map(|(name, tallies)| (name, InterfaceTraffic::of(&tallies)))
            .collect(),
        ..counted
    })
}

fn traffic(counts: sanitizer_dataplane::Traffic, histogram: &Histogram) -> Traffic {
    Traffic {
        matched: counts.matched,
        modified: counts.modified,
        latency: latency(histogram),
        ..Traffic::of(&counts.by_verdict)
    }
}

fn latency(histogram: &Histogram) -> Option<Latency> {
    let filled = histogram.bounded_buckets().filter(|(_, samples)| *samples > 0);
    Some(Latency {
        mean_ns: histogram.sum.checked_div(histogram.samples())?,
        samples: histogram.samples(),
        sum_ns: histogram.sum,
        p95_ns: histogram.percentile(95),
        p99_ns: histogram.percentile(99),
        max_ns: histogram.max,
        buckets: filled.map(|(upper_ns, samples)| latency::Bucket { upper_ns, samples }).collect(),
    })
}
