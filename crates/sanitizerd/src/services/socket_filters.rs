//! `SocketFilterService`.

use sanitizer_api::Failure;
use sanitizer_api::v1::socket_filter_service_server::SocketFilterService;
use sanitizer_api::v1::*;
use tonic::Request;

use super::{Reply, Services, paging, reply};
use crate::access::Caller;
use crate::blocking::blocking;
use crate::sansock::AttachedFilter;

#[tonic::async_trait]
impl SocketFilterService for Services {
    async fn list_socket_filters(
        &self,
        request: Request<ListSocketFiltersRequest>,
    ) -> Reply<ListSocketFiltersResponse> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        let first: u64 = match request.page_token.as_str() {
            "" => 0,
            token => token.parse().map_err(|_| paging::bad_token())?,
        };
        let registry = self.daemon.socket_filters.clone();
        let list = move || {
            let entries = registry.alive();
            let rest = entries.range(first..).map(|(_, entry)| describe(entry));
            let rest = rest.collect::<Result<Vec<_>, _>>()?;
            let filters = paging::page(rest.into_iter(), request.page_size);
            let next = entries.range(first..).nth(filters.len());
            let next_page_token = next.map(|(serial, _)| serial.to_string()).unwrap_or_default();
            Ok(ListSocketFiltersResponse { filters, next_page_token })
        };
        reply(blocking(list).await?)
    }
}

fn describe(entry: &AttachedFilter) -> Result<SocketFilter, Failure> {
    let counters = (entry.filter.counters())
        .map_err(|error| Failure::new(ErrorReason::KernelFailed, error.to_string()))?;
    Ok(SocketFilter {
        program_id: entry.filter.id,
        uid: entry.uid,
        pid: entry.pid,
        protocol: entry.transport.to_string(),
        address: entry.address.to_string(),
        hears_knock: entry.hears_knock,
        attach_time: Some(entry.attach_time.into()),
        passed_packets: counters.passed.packets,
        passed_bytes: counters.passed.bytes,
        dropped_packets: counters.dropped.packets,
        dropped_bytes: counters.dropped.bytes,
    })
}
