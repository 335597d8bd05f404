//! `stats` and `sampling`.

use std::collections::BTreeMap;

use anyhow::Result;
use sanitizer_api::v1;

use crate::output::{Format, sections, table, time, to_json};
use crate::{Context, write};

/// The rules that a table shows unless more are asked for.
const RULES_IN_A_TABLE: u32 = 50;

#[derive(clap::Args)]
pub struct Stats {
    /// Go on printing samples; as JSON, a line each
    #[arg(short, long)]
    watch: bool,
    /// The time between samples
    #[arg(long, value_name = "TIME", value_parser = write::duration, default_value = "1s", requires = "watch")]
    interval: prost_types::Duration,
    /// Stop after this many samples
    #[arg(long, requires = "watch")]
    count: Option<u64>,
    /// Only this many of the busiest rules [default: 50 in a table, all in JSON]
    #[arg(long, value_name = "COUNT")]
    rules: Option<u32>,
}

impl Stats {
    pub async fn run(self, context: &Context) -> Result<()> {
        let limit = self.rules.unwrap_or(if context.output == Format::Json {
            u32::MAX
        } else {
            RULES_IN_A_TABLE
        });
        let rules = Some(v1::RuleSelection { owner: context.owner(), limit: Some(limit) });
        let mut service = context.connection.open().await?.stats();
        if !self.watch {
            let stats = service.get_stats(v1::GetStatsRequest { rules }).await?.into_inner().stats;
            return context.output.show(&stats.unwrap_or_default(), for_people);
        }

        let mut stream = service
            .watch_stats(v1::WatchStatsRequest {
                rules,
                interval: Some(self.interval),
                recent: false,
            })
            .await?
            .into_inner();
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let Some(sample) = stream.message().await? else { break };
            if sample.samples_omitted > 0 {
                eprintln!(
                    "warning: {} samples were left out, because they were not read in time",
                    sample.samples_omitted
                );
            }
            let stats = sample.stats.unwrap_or_default();
            context.output.show_value(
                || to_json(&stats),
                || format!("\n--- {}\n{}", time(stats.time), for_people(&stats)),
            )?;
        }
        Ok(())
    }
}

fn for_people(stats: &v1::Stats) -> String {
    const LATENCY: &str = "NS: MEAN/P95/P99/MAX";
    let latency = |latency: &Option<v1::Latency>| {
        latency
            .as_ref()
            .map(|ns| format!("{}/{}/{}/{}", ns.mean_ns, ns.p95_ns, ns.p99_ns, ns.max_ns))
            .unwrap_or_default()
    };
    let seen = stats
        .protocols
        .iter()
        .filter(|(_, traffic)| traffic.packets > 0)
        .map(|(name, traffic)| (name.as_str(), traffic));
    let protocols =
        seen.chain(stats.total.iter().map(|total| ("total", total))).map(|(name, traffic)| {
            [
                name.to_owned(),
                traffic.packets.to_string(),
                traffic.bytes.to_string(),
                traffic.passed.to_string(),
                traffic.dropped.to_string(),
                traffic.dropped_bytes.to_string(),
                traffic.offloaded.to_string(),
                traffic.matched.to_string(),
                traffic.modified.to_string(),
                latency(&traffic.latency),
            ]
        });
    let interfaces = stats.interfaces.iter().map(|(name, traffic)| {
        [
            name.clone(),
            traffic.packets.to_string(),
            traffic.bytes.to_string(),
            traffic.passed.to_string(),
            traffic.dropped.to_string(),
            traffic.dropped_bytes.to_string(),
            traffic.offloaded.to_string(),
        ]
    });
    let counts = |heading, counts: &BTreeMap<String, u64>| {
        let counted = counts.iter().filter(|(_, count)| **count > 0);
        table(heading, counted.map(|(name, count)| [name.clone(), count.to_string()]))
    };
    let rules = stats.rules.iter().map(|rule| {
        [
            rule.name.clone(),
            rule.owner.clone(),
            rule.packets.to_string(),
            rule.bytes.to_string(),
            latency(&rule.latency),
        ]
    });
    let note =
        |count: u64, what: &str| if count == 0 { String::new() } else { format!("{count} {what}") };
    let ids = stats.ids.clone().unwrap_or_default();
    let audit = stats.audit.clone().unwrap_or_default();
    sections([
        table(
            [
                "PROTOCOL",
                "PACKETS",
                "BYTES",
                "PASSED",
                "DROPPED",
                "DROPPED BYTES",
                "OFFLOADED",
                "MATCHED",
                "MODIFIED",
                LATENCY,
            ],
            protocols,
        ),
        table(
            ["INTERFACE", "PACKETS", "BYTES", "PASSED", "DROPPED", "DROPPED BYTES", "OFFLOADED"],
            interfaces,
        ),
        counts(["DROP REASON", "PACKETS"], &stats.drops),
        counts(["OPERATOR", "PACKETS"], &stats.operators),
        note(stats.signed_segments, "signed segments were left alone"),
        note(stats.offload_bypassed, "offloaded packets passed without reaching user space"),
        counts(["IDS INTEREST", "PACKETS"], &ids.interests),
        note(ids.uninspected, "packets of interest were not inspected"),
        counts(
            ["IDS IN USER SPACE", "COUNT"],
            &ids.counters.into_iter().chain(ids.gauges).collect(),
        ),
        note(
            ids.alerts.map_or(0, |it| it.lost_queue_full + it.lost_write_failed),
            "alerts were lost",
        ),
        counts(["STATE", "PACKETS"], &stats.states),
        note(stats.untracked, "packets found no room in the flow table; see --max-flows"),
        counts(["AUDIT: WOULD DROP", "PACKETS"], &audit.drops),
        counts(["AUDIT: OPERATOR", "PACKETS"], &audit.operators),
        table(["RULE", "OWNER", "PACKETS", "BYTES", LATENCY], rules),
        note(stats.rules_omitted.into(), "quieter rules are not shown; see --rules"),
    ])
}

#[derive(clap::Args)]
pub struct Sampling {
    /// Time one packet in this many; 0 for none
    one_in: u32,
    /// Check, but change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Sampling {
    pub async fn run(self, context: &Context) -> Result<()> {
        let request = v1::SetLatencySamplingRequest {
            one_in: Some(self.one_in),
            validate_only: self.dry_run,
        };
        let response =
            context.connection.open().await?.stats().set_latency_sampling(request).await?;
        let prefix = if self.dry_run { "dry run: " } else { "" };
        context.output.show(response.get_ref(), |_| match self.one_in {
            0 => format!("{prefix}no packet is timed"),
            one_in => format!("{prefix}one packet in {one_in} is timed"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_interface_has_a_row_and_dropped_bytes_a_column() {
        let traffic = v1::InterfaceTraffic {
            packets: 6,
            bytes: 600,
            passed: 1,
            dropped: 2,
            dropped_bytes: 200,
            offloaded: 3,
        };
        let stats = v1::Stats {
            total: Some(v1::Traffic { dropped: 2, dropped_bytes: 200, ..Default::default() }),
            interfaces: [("bond0".into(), traffic), ("tun0".into(), Default::default())].into(),
            ..Default::default()
        };
        assert_eq!(
            Vec::from_iter(for_people(&stats).lines().skip(1)),
            [
                "total     0        0      0       2        200            0          0        0",
                "",
                "INTERFACE  PACKETS  BYTES  PASSED  DROPPED  DROPPED BYTES  OFFLOADED",
                "bond0      6        600    1       2        200            3",
                "tun0       0        0      0       0        0              0",
            ]
        );
    }
}
