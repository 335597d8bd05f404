//! `stats` and `sampling`.

use std::collections::BTreeMap;

use anyhow::Result;
use sanitizer_api::counters::{self, ByVerdict, Count, Named, PacketVerdict, Shape, Topic};
use sanitizer_api::v1;

use crate::output::{Format, sections, table, table_of_any_width, time, to_json};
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

const LATENCY: &str = "NS: MEAN/P95/P99/MAX";

fn for_people(stats: &v1::Stats) -> String {
    let counts = counters::counts(stats);
    let topic = |topic: Topic| {
        let own = counts.iter().filter(|(counter, _)| counter.topic == topic);
        sections(own.map(|(counter, count)| match (&counter.shape, count) {
            (Shape::Single { note: Some(what) }, Count::Single(count)) => note(*count, what),
            (Shape::ByName { heading, .. }, Count::ByName(counts)) => {
                count_table([heading, "PACKETS"], counts)
            }
            _ => String::new(),
        }))
    };
    let rules = stats.rules.iter().map(|rule| {
        [
            rule.name.clone(),
            rule.owner.clone(),
            rule.packets.to_string(),
            rule.bytes.to_string(),
            rule.limited_packets.map_or("-".into(), |it| it.to_string()),
            latency(&rule.latency),
        ]
    });
    let ids = stats.ids.clone().unwrap_or_default();
    let events = ids.events.unwrap_or_default();
    let losses = events.losses.iter().filter(|lost| lost.alerts + lost.records > 0);
    let losses =
        losses.map(|it| [it.output.clone(), it.alerts.to_string(), it.records.to_string()]);
    sections([
        protocol_table(stats),
        interface_table(stats),
        topic(Topic::Policy),
        count_table(["REASSEMBLY", "DATAGRAMS"], &stats.reassembly),
        topic(Topic::Sent),
        topic(Topic::Ids),
        count_table(
            ["IDS IN USER SPACE", "COUNT"],
            &ids.counters.into_iter().chain(ids.gauges).collect(),
        ),
        note(
            ids.alerts.map_or(0, |it| it.lost_queue_full + it.lost_write_failed),
            "alerts were lost",
        ),
        count_table(["EVENTS", "COUNT"], &events.by_type),
        table(["OUTPUT", "ALERTS LOST", "RECORDS LOST"], losses),
        topic(Topic::Connections),
        topic(Topic::Audit),
        table(["RULE", "OWNER", "PACKETS", "BYTES", "LIMITED", LATENCY], rules),
        note(stats.rules_omitted.into(), "quieter rules are not shown; see --rules"),
    ])
}

fn protocol_table(stats: &v1::Stats) -> String {
    let seen = stats.protocols.iter().filter(|(_, traffic)| traffic.packets > 0);
    let seen = seen.map(|(name, traffic)| (name.as_str(), traffic));
    let rows = seen.chain(stats.total.iter().map(|total| ("total", total))).map(|(name, it)| {
        let mut row = traffic_row(name, [it.packets, it.bytes], it, it.dropped_bytes);
        row.extend([it.matched.to_string(), it.modified.to_string(), latency(&it.latency)]);
        row
    });
    let mut header = traffic_header("PROTOCOL");
    header.extend(["MATCHED", "MODIFIED", LATENCY].map(String::from));
    table_of_any_width(header, rows)
}

fn interface_table(stats: &v1::Stats) -> String {
    let interfaces = stats.interfaces.iter();
    let rows = interfaces
        .map(|(name, it)| traffic_row(name, [it.packets, it.bytes], it, it.dropped_bytes));
    table_of_any_width(traffic_header("INTERFACE"), rows)
}

fn traffic_header(first: &str) -> Vec<String> {
    let mut header = Vec::from([first, "PACKETS", "BYTES"].map(String::from));
    for &verdict in PacketVerdict::ALL {
        header.push(verdict.participle().to_uppercase());
        header.extend((verdict == PacketVerdict::Drop).then(|| "DROPPED BYTES".into()));
    }
    header
}

fn traffic_row(
    name: &str,
    [packets, bytes]: [u64; 2],
    traffic: &impl ByVerdict,
    dropped_bytes: u64,
) -> Vec<String> {
    let mut row = vec![name.to_owned(), packets.to_string(), bytes.to_string()];
    for (verdict, packets) in traffic.by_verdict() {
        row.push(packets.to_string());
        row.extend((verdict == PacketVerdict::Drop).then(|| dropped_bytes.to_string()));
    }
    row
}

fn count_table(header: [&str; 2], counts: &BTreeMap<String, u64>) -> String {
    let counted = counts.iter().filter(|(_, count)| **count > 0);
    table(header, counted.map(|(name, count)| [name.clone(), count.to_string()]))
}

fn note(count: u64, what: &str) -> String {
    if count == 0 { String::new() } else { format!("{count} {what}") }
}

fn latency(latency: &Option<v1::Latency>) -> String {
    let show =
        |ns: &v1::Latency| format!("{}/{}/{}/{}", ns.mean_ns, ns.p95_ns, ns.p99_ns, ns.max_ns);
    latency.as_ref().map(show).unwrap_or_default()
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
