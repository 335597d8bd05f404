//! `AlertService`.

use std::net::SocketAddr;
use std::time::UNIX_EPOCH;

use sanitizer_api::v1::alert_service_server::AlertService;
use sanitizer_api::v1::*;
use tonic::Request;

use super::streams::Stream;
use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::events::{Batch, Counts, Record};

/// TCP, UDP and SCTP.
const PROTOCOLS_WITH_PORTS: [u8; 3] = [6, 17, 132];

#[tonic::async_trait]
impl AlertService for Services {
    type WatchAlertsStream = Stream<WatchAlertsResponse>;

    async fn watch_alerts(
        &self,
        request: Request<WatchAlertsRequest>,
    ) -> Reply<Self::WatchAlertsStream> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        let mut reader = self.daemon.events.reader(request.last as usize, request.follow);
        self.stream(caller, |outlet| async move {
            outlet.send(reader.take().into()).await?;
            while reader.has_more().await {
                outlet.send(reader.take().into()).await?;
            }
            Ok(())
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

impl From<Batch> for WatchAlertsResponse {
    fn from(Batch { records, lost }: Batch) -> Self {
        Self { alerts: records.iter().map(|record| alert(record)).collect(), alerts_lost: lost }
    }
}

fn alert(Record { sequence, eve_json, alert }: &Record) -> Alert {
    let port =
        |end: SocketAddr| PROTOCOLS_WITH_PORTS.contains(&alert.protocol).then(|| end.port().into());
    Alert {
        sequence: *sequence,
        time: UNIX_EPOCH.checked_add(alert.time).map(Into::into),
        interface: alert.interface.clone(),
        protocol: alert.protocol.into(),
        src: alert.source.ip().to_string(),
        src_port: port(alert.source),
        dst: alert.destination.ip().to_string(),
        dst_port: port(alert.destination),
        app_protocol: alert.app_protocol.clone(),
        gid: alert.gid,
        sid: alert.sid,
        rev: alert.rev,
        message: alert.message.clone(),
        category: alert.category.clone(),
        severity: alert.severity.into(),
        blocked: alert.blocked,
        eve_json: eve_json.clone(),
    }
}

impl From<Counts> for AlertCounts {
    fn from(Counts { total, by_severity, lost_queue_full, lost_write_failed }: Counts) -> Self {
        Self { total, by_severity, lost_queue_full, lost_write_failed }
    }
}
