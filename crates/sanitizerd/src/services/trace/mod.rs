//! `TraceService`.

mod frames;

use std::sync::{Arc, Weak};

use sanitizer_api::Failure;
use sanitizer_api::convert::Twin;
use sanitizer_api::v1::trace_packet_request::Packet;
use sanitizer_api::v1::trace_service_server::TraceService;
use sanitizer_api::v1::{TracePacketRequest, TracePacketResponse, Verdict};
use sanitizer_dataplane::Bench;
use sanitizer_dataplane::host::Snapshot;
use sanitizer_policy::interpreter::Outcome;
use tonic::Request;

use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::daemon::blocking;
use crate::engine::{Enforced, Kernel, compile, kernel_failure};

/// A private instance of the kernel program, loaded by the first trace.
#[derive(Default)]
pub struct Tracer {
    bench: Option<Bench>,
    /// What its tables were made from.
    loaded: Weak<Enforced>,
}

impl Tracer {
    fn run(
        &mut self,
        enforced: &Arc<Enforced>,
        interface: u32,
        frame: &[u8],
    ) -> Result<Outcome, Failure> {
        let bench = match &mut self.bench {
            Some(bench) => bench,
            none => none.insert(Bench::load().map_err(kernel_failure)?),
        };
        if !self.loaded.ptr_eq(&Arc::downgrade(enforced)) {
            let tables = compile(&enforced.ruleset, &enforced.host)?.tables;
            bench.enforce(&enforced.ruleset, tables).map_err(kernel_failure)?;
            self.loaded = Arc::downgrade(enforced);
        }
        bench.run(interface, frame).map_err(kernel_failure)
    }
}

#[tonic::async_trait]
impl TraceService for Services {
    async fn trace_packet(
        &self,
        request: Request<TracePacketRequest>,
    ) -> Reply<TracePacketResponse> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        let frame = match request.packet {
            Some(Packet::Frame(frame)) => frame,
            Some(Packet::Description(description)) => {
                frames::build(&description).map_err(|failure| failure.within("description"))?
            }
            None => {
                return Err(Failure::invalid(
                    "description",
                    "it is required, unless a frame is given",
                )
                .into());
            }
        };
        let read = |kernel: &Kernel| {
            Ok((kernel.enforced.clone().unwrap_or_default(), kernel.interfaces.describe_all()))
        };
        let (enforced, filtered) = self.daemon.read_kernel(read).await?;
        let snapshot = Snapshot::take().map_err(kernel_failure)?;
        let interface = match request.interface.as_str() {
            "" => filtered
                .iter()
                .find_map(|first| snapshot.interface(&first.name).ok())
                .map_or(0, |first| first.index),
            name => snapshot.interface(name).map_err(kernel_failure)?.index,
        };

        let mut tracer = self.tracer.clone().lock_owned().await;
        let trace = move || {
            let Outcome { verdict, rule, operators, offloaded } =
                tracer.run(&enforced, interface, &frame)?;
            let rule = rule.map(|rank| &enforced.ruleset.rules[rank]);
            Ok(TracePacketResponse {
                verdict: if verdict.is_ok() { Verdict::Pass } else { Verdict::Drop }.into(),
                drop_reason: verdict.as_ref().err().map(ToString::to_string).unwrap_or_default(),
                owner: rule.map(|owned| owned.owner.to_string()).unwrap_or_default(),
                rule: rule.map(|owned| owned.rule.name.clone()).unwrap_or_default(),
                operators: operators.into_iter().map(Twin::number).collect(),
                rewrites: verdict
                    .as_ref()
                    .map(|passed| frames::rewrites(&frame, passed))
                    .unwrap_or_default(),
                frame: verdict.unwrap_or_default(),
                revision: enforced.revision,
                offloaded,
            })
        };
        reply(blocking(trace).await?)
    }
}
