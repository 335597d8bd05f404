//! Asking one daemon. Each scrape connects anew, so nothing stale outlives a restart or a renewal.

use std::collections::HashSet;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use sanitizer_api::dial::{Dialer, root_cause};
use sanitizer_api::{Client, v1};
use sanitizer_text::quoted;
use tokio::time::{Instant, timeout_at};

use crate::arguments::Arguments;
use crate::metrics::Talkers;

const TALKER_FIELDS: [(&str, v1::TalkerField); 6] = [
    ("src", v1::TalkerField::Src),
    ("src_prefix", v1::TalkerField::SrcPrefix),
    ("dst", v1::TalkerField::Dst),
    ("src_port", v1::TalkerField::SrcPort),
    ("dst_port", v1::TalkerField::DstPort),
    ("ip_length", v1::TalkerField::IpLength),
];
/// A value gets series from one in so many packets on. Forged ones would bring new series in each scrape.
const TALKER_ONE_IN: u64 = 100;

pub struct Target {
    name: String,
    dialer: Dialer,
    max_rules: u32,
    max_talkers: u32,
    /// What went wrong in the last scrape, so that the log tells only of changes.
    trouble: Mutex<Option<String>>,
}

/// What a daemon answered in one scrape. One that is down has no part at all.
#[derive(Debug, Default)]
pub struct Reading {
    pub daemon: String,
    pub duration: Duration,
    /// For each part that this client may read, whether it came.
    pub parts: Vec<(&'static str, bool)>,
    pub status: Option<v1::GetStatusResponse>,
    pub limits: Option<v1::Limits>,
    pub stats: Option<v1::Stats>,
    pub sets: Option<Vec<v1::SetSummary>>,
    pub flows: Option<v1::GetFlowSummaryResponse>,
    pub offload: Option<Vec<v1::OffloadStatus>>,
    pub signatures: Option<v1::SignatureSummary>,
    pub talkers: Option<Talkers>,
    pub bans: Option<v1::ListBansResponse>,
    pub mitigations: Option<v1::ListMitigationsResponse>,
}

impl Target {
    pub fn all(arguments: &Arguments) -> Result<Vec<Arc<Self>>> {
        let mut names = HashSet::new();
        let target = |server: &String| {
            // A path may hold an equals sign too, but only behind the scheme's colon.
            let named = server.split_once('=').filter(|(name, _)| !name.contains(':'));
            let (name, address) = named.unwrap_or((server, server));
            ensure!(!name.is_empty(), "--server {} has an empty name", quoted(server));
            ensure!(names.insert(name.to_owned()), "--server names {} twice", quoted(name));
            let dialer = Dialer {
                server: address.to_owned(),
                ca: arguments.ca.clone(),
                identity: arguments.cert.clone().zip(arguments.key.clone()),
                token_file: arguments.token_file.clone(),
                token: None,
            };
            dialer.check()?;
            let (name, &Arguments { max_rules, max_talkers, .. }) = (name.to_owned(), arguments);
            Ok(Arc::new(Self { name, dialer, max_rules, max_talkers, trouble: Mutex::default() }))
        };
        arguments.servers.iter().map(target).collect()
    }

    /// Returns by the deadline, with whatever has come until then.
    pub async fn read(&self, deadline: Instant) -> Reading {
        let start = Instant::now();
        let (reading, trouble) = match timeout_at(deadline, self.dialer.connect()).await {
            Ok(Ok(client)) => self.ask(&client, deadline).await,
            Ok(Err(error)) => (Reading::default(), Some(error.to_string())),
            Err(_) => (Reading::default(), Some("no connection in time".into())),
        };
        self.log(trouble);
        Reading { daemon: self.name.clone(), duration: start.elapsed(), ..reading }
    }

