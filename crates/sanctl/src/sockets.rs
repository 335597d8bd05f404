//! `sockets`.

use anyhow::Result;
use sanitizer_api::v1;

use crate::Context;
use crate::output::{table, time};

pub async fn list(context: &Context) -> Result<()> {
    let mut service = context.connection.open().await?.socket_filters();
    let mut all = v1::ListSocketFiltersResponse::default();
    loop {
        let request =
            v1::ListSocketFiltersRequest { page_size: 0, page_token: all.next_page_token };
        let page = service.list_socket_filters(request).await?.into_inner();
        all.filters.extend(page.filters);
        all.next_page_token = page.next_page_token;
        if all.next_page_token.is_empty() {
            return context.output.show(&all, |all| for_people(&all.filters));
        }
    }
}

fn for_people(filters: &[v1::SocketFilter]) -> String {
    let row = |filter: &v1::SocketFilter| {
        let role = if filter.hears_knock { " (knock)" } else { "" };
        [
            format!("{}:{}{role}", filter.protocol, filter.address),
            filter.uid.to_string(),
            filter.pid.to_string(),
            time(filter.attach_time),
            filter.passed_packets.to_string(),
            filter.dropped_packets.to_string(),
        ]
    };
    table(["SOCKET", "UID", "PID", "SINCE", "PASSED", "DROPPED"], filters.iter().map(row))
}
