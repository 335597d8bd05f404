//! `alerts`.

use anyhow::Result;
use sanitizer_api::{Client, v1};
use sanitizer_policy::json;
use sanitizer_text::printable;

use crate::Context;
use crate::output::{Format, end, print, protocol, sections, table, time};

/// The alerts that a table shows unless more are asked for.
const ALERTS_IN_A_TABLE: u32 = 50;

#[derive(clap::Args)]
pub struct Alerts {
    /// Go on printing alerts as they are raised
    #[arg(short, long)]
    follow: bool,
    /// Start with this many of the latest [default: 50 in a table, all in JSON, 0 with --follow]
    #[arg(long, value_name = "COUNT")]
    last: Option<u32>,
    /// Show only how many were raised and lost
    #[arg(long, conflicts_with_all = ["follow", "last"])]
    counts: bool,
}

impl Alerts {
    pub async fn run(self, context: &Context) -> Result<()> {
        let client = context.connection.open().await?;
        let mut service = client.alerts();
        if self.counts {
            let response = service.get_alert_counts(v1::GetAlertCountsRequest {}).await?;
            return context.output.show(&response.into_inner().counts.unwrap_or_default(), counts);
        }
        let last = self.last.unwrap_or(match context.output {
            _ if self.follow => 0,
            Format::Table => ALERTS_IN_A_TABLE,
            Format::Json => u32::MAX,
        });
        let request = v1::WatchAlertsRequest { last, follow: self.follow };
        let mut stream = service.watch_alerts(request).await?.into_inner();
        if context.output == Format::Table {
            warn_without_signatures(&client).await?;
            print(&row([
                "TIME",
                "SEV",
                "ACTION",
                "SID",
                "PROTO",
                "SOURCE",
                "DESTINATION",
                "MESSAGE",
            ]))?;
        }
        while let Some(v1::WatchAlertsResponse { alerts, alerts_lost }) = stream.message().await? {
            if alerts_lost > 0 {
                eprintln!(
                    "warning: {alerts_lost} alerts are missing here, which the daemon does not have"
                );
            }
            let lines = alerts.iter().map(|alert| match context.output {
                Format::Table => Ok(for_people(alert)),
                Format::Json => Ok(json::one_line(&alert.eve_json.parse()?)),
            });
            print(&lines.collect::<Result<Vec<_>>>()?.join("\n"))?;
        }
        Ok(())
    }
}

/// Without this warning, an empty table would look like a quiet network.
async fn warn_without_signatures(client: &Client) -> Result<()> {
    let response =
        client.signatures().get_signature_summary(v1::GetSignatureSummaryRequest {}).await?;
    let counts = response.into_inner().summary.and_then(|summary| summary.counts);
    if counts.unwrap_or_default().loaded == 0 {
        eprintln!(
            "warning: no signatures are in force, so nothing alerts; give the daemon --signatures, \
             or use `sanctl signatures upload`"
        );
    }
    Ok(())
}

/// The widths are fixed, since rows are printed as they come.
fn row([time, severity, action, sid, protocol, from, to, message]: [&str; 8]) -> String {
    printable(&format!(
        "{time:20}  {severity:3}  {action:7}  {sid:8}  {protocol:6}  {from:21}  {to:21}  {message}"
    ))
}

fn for_people(alert: &v1::Alert) -> String {
    let protocol = match alert.app_protocol.as_str() {
        "" | "failed" => protocol(alert.protocol),
        known => known.to_owned(),
    };
    row([
        &time(alert.time),
        &alert.severity.to_string(),
        if alert.blocked { "blocked" } else { "allowed" },
        &crate::signatures::show_id(alert.gid, alert.sid),
        &protocol,
        &end(&alert.src, alert.src_port),
        &end(&alert.dst, alert.dst_port),
        &alert.message,
    ])
}

fn counts(counts: &v1::AlertCounts) -> String {
    let v1::AlertCounts { total, by_severity, lost_queue_full, lost_write_failed } = counts;
    let rows =
        by_severity.iter().map(|(severity, count)| [severity.to_string(), count.to_string()]);
    sections([
        format!(
            "{total} alerts; {lost_queue_full} lost to a full queue, \
             {lost_write_failed} not written to the EVE file"
        ),
        table(["SEVERITY", "ALERTS"], rows),
    ])
}
