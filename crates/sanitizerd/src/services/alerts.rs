//! `AlertService`.

use sanitizer_api::v1::alert_service_server::AlertService;
use sanitizer_api::v1::*;
use tonic::Request;

use super::streams::Stream;
use super::{Reply, Services, reply};
use crate::access::Caller;

#[tonic::async_trait]
impl AlertService for Services {
    type WatchAlertsStream = Stream<WatchAlertsResponse>;

    async fn watch_alerts(
        &self,
        request: Request<WatchAlertsRequest>,
    ) -> Reply<Self::WatchAlertsStream> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        let mut reader = self.daemon.alerts.reader(request.last as usize, request.follow);
        self.stream(caller, |outlet| async move {
            outlet.send(reader.take()).await?;
            while reader.has_more().await {
                outlet.send(reader.take()).await?;
            }
            Ok(())
        })
    }

    async fn get_alert_counts(
        &self,
        request: Request<GetAlertCountsRequest>,
    ) -> Reply<GetAlertCountsResponse> {
        Caller::of(request).0.require_unlimited()?;
        reply(GetAlertCountsResponse { counts: Some(self.daemon.alerts.counts()) })
    }
}
