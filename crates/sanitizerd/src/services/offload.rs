//! `OffloadService`.

use std::sync::Arc;

use sanitizer_abi::steering::MAX_PUNTED_BYTES;
use sanitizer_api::Failure;
use sanitizer_api::v1::consume_packets_request::Verdict;
use sanitizer_api::v1::offload_service_server::OffloadService;
use sanitizer_api::v1::*;
use tokio::sync::broadcast::error::RecvError;
use tonic::{Request, Streaming};

use super::streams::Stream;
use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::daemon::blocking;
use crate::engine::Engine;
use crate::inspection::Inspection;

const FRAME_LENGTHS: std::ops::RangeInclusive<usize> = 14..=MAX_PUNTED_BYTES;

/// Gives up the consumer's place, however its stream ends.
struct Seat(Arc<Inspection>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.exchange().leave();
    }
}

#[tonic::async_trait]
impl OffloadService for Services {
    type WatchPacketsStream = Stream<WatchPacketsResponse>;
    type ConsumePacketsStream = Stream<ConsumePacketsResponse>;

    async fn start_offload(
        &self,
        request: Request<StartOffloadRequest>,
    ) -> Reply<StartOffloadResponse> {
        let ((caller, request), inspection) = (Caller::of(request), self.daemon.inspection.clone());
        caller.require_unlimited()?;
        let status = blocking(move || inspection.start_offload(caller.name(), request)).await?;
        // The packets that return must keep their VLAN tags.
        self.daemon.with_engine(Engine::follow_host).await?;
        reply(StartOffloadResponse { status: Some(status) })
    }

    async fn stop_offload(
        &self,
        request: Request<StopOffloadRequest>,
    ) -> Reply<StopOffloadResponse> {
        let ((caller, request), inspection) = (Caller::of(request), self.daemon.inspection.clone());
        caller.require_unlimited()?;
        blocking(move || inspection.stop_offload(caller.name(), request)).await?;
        reply(StopOffloadResponse {})
    }

    async fn get_offload_status(
        &self,
        request: Request<GetOffloadStatusRequest>,
    ) -> Reply<GetOffloadStatusResponse> {
        Caller::of(request).0.require_unlimited()?;
        let inspection = self.daemon.inspection.clone();
        reply(GetOffloadStatusResponse {
            interfaces: blocking(move || Ok(inspection.status())).await?,
        })
    }

    async fn watch_packets(
        &self,
        request: Request<WatchPacketsRequest>,
    ) -> Reply<Self::WatchPacketsStream> {
        let (caller, _) = Caller::of(request);
        caller.require_unlimited()?;
        let mut copies = self.daemon.inspection.exchange().watch();
        self.stream(caller, |outlet| async move {
            let mut lost = 0;
            loop {
                match copies.recv().await {
                    Ok(packet) => {
                        let packets_lost = std::mem::take(&mut lost);
                        outlet
                            .send(WatchPacketsResponse { packet: Some(packet), packets_lost })
                            .await?;
                    }
                    Err(RecvError::Lagged(count)) => lost += count,
                    Err(RecvError::Closed) => return Ok(()),
                }
            }
        })
    }

    async fn consume_packets(
        &self,
        request: Request<Streaming<ConsumePacketsRequest>>,
    ) -> Reply<Self::ConsumePacketsStream> {
        let ((caller, answers), inspection) = (Caller::of(request), &self.daemon.inspection);
        caller.require_unlimited()?;
        let mut questions = inspection.exchange().enter().ok_or_else(|| {
            Failure::new(
                ErrorReason::LimitExceeded,
                "another caller is the consumer, and there can be one",
            )
        })?;
        let (seat, answerer) = (Seat(inspection.clone()), caller.clone());
        tracing::info!(author = caller.name(), "consume packets");
        self.stream(caller, |outlet| async move {
            let asking = async {
                while let Some(question) = questions.recv().await {
                    outlet.send(question).await?;
                }
                Ok(())
            };
            tokio::select! {
                outcome = asking => outcome,
                outcome = take_answers(answers, &answerer, &seat.0) => outcome,
            }
        })
    }
}

async fn take_answers(
    mut answers: Streaming<ConsumePacketsRequest>,
    caller: &Caller,
    inspection: &Inspection,
) -> Result<(), Failure> {
    let failure = |status: tonic::Status| {
        Failure::from_status(&status)
            .unwrap_or(Failure::new(ErrorReason::Unspecified, status.message()))
    };
    while let Some(answer) = answers.message().await.map_err(failure)? {
        caller.check_lately_unchanged()?;
        match answer.verdict {
            None => return Err(Failure::invalid("verdict", "it is required")),
            Some(Verdict::Replacement(frame)) if !FRAME_LENGTHS.contains(&frame.len()) => {
                let cause = format!("a frame has from 14 to {MAX_PUNTED_BYTES} bytes");
                return Err(Failure::invalid("replacement", cause));
            }
            Some(verdict) => inspection.exchange().answer(answer.id, verdict),
        }
    }
    Ok(())
}