    /// The calls run side by side, so one that waits, as for a long commit, costs only its own part.
    async fn ask(&self, client: &Client, deadline: Instant) -> (Reading, Option<String>) {
        let rules = Some(v1::RuleSelection { limit: Some(self.max_rules), ..Default::default() });
        let (status, info, stats, sets, flows, offload, signatures, talkers, bans, mitigations) = tokio::join!(
            by(deadline, async { client.daemon().get_status(v1::GetStatusRequest {}).await }),
            by(deadline, async { client.daemon().get_info(v1::GetInfoRequest {}).await }),
            by(deadline, async { client.stats().get_stats(v1::GetStatsRequest { rules }).await }),
            by(deadline, async { client.sets().list_sets(v1::ListSetsRequest::default()).await }),
            by(deadline, async {
                client.flows().get_flow_summary(v1::GetFlowSummaryRequest {}).await
            }),
            by(deadline, async {
                client.offload().get_offload_status(v1::GetOffloadStatusRequest {}).await
            }),
            by(deadline, async {
                client.signatures().get_signature_summary(v1::GetSignatureSummaryRequest {}).await
            }),
            by(deadline, self.talkers(client)),
            by(deadline, async {
                client
                    .bans()
                    .list_bans(v1::ListBansRequest { page_size: 1, ..Default::default() })
                    .await
            }),
            by(deadline, async {
                client.floods().list_mitigations(v1::ListMitigationsRequest {}).await
            }),
        );
        let status = match status {
            Ok(status) => status,
            Err(trouble) => return (Reading::default(), Some(trouble.words)),
        };
        let mut notes = Notes::default();
        let reading = Reading {
            status: Some(status),
            limits: notes.take("limits", info).and_then(|it| it.limits),
            stats: notes.take("stats", stats).and_then(|it| it.stats),
            sets: notes.take("sets", sets).map(|it| it.sets),
            flows: notes.take("flows", flows),
            offload: notes.take("offload", offload).map(|it| it.interfaces),
            signatures: notes.take("signatures", signatures).and_then(|it| it.summary),
            talkers: notes.take("talkers", talkers),
            bans: notes.take("bans", bans),
            mitigations: notes.take("mitigations", mitigations),
            parts: notes.parts,
            ..Default::default()
        };
        (reading, (!notes.troubles.is_empty()).then(|| notes.troubles.join("; ")))
    }

    async fn talkers(&self, client: &Client) -> Result<tonic::Response<Talkers>, tonic::Status> {
        let mut all = Vec::new();
        for (name, by) in TALKER_FIELDS.into_iter().filter(|_| self.max_talkers > 0) {
            let request = v1::ListTalkersRequest {
                by: by.into(),
                limit: self.max_talkers,
                ..Default::default()
            };
            let v1::ListTalkersResponse { talkers, total } =
                client.floods().list_talkers(request).await?.into_inner();
            let least = total.unwrap_or_default().packets / TALKER_ONE_IN;
            all.extend(talkers.into_iter().filter(|it| it.packets >= least).map(|it| (name, it)));
        }
        Ok(all.into())
    }

    fn log(&self, trouble: Option<String>) {
        let mut last = self.trouble.lock();
        if *last != trouble {
            match &trouble {
                Some(trouble) => tracing::warn!(daemon = self.name, "{trouble}"),
                None => tracing::info!(daemon = self.name, "it answers again"),
            }
            *last = trouble;
        }
    }
}

struct Trouble {
    words: String,
    /// As for a client that is limited to some owners.
    is_denial: bool,
}

async fn by<T>(
    deadline: Instant,
    call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
) -> Result<T, Trouble> {
    match timeout_at(deadline, call).await {
        Ok(Ok(response)) => Ok(response.into_inner()),
        Ok(Err(status)) => Err(Trouble {
            words: match status.source() {
                Some(cause) => format!("the connection failed: {}", root_cause(cause)),
                None if status.message().is_empty() => status.code().to_string(),
                None => status.message().to_owned(),
            },
            is_denial: status.code() == tonic::Code::PermissionDenied,
        }),
        Err(_) => Err(Trouble { words: "no answer in time".into(), is_denial: false }),
    }
}

#[derive(Default)]
struct Notes {
    parts: Vec<(&'static str, bool)>,
    troubles: Vec<String>,
}

impl Notes {
    fn take<T>(&mut self, part: &'static str, outcome: Result<T, Trouble>) -> Option<T> {
        if !outcome.as_ref().is_err_and(|trouble| trouble.is_denial) {
            self.parts.push((part, outcome.is_ok()));
        }
        outcome.map_err(|trouble| self.troubles.push(format!("{part}: {}", trouble.words))).ok()
    }
}
