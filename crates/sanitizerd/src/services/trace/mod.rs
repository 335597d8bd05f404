//! `TraceService`.

mod frames;

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use etherparse::{LaxNetSlice, LaxSlicedPacket};
use sanitizer_abi::PacketVerdict;
use sanitizer_api::Failure;
use sanitizer_api::convert::{Twin, optional_twin};
use sanitizer_api::v1::trace_packet_request::Packet;
use sanitizer_api::v1::trace_packet_response::{Audit, AuditedRule};
use sanitizer_api::v1::trace_service_server::TraceService;
use sanitizer_api::v1::{TracePacketRequest, TracePacketResponse};
use sanitizer_dataplane::host::{Kind, Snapshot};
use sanitizer_dataplane::{Arrival, Members, Outcome, TestRunner, monotonic_time};
use sanitizer_policy::{Direction, Operator, State};
use tonic::Request;

use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::blocking::blocking;
use crate::engine::{Kernel, compile};
use crate::failure::kernel_failure;
use crate::model::Enforced;
use crate::sets::View;

/// The addresses of a described frame, where it and its interface have none.
const PEERS_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const OWN_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

/// A private instance of the kernel program, loaded by the first trace.
#[derive(Default)]
pub struct Tracer {
    runner: Option<TestRunner>,
    /// What its tables were made from.
    loaded: Weak<Enforced>,
}

impl Tracer {
    fn run(
        &mut self,
        view: &View,
        arrival: Arrival,
        state: Option<State>,
        frame: &[u8],
    ) -> Result<Outcome, Failure> {
        let enforced = &view.enforced;
        let runner = match &mut self.runner {
            Some(runner) => runner,
            none => none.insert(TestRunner::load().map_err(kernel_failure)?),
        };
        // A trace adds no flow to the table.
        runner.size_flow_table(1);
        if !self.loaded.ptr_eq(&Arc::downgrade(enforced)) {
            // A traced packet is within every limit, however often it is traced.
            let mut ruleset = enforced.ruleset.clone();
            for owned in ruleset.rules.iter_mut().filter(|owned| owned.rule.limit.is_some()) {
                Arc::make_mut(&mut owned.rule).limit = None;
            }
            let tables = compile(&ruleset, &enforced.host)?.tables;
            runner.enforce(&ruleset, tables).map_err(kernel_failure)?;
            self.loaded = Arc::downgrade(enforced);
        }
        run_with_members(runner, view, arrival, state, frame).map_err(kernel_failure)
    }
}

/// The source and the destination, if it is IP.
fn addresses_in(frame: &[u8]) -> Vec<IpAddr> {
    match LaxSlicedPacket::from_ethernet(frame).ok().and_then(|packet| packet.net) {
        Some(LaxNetSlice::Ipv4(ip)) => {
            vec![ip.header().source().into(), ip.header().destination().into()]
        }
        Some(LaxNetSlice::Ipv6(ip)) => {
            vec![ip.header().source().into(), ip.header().destination().into()]
        }
        _ => Vec::new(),
    }
}

/// A test runner has the lists of sets. For one run, it learns of the entries beside them that matter.
fn run_with_members(
    runner: &mut TestRunner,
    view: &View,
    arrival: Arrival,
    state: Option<State>,
    frame: &[u8],
) -> Result<Outcome, sanitizer_dataplane::Error> {
    let (members, mut held) = (runner.dataplane().members().clone(), Vec::new());
    let addresses = addresses_in(frame);
    for set in &view.enforced.ruleset.sets {
        for &address in &addresses {
            held.extend(view.contents().find(set, address)?.map(|_| (set.id(), address.into())));
        }
    }
    for &address in &addresses {
        let ban = view.members.added_entry(Members::BANNED, address, monotonic_time())?;
        held.extend(ban.map(|(prefix, _)| (Members::BANNED, prefix)));
    }
    let added = held.iter().try_for_each(|&(set, prefix)| members.add(set, prefix, None));
    let outcome = added.and_then(|()| runner.trace(arrival, state, frame));
    held.iter().try_for_each(|&(set, prefix)| members.remove(set, prefix)).and(outcome)
}

#[tonic::async_trait]
impl TraceService for Services {
    async fn trace_packet(
        &self,
        request: Request<TracePacketRequest>,
    ) -> Reply<TracePacketResponse> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        let state = optional_twin("state", request.state)?;
        let sent = optional_twin("direction", request.direction)? == Some(Direction::Out);
        let read = |kernel: &Kernel| Ok((kernel.sets(), kernel.interfaces.describe_all()));
        let (view, filtered) = self.daemon.read_kernel(read).await?;
        let snapshot = Snapshot::take().map_err(kernel_failure)?;
        let device = match request.interface.as_str() {
            "" => filtered.iter().find_map(|first| snapshot.interface(&first.name).ok()),
            name => Some(snapshot.interface(name).map_err(kernel_failure)?),
        };
        let interface = device.map_or(0, |device| device.index);
        let frame = match request.packet {
            Some(Packet::Frame(frame)) => frame,
            Some(Packet::Description(mut description)) => {
                if let Some(Kind::Vlan { id, .. }) = device.map(|device| device.kind) {
                    description.vlan.get_or_insert(id.into());
                }
                let own = device.map(|device| device.ethernet_address).filter(|it| *it != [0; 6]);
                let mut macs = [PEERS_MAC, own.unwrap_or(OWN_MAC)];
                macs.rotate_left(sent.into());
                frames::build(&description, macs)
                    .map_err(|failure| failure.within("description"))?
            }
            None => {
                return Err(Failure::invalid(
                    "description",
                    "it is required, unless a frame is given",
                )
                .into());
            }
        };

        let mut tracer = self.tracer.clone().lock_owned().await;
        let trace = move || {
            let enforced = &view.enforced;
            let source = addresses_in(&frame).first().copied();
            let is_spoofed = match snapshot.at(interface).zip(source) {
                Some((device, source)) if enforced.ruleset.has(Operator::DropSpoofed) => {
                    !snapshot.routes_back(device, source).map_err(kernel_failure)?
                }
                _ => false,
            };
            let arrival = Arrival { interface, sent, is_spoofed, ..Arrival::default() };
            let Outcome {
                verdict,
                rule,
                operators,
                offloaded,
                is_to_join,
                state,
                audit,
                answer,
                ..
            } = tracer.run(&view, arrival, state, &frame)?;
            let audited = audit.rules.iter().map(|&rank| &enforced.ruleset.rules[rank]);
            let audit = Audit {
                drop_reason: audit.drop.map(|reason| reason.to_string()).unwrap_or_default(),
                rules: audited
                    .map(|owned| AuditedRule {
                        owner: owned.owner.to_string(),
                        name: owned.rule.name.clone(),
                    })
                    .collect(),
                operators: audit.operators.into_iter().map(Twin::number).collect(),
            };
            let rule = rule.map(|rank| &enforced.ruleset.rules[rank]);
            let named = match verdict {
                Err(_) => PacketVerdict::Drop,
                Ok(_) if offloaded || is_to_join => PacketVerdict::Offload,
                Ok(_) => PacketVerdict::Pass,
            };
            Ok(TracePacketResponse {
                verdict: named.number(),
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
                state: state.map_or(0, Twin::number),
                audit: Some(audit),
                answer: answer.unwrap_or_default(),
            })
        };
        reply(blocking(trace).await?)
    }
}
