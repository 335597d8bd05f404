//! `OffloadService`.

use std::sync::Arc;

use sanitizer_abi::steering::{self, MAX_PUNTED_BYTES};
use sanitizer_api::Failure;
use sanitizer_api::v1::consume_packets_request::Verdict;
use sanitizer_api::v1::offload_service_server::OffloadService;
use sanitizer_api::v1::*;
use tokio::sync::broadcast::error::RecvError;
use tonic::{Request, Streaming};

use super::streams::Stream;
use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::blocking::blocking;
use crate::engine::Engine;
use crate::offload::{self, Answer, Exchange};
use crate::packet_io::{InterfaceIo, SocketIo};

const RING_SIZES: std::ops::RangeInclusive<u32> = 64..=32_768;
const FRAME_LENGTHS: std::ops::RangeInclusive<usize> = 14..=MAX_PUNTED_BYTES;

/// Gives up the consumer's place, however its stream ends.
struct Seat(Arc<Exchange>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.leave();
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
        let ((caller, request), daemon) = (Caller::of(request), self.daemon.clone());
        caller.require_unlimited()?;
        let StartOffloadRequest { interface, settings, validate_only } = request;
        let settings = settings.unwrap_or_default();
        check(&settings).map_err(|failure| failure.within("settings"))?;
        let start = move || {
            daemon.offload.start(caller.name(), &interface, settings.into(), validate_only)?;
            Ok(daemon.packet_io.status().interfaces.get_key_value(&interface).map(describe))
        };
        let status = blocking(start).await?;
        // The packets that return must keep their VLAN tags.
        self.daemon.with_engine(Engine::follow_host).await?;
        reply(StartOffloadResponse { status })
    }

    async fn stop_offload(
        &self,
        request: Request<StopOffloadRequest>,
    ) -> Reply<StopOffloadResponse> {
        let ((caller, request), daemon) = (Caller::of(request), self.daemon.clone());
        caller.require_unlimited()?;
        blocking(move || {
            daemon.offload.stop(caller.name(), &request.interface, request.validate_only)
        })
        .await?;
        reply(StopOffloadResponse {})
    }

    async fn get_offload_status(
        &self,
        request: Request<GetOffloadStatusRequest>,
    ) -> Reply<GetOffloadStatusResponse> {
        Caller::of(request).0.require_unlimited()?;
        let interfaces = self.daemon.packet_io.status().interfaces.iter().map(describe).collect();
        reply(GetOffloadStatusResponse { interfaces })
    }

    async fn watch_packets(
        &self,
        request: Request<WatchPacketsRequest>,
    ) -> Reply<Self::WatchPacketsStream> {
        let (caller, _) = Caller::of(request);
        caller.require_unlimited()?;
        let mut copies = self.daemon.offload.exchange.watch();
        self.stream(caller, |outlet| async move {
            let mut lost = 0;
            loop {
                match copies.recv().await {
                    Ok(packet) => {
                        let packets_lost = std::mem::take(&mut lost);
                        outlet
                            .send(WatchPacketsResponse {
                                packet: Some(packet.into()),
                                packets_lost,
                            })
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
        let ((caller, answers), exchange) = (Caller::of(request), &self.daemon.offload.exchange);
        caller.require_unlimited()?;
        let mut questions = exchange.enter().ok_or_else(|| {
            Failure::new(
                ErrorReason::LimitExceeded,
                "another caller is the consumer, and there can be one",
            )
        })?;
        let (seat, answerer) = (Seat(exchange.clone()), caller.clone());
        tracing::info!(author = caller.name(), "consume packets");
        self.stream(caller, |outlet| async move {
            let asking = async {
                while let Some((id, packet)) = questions.recv().await {
                    outlet.send(ConsumePacketsResponse { id, packet: Some(packet.into()) }).await?;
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
    exchange: &Exchange,
) -> Result<(), Failure> {
    let failure = |status: tonic::Status| {
        Failure::from_status(&status)
            .unwrap_or(Failure::new(ErrorReason::Unspecified, status.message()))
    };
    while let Some(answer) = answers.message().await.map_err(failure)? {
        caller.check_lately_unchanged()?;
        let verdict = match answer.verdict {
            None => return Err(Failure::invalid("verdict", "it is required")),
            Some(Verdict::Replacement(frame)) if !FRAME_LENGTHS.contains(&frame.len()) => {
                let cause = format!("a frame has from 14 to {MAX_PUNTED_BYTES} bytes");
                return Err(Failure::invalid("replacement", cause));
            }
            Some(Verdict::Replacement(frame)) => Answer::Replacement(frame),
            Some(Verdict::Pass(_)) => Answer::Pass,
            Some(Verdict::Drop(_)) => Answer::Drop,
        };
        exchange.answer(answer.id, verdict);
    }
    Ok(())
}

fn check(settings: &OffloadSettings) -> Result<(), Failure> {
    let size = settings.ring_size;
    if size != 0 && !(RING_SIZES.contains(&size) && size.is_power_of_two()) {
        return Err(Failure::invalid("ring_size", "it must be a power of two from 64 to 32,768"));
    }
    if settings.consumer() == Consumer::Unspecified {
        return Err(Failure::invalid("consumer", "one that this daemon knows is required"));
    }
    Ok(())
}

fn describe((name, io): (&String, &InterfaceIo)) -> OffloadStatus {
    let placement = match io.placement {
        steering::Placement::Off => Placement::Unspecified,
        steering::Placement::Host => Placement::Host,
        steering::Placement::Inline => Placement::Inline,
        steering::Placement::Mirror => Placement::Mirror,
    };
    let recording = io.offload.as_ref().and_then(|offload| offload.recording.as_ref());
    OffloadStatus {
        interface: name.clone(),
        placement: placement.into(),
        ids_fails_closed: io.ids_fails_closed,
        settings: io.offload.as_ref().map(|offload| offload.settings.into()),
        file: recording.map(|it| it.path.display().to_string()).unwrap_or_default(),
        sockets: io.sockets.iter().map(describe_socket).collect(),
        fates: io.verdicts.as_ref().map(|verdicts| verdicts.by_name()).unwrap_or_default(),
        problem: io.problem.clone().unwrap_or_default(),
    }
}

fn describe_socket(SocketIo { options, meter }: &SocketIo) -> SocketStatus {
    let drops = meter.drops();
    SocketStatus {
        device: options.interface.clone(),
        queue: options.queue,
        ring_size: options.ring_size,
        zero_copy: meter.zero_copy,
        packets: meter.packets(),
        receive_ring_full: drops.receive_ring_full,
        fill_ring_empty: drops.fill_ring_empty,
        invalid_descriptors: drops.invalid_descriptors,
        other_drops: drops.other,
        ring_used: meter.backlog() as u32,
    }
}

impl From<offload::OffloadedPacket> for OffloadedPacket {
    fn from(offload::OffloadedPacket { time, interface, frame }: offload::OffloadedPacket) -> Self {
        Self { time: Some(time.into()), interface, frame }
    }
}
