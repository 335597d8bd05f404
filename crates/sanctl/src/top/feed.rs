//! Samples from the daemon, through its restarts.

use std::time::Duration;

use anyhow::{Context as _, Result};
use sanitizer_api::dial::root_cause;
use sanitizer_api::{Client, v1};
use tokio::sync::mpsc::Sender;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status, Streaming};

use crate::Context;

/// More than a tall terminal shows.
const RULES: u32 = 100;
const ALERTS: u32 = 100;
/// Of each field, and from how far back.
const TALKERS: u32 = 5;
const TALKERS_WINDOW: prost_types::Duration = prost_types::Duration { seconds: 4, nanos: 0 };
const TALKER_FIELDS: [(&str, v1::TalkerField); 5] = [
    ("src", v1::TalkerField::Src),
    ("dst_port", v1::TalkerField::DstPort),
    ("src_port", v1::TalkerField::SrcPort),
    ("src_prefix", v1::TalkerField::SrcPrefix),
    ("ip_length", v1::TalkerField::IpLength),
];
/// How late a sample may be before the daemon is taken for lost.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const SILENT: &str = "the daemon does not answer";

#[derive(Clone)]
pub struct Sample {
    pub stats: v1::Stats,
    pub status: v1::GetStatusResponse,
    /// Oldest first; or why they cannot be had.
    pub alerts: Result<Vec<v1::Alert>, String>,
    /// For each field; empty if they cannot be had.
    pub talkers: Vec<(&'static str, v1::ListTalkersResponse)>,
}

pub enum News {
    Sample(Box<Sample>),
    /// Why there is none.
    Lost(String),
}

pub struct Feed<'a> {
    context: &'a Context,
    interval: Duration,
    client: Client,
    stream: Streaming<v1::WatchStatsResponse>,
    /// Why this client may not see alerts and talkers. Asking again would only fill the daemon's log.
    refusal: Option<String>,
}

impl<'a> Feed<'a> {
    pub async fn open(context: &'a Context, interval: Duration) -> Result<Self> {
        let request = v1::WatchStatsRequest {
            rules: Some(v1::RuleSelection { owner: context.owner(), limit: Some(RULES) }),
            interval: Some(interval.try_into()?),
            recent: true,
        };
        let client = context.connection.open().await?;
        let answer = timeout(PATIENCE, client.stats().watch_stats(request)).await;
        let stream = answer.ok().context(SILENT)??.into_inner();
        Ok(Self { context, interval, client, stream, refusal: None })
    }

    /// Runs until nobody listens.
    pub async fn run(mut self, outlet: Sender<News>) {
        loop {
            let sample = timeout(self.interval + PATIENCE, self.next()).await;
            let mut trouble = match sample.ok().context(SILENT).flatten() {
                Ok(sample) => match outlet.send(News::Sample(Box::new(sample))).await {
                    Ok(()) => continue,
                    Err(_) => return,
                },
                Err(error) => error,
            };
            self = loop {
                if outlet.send(News::Lost(in_words(&trouble))).await.is_err() {
                    return;
                }
                sleep(RETRY_AFTER).await;
                match Self::open(self.context, self.interval).await {
                    Ok(feed) => break feed,
                    Err(error) => trouble = error,
                }
            };
        }
    }

    async fn next(&mut self) -> Result<Sample> {
        let message = self.stream.message().await?.context("the daemon has ended the stream")?;
        let status = self.client.daemon().get_status(v1::GetStatusRequest {}).await?.into_inner();
        let alerts = match &self.refusal {
            Some(refusal) => Err(refusal.clone()),
            None => self.latest_alerts().await.map_err(|status| {
                self.refusal =
                    (status.code() == Code::PermissionDenied).then(|| status.message().into());
                in_words(&status.into())
            }),
        };
        let mut talkers = Vec::new();
        for (name, by) in TALKER_FIELDS.into_iter().filter(|_| self.refusal.is_none()) {
            let request = v1::ListTalkersRequest {
                by: by.into(),
                window: Some(TALKERS_WINDOW),
                limit: TALKERS,
                verdict: 0,
            };
            talkers.extend(
                self.client.floods().list_talkers(request).await.map(|it| (name, it.into_inner())),
            );
        }
        Ok(Sample { stats: message.stats.unwrap_or_default(), status, alerts, talkers })
    }

    /// Following them instead would bring all of a storm, to show its last few.
    async fn latest_alerts(&self) -> Result<Vec<v1::Alert>, Status> {
        let request = v1::WatchAlertsRequest { last: ALERTS, follow: false };
        let mut stream = self.client.alerts().watch_alerts(request).await?.into_inner();
        let mut alerts = Vec::new();
        while let Some(message) = stream.message().await? {
            alerts.extend(message.alerts);
        }
        Ok(alerts)
    }
}

fn in_words(error: &anyhow::Error) -> String {
    let Some(status) = error.downcast_ref::<Status>() else { return error.to_string() };
    match std::error::Error::source(status) {
        Some(cause) => format!("the connection failed: {}", root_cause(cause)),
        None => status.message().to_owned(),
    }
}
