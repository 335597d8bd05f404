//! `EventService`, and the streaming that `AlertService` shares with it.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant, UNIX_EPOCH};

use ipnet::IpNet;
use sanitizer_api::Failure;
use sanitizer_api::v1::event_service_server::EventService;
use sanitizer_api::v1::*;
use sanitizer_events::{BanEvent, EventTypes};
use sanitizer_text::quoted;
use tonic::Request;

use super::streams::Stream;
use super::{Reply, Services};
use crate::access::Caller;
use crate::blocking::blocking;
use crate::events::{Counts, Filter, Found, Missed, Position, Query};

/// TCP, UDP and SCTP.
const PROTOCOLS_WITH_PORTS: [u8; 3] = [6, 17, 132];
/// In each list of a filter.
const MAX_FILTER_ITEMS: usize = 256;
/// How often a stream with nothing to send brings its cursor up to date.
const PROGRESS: Duration = Duration::from_secs(1);

#[tonic::async_trait]
impl EventService for Services {
    type WatchEventsStream = Stream<WatchEventsResponse>;

    async fn watch_events(
        &self,
        request: Request<WatchEventsRequest>,
    ) -> Reply<Self::WatchEventsStream> {
        let (caller, WatchEventsRequest { filter, last, follow, cursor }) = Caller::of(request);
        caller.require_unlimited()?;
        let filter =
            filter_from_api(filter.unwrap_or_default()).map_err(|it| it.within("filter"))?;
        let after = (!cursor.is_empty()).then(|| cursor.parse()).transpose().map_err(|()| {
            Failure::invalid(
                "cursor",
                format!("{} is not a cursor of WatchEvents", quoted(&cursor)),
            )
        })?;
        let query = Query { filter, after, last: last as usize, follow, ..Query::default() };
        self.stream_events(caller, query, Some(PROGRESS), event, |events, missed, position| {
            WatchEventsResponse {
                events,
                cursor: position.to_string(),
                alerts_lost: missed.counts.alerts,
                records_lost: missed.counts.records,
                gap: missed.has_gap,
            }
        })
    }
}

impl Services {
    /// The one way by which events reach a client, so it alone decides who sees payloads. With
    /// `progress`, the stream also says how far it has read: that often, and at its end.
    pub(super) fn stream_events<T: Send + 'static, M: Send + 'static>(
        &self,
        caller: Caller,
        query: Query,
        progress: Option<Duration>,
        convert: fn(Found) -> T,
        message: fn(Vec<T>, Missed, Position) -> M,
    ) -> Reply<Stream<M>> {
        let query = Query { may_see_payloads: caller.may_capture(), ..query };
        let events = self.daemon.events.clone();
        self.stream(caller, |outlet| async move {
            let mut reader = blocking(move || Ok(events.reader(query))).await?;
            let mut last_sent = None::<Instant>;
            loop {
                let (found, missed) = reader.take(convert);
                let is_due = last_sent.is_none_or(|last| {
                    progress.is_some_and(|interval| reader.is_done() || last.elapsed() >= interval)
                });
                let is_sent = is_due || !found.is_empty() || missed != Missed::default();
                if is_sent {
                    outlet.send(message(found, missed, reader.position())).await?;
                    last_sent = Some(Instant::now());
                }
                // A long history must not keep the runtime from other calls.
                tokio::task::yield_now().await;
                // A cursor that is still owed goes out even if no further event comes.
                let owed = progress.filter(|_| !is_sent);
                let waited = tokio::time::timeout(owed.unwrap_or(Duration::MAX), reader.has_more());
                if waited.await == Ok(false) {
                    return Ok(());
                }
            }
        })
    }
}

fn filter_from_api(filter: EventFilter) -> Result<Filter, Failure> {
    let known_type = |name: String| {
        EventTypes::names().find(|known| known.eq_ignore_ascii_case(&name)).ok_or_else(|| {
            let known = Vec::from_iter(EventTypes::names()).join(", ");
            format!("{} is no type of event; the types are {known}", quoted(&name))
        })
    };
    let prefix = |text: String| {
        let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        parsed.map_err(|_| format!("{} is neither an address nor a prefix", quoted(&text)))
    };
    Ok(Filter {
        types: list("types", filter.types, known_type)?,
        addresses: list("addresses", filter.addresses, prefix)?,
        sids: list("sids", filter.sids, Ok)?,
        interfaces: list("interfaces", filter.interfaces, Ok)?,
    })
}

fn list<A, B>(
    field: &str,
    items: Vec<A>,
    check: impl Fn(A) -> Result<B, String>,
) -> Result<Vec<B>, Failure> {
    if items.len() > MAX_FILTER_ITEMS {
        return Err(Failure::invalid(
            field,
            format!("it may have {MAX_FILTER_ITEMS} items at most"),
        ));
    }
    let checked = |(index, item)| {
        check(item).map_err(|cause| Failure::invalid(format!("{field}[{index}]"), cause))
    };
    items.into_iter().enumerate().map(checked).collect()
}

pub(super) fn event(Found { position, header, eve_json }: Found) -> Event {
    let has_ports = PROTOCOLS_WITH_PORTS.contains(&header.protocol);
    let end = |end: SocketAddr| (end.ip().to_string(), has_ports.then_some(end.port().into()));
    let [(src, src_port), (mut dst, dst_port)] =
        header.ends.map(|it| it.map(end)).unwrap_or_default();
    if header.type_name == BanEvent::TYPE {
        dst.clear();
    }
    Event {
        cursor: position.to_string(),
        r#type: header.type_name.to_owned(),
        time: UNIX_EPOCH.checked_add(header.time).map(Into::into),
        interface: header.interface.to_owned(),
        protocol: header.protocol.into(),
        src,
        src_port,
        dst,
        dst_port,
        eve_json,
    }
}

impl From<&Counts> for EventCounts {
    fn from(Counts { by_type, lost, .. }: &Counts) -> Self {
        let losses = lost.iter().map(|(output, lost)| EventLosses {
            output: output.clone(),
            alerts: lost.alerts,
            records: lost.records,
        });
        let by_type = by_type.iter().map(|(&name, &count)| (name.to_owned(), count));
        Self { by_type: by_type.collect(), losses: losses.collect() }
    }
}
