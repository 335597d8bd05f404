//! `CaptureService`.

mod names;
mod request;

use std::time::Duration;

use sanitizer_abi::capture::CaptureMisses;
use sanitizer_api::v1::capture_service_server::CaptureService;
use sanitizer_api::v1::{CapturePacketsRequest, CapturePacketsResponse};
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_dataplane::capture::{Capture, Reader};
use sanitizer_dataplane::monotonic_time;
use tokio::sync::{OwnedMutexGuard, watch};
use tonic::Request;

use super::streams::{Outlet, Stream};
use super::{Reply, Services};
use crate::access::Caller;
use crate::engine::Kernel;
use crate::failure::kernel_failure;
use names::Names;
use request::CapturePlan;

/// The kernel ends a capture that the daemon has not renewed for this long.
const LEASE: Duration = Duration::from_secs(10);
/// How often the lease is renewed, and an empty ring looked at again.
const POLL: Duration = Duration::from_millis(20);
/// How long a capture waits for the last one, whose caller may have left a moment ago.
const HANDOVER: Duration = Duration::from_secs(3);
/// The packets in one message. With two whole frames each, they fit in 4 MiB.
const BATCH: u64 = 128;

/// The capture is turned off before the seat is given up.
struct Running {
    capture: Capture,
    _seat: OwnedMutexGuard<()>,
}

#[tonic::async_trait]
impl CaptureService for Services {
    type CapturePacketsStream = Stream<CapturePacketsResponse>;

    async fn capture_packets(
        &self,
        request: Request<CapturePacketsRequest>,
    ) -> Reply<Self::CapturePacketsStream> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        let plan = self.daemon.read_kernel(move |kernel| CapturePlan::new(request, kernel)).await?;
        let seat = tokio::time::timeout(HANDOVER, self.capture_seat.clone().lock_owned()).await;
        let seat = seat.map_err(|_| {
            let cause = "another capture is running, and there can be one; the log says whose";
            Failure::new(ErrorReason::LimitExceeded, cause)
        })?;

        let CapturePlan { filter, bounds, duration, start } = plan;
        let mut names = Names::new(self.daemon.clone());
        names.refresh().await?;
        let begin = move |kernel: &Kernel| {
            let begun = kernel.dataplane.capture(&filter, bounds, monotonic_time() + LEASE);
            let (capture, reader) = begun.map_err(kernel_failure)?;
            Ok((Running { capture, _seat: seat }, reader))
        };
        let (running, reader) = self.daemon.read_kernel(begin).await?;
        tracing::info!(author = caller.name(), interfaces = ?start.interfaces, "capture packets");

        self.stream(caller, move |outlet| async move {
            let (report, misses) = watch::channel(CaptureMisses::default());
            let sending = async {
                let first = CapturePacketsResponse { start: Some(start), ..Default::default() };
                outlet.send(first).await?;
                send(&outlet, reader, names, bounds.max_packets, misses).await
            };
            tokio::select! {
                outcome = sending => outcome,
                Err(failure) = keep(running, bounds.max_packets, duration, report) => Err(failure),
            }
        })
    }
}

/// Keeps a capture running until it reaches a bound, whether or not anybody reads it.
async fn keep(
    running: Running,
    max_packets: u64,
    duration: Duration,
    report: watch::Sender<CaptureMisses>,
) -> Result<(), Failure> {
    let (capture, end) = (&running.capture, monotonic_time() + duration);
    while capture.packets() < max_packets && monotonic_time() < end {
        tokio::time::sleep(POLL).await;
        if !capture.renew(monotonic_time() + LEASE) {
            let cause = format!("the daemon stood still for {LEASE:?}, which ended the capture");
            return Err(Failure::new(ErrorReason::LimitExceeded, cause));
        }
        report.send_replace(capture.misses());
    }
    capture.stop();
    report.send_replace(capture.misses());
    Ok(())
}

/// Sends what is captured. The capture is over when `misses` closes.
async fn send(
    outlet: &Outlet<CapturePacketsResponse>,
    mut reader: Reader,
    mut names: Names,
    mut wanted: u64,
    mut misses: watch::Receiver<CaptureMisses>,
) -> Result<(), Failure> {
    let mut told = CaptureMisses::default();
    loop {
        let is_over = misses.has_changed().is_err();
        let missed = *misses.borrow_and_update();
        let packets = reader.take(wanted.min(BATCH) as usize);
        if packets.is_empty() && missed == told {
            if is_over {
                return Ok(());
            }
            _ = misses.changed().await;
            continue;
        }
        (wanted, told) = (wanted - packets.len() as u64, missed);
        let response = CapturePacketsResponse {
            start: None,
            packets: names.describe(packets).await?,
            packets_lost: missed.lost,
            packets_over_rate: missed.over_rate,
        };
        outlet.send(response).await?;
    }
}
