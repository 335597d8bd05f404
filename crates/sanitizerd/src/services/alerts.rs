//! `AlertService`.

use sanitizer_api::v1::alert_service_server::AlertService;
use sanitizer_api::v1::*;
use serde::Deserialize;
use tonic::Request;

use super::events::event;
use super::streams::Stream;
use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::events::{Counts, Filter, Found, Query};

#[tonic::async_trait]
impl AlertService for Services {
    type WatchAlertsStream = Stream<WatchAlertsResponse>;

    async fn watch_alerts(
        &self,
        request: Request<WatchAlertsRequest>,
    ) -> Reply<Self::WatchAlertsStream> {
        let (caller, WatchAlertsRequest { last, follow }) = Caller::of(request);
        caller.require_unlimited()?;
        let query =
            Query { filter: Filter::alerts(), last: last as usize, follow, ..Query::default() };
        self.stream_events(caller, query, None, alert, |alerts, missed, _| WatchAlertsResponse {
            alerts,
            alerts_lost: missed.counts.alerts,
        })
    }

    async fn get_alert_counts(
        &self,
        request: Request<GetAlertCountsRequest>,
    ) -> Reply<GetAlertCountsResponse> {
        Caller::of(request).0.require_unlimited()?;
        reply(GetAlertCountsResponse { counts: Some(self.daemon.events.counts().into()) })
    }
}

/// The members of an alert's line that the message repeats.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    app_proto: String,
    alert: Matched,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Matched {
    action: String,
    gid: u32,
    rev: u32,
    signature: String,
    category: String,
    severity: u32,
}

fn alert(found: Found) -> Alert {
    let (sequence, sid) = (found.position.alert_sequence(), found.header.sid);
    let Event { time, interface, protocol, src, src_port, dst, dst_port, eve_json, .. } =
        event(found);
    let Line { app_proto, alert } = serde_json::from_str(&eve_json).unwrap_or_default();
    Alert {
        sequence,
        time,
        interface,
        protocol,
        src,
        src_port,
        dst,
        dst_port,
        app_protocol: app_proto,
        gid: alert.gid,
        sid,
        rev: alert.rev,
        message: alert.signature,
        category: alert.category,
        severity: alert.severity,
        blocked: alert.action == "blocked",
        eve_json,
    }
}

impl From<Counts> for AlertCounts {
    fn from(Counts { total, by_severity, lost_queue_full, lost_write_failed, .. }: Counts) -> Self {
        Self { total, by_severity, lost_queue_full, lost_write_failed }
    }
}
