//! `FlowService`.

use std::net::SocketAddr;

use ipnet::IpNet;
use sanitizer_abi::Named;
use sanitizer_abi::connections::Phase;
use sanitizer_api::Failure;
use sanitizer_api::v1::flow_service_server::FlowService;
use sanitizer_api::v1::*;
use sanitizer_dataplane::{Connection, Flows};
use sanitizer_policy::mapped;
use sanitizer_text::quoted;
use tonic::Request;

use super::paging::{bad_token, page};
use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::blocking::blocking;
use crate::engine::Kernel;

#[tonic::async_trait]
impl FlowService for Services {
    async fn list_flows(&self, request: Request<ListFlowsRequest>) -> Reply<ListFlowsResponse> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        let is_chosen = chooser(request.filter).map_err(|failure| failure.within("filter"))?;
        let start = match request.page_token.as_str() {
            "" => 0,
            token => token.parse().map_err(|_| bad_token())?,
        };
        let table = self.daemon.read_kernel(|kernel| Ok(kernel.dataplane.tracked_flows())).await?;
        let list = move || {
            let all = table.iter().flat_map(|table| table.connections(Flows::now(), start));
            let (mut chosen, mut numbers) = (all.filter(is_chosen), Vec::new());
            let noted = chosen.by_ref().inspect(|connection| numbers.push(connection.number));
            let flows = page(noted.map(flow), request.page_size);
            let next = numbers.get(flows.len()).copied().or_else(|| Some(chosen.next()?.number));
            let next_page_token = next.map(|number| number.to_string()).unwrap_or_default();
            Ok(ListFlowsResponse { flows, next_page_token })
        };
        reply(blocking(list).await?)
    }

    async fn get_flow_summary(
        &self,
        request: Request<GetFlowSummaryRequest>,
    ) -> Reply<GetFlowSummaryResponse> {
        Caller::of(request).0.require_unlimited()?;
        let read = |Kernel { dataplane, .. }: &Kernel| {
            Ok((dataplane.flow_table(), dataplane.tracked_flows(), dataplane.max_flows()))
        };
        let (table, tracked, max_flows) = self.daemon.read_kernel(read).await?;
        let summarize = move || {
            let (now, mut counts) = (Flows::now(), [0; Phase::ALL.len()]);
            for connection in tracked.iter().flat_map(|table| table.connections(now, 0)) {
                counts[connection.phase as usize] += 1;
            }
            let listed = Phase::ALL.iter().filter(|&&it| phase(it) != FlowPhase::Unspecified);
            Ok(GetFlowSummaryResponse {
                flow_count: table.map_or(0, |table| table.count(now)) as u32,
                max_flows: max_flows as u32,
                connections: listed.map(|&it| (it.to_string(), counts[it as usize])).collect(),
            })
        };
        reply(blocking(summarize).await?)
    }

    async fn delete_flows(
        &self,
        request: Request<DeleteFlowsRequest>,
    ) -> Reply<DeleteFlowsResponse> {
        let (caller, DeleteFlowsRequest { filter, all, validate_only }) = Caller::of(request);
        caller.require_unlimited()?;
        if all == filter.as_ref().is_some_and(|filter| *filter != FlowFilter::default()) {
            let cause = "either set one of its fields, or ask for all flows";
            return Err(Failure::invalid("filter", cause).into());
        }
        let is_chosen = chooser(filter).map_err(|failure| failure.within("filter"))?;
        let table = self.daemon.read_kernel(|kernel| Ok(kernel.dataplane.tracked_flows())).await?;
        let delete = move || {
            let Some(table) = table else { return Ok(0) };
            let mut count = 0;
            for connection in table.connections(Flows::now(), 0).filter(is_chosen) {
                if !validate_only {
                    table.delete(&connection, Flows::now());
                }
                count += 1;
            }
            Ok(count)
        };
        let deleted = blocking(delete).await?;
        if !validate_only {
            tracing::info!(author = caller.name(), deleted, "delete flows");
        }
        reply(DeleteFlowsResponse { deleted })
    }
}

/// Addresses and a port, of which either may be left open.
#[derive(Clone, Copy)]
struct End(Option<IpNet>, Option<u32>);

impl End {
    fn new(fields: [&str; 2], address: Option<String>, port: Option<u32>) -> Result<Self, Failure> {
        Ok(Self(prefix(fields[0], address.as_deref())?, at_most(fields[1], port, 0xffff)?))
    }

    /// Whether one of `ends` has the address, and one the port.
    fn fits(self, ends: &[SocketAddr]) -> bool {
        self.0.is_none_or(|prefix| ends.iter().any(|end| prefix.contains(&end.ip())))
            && self.1.is_none_or(|port| ends.iter().any(|end| port == u32::from(end.port())))
    }
}

pub fn prefix(field: &str, text: Option<&str>) -> Result<Option<IpNet>, Failure> {
    let parse = |text: &str| {
        let cause = || format!("{} is neither an address nor a prefix", quoted(text));
        mapped::parse_prefix(text).ok_or_else(|| Failure::invalid(field, cause()))
    };
    text.map(parse).transpose()
}

pub fn at_most(field: &str, number: Option<u32>, highest: u32) -> Result<Option<u32>, Failure> {
    match number {
        Some(number) if number > highest => {
            Err(Failure::invalid(field, format!("{number} is not from 0 to {highest}")))
        }
        _ => Ok(number),
    }
}

fn chooser(filter: Option<FlowFilter>) -> Result<impl Fn(&Connection) -> bool + use<>, Failure> {
    let filter = filter.unwrap_or_default();
    let protocol = at_most("protocol", filter.protocol, 0xff)?;
    let src = End::new(["src", "src_port"], filter.src, filter.src_port)?;
    let dst = End::new(["dst", "dst_port"], filter.dst, filter.dst_port)?;
    let either = End::new(["address", "port"], filter.address, filter.port)?;
    Ok(move |connection: &Connection| {
        protocol.is_none_or(|protocol| protocol == u32::from(connection.protocol))
            && src.fits(&[connection.src])
            && dst.fits(&[connection.dst])
            && either.fits(&[connection.src, connection.dst])
    })
}

fn phase(phase: Phase) -> FlowPhase {
    match phase {
        Phase::Opening => FlowPhase::Opening,
        Phase::Answered => FlowPhase::Answered,
        Phase::Open => FlowPhase::Open,
        Phase::Closing => FlowPhase::Closing,
        Phase::Closed => FlowPhase::Closed,
        Phase::None | Phase::Deleted | Phase::Question => FlowPhase::Unspecified,
    }
}

fn flow(connection: Connection) -> Flow {
    Flow {
        protocol: connection.protocol.into(),
        src: connection.src.ip().to_string(),
        src_port: connection.src.port().into(),
        dst: connection.dst.ip().to_string(),
        dst_port: connection.dst.port().into(),
        phase: phase(connection.phase).into(),
        picked_up: connection.picked_up,
        age_seconds: connection.age.as_secs() as u32,
        expires_in_seconds: connection.expires_in.as_secs() as u32,
    }
}
