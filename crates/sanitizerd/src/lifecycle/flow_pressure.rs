//! Reports a flow table that is nearly full.

use std::sync::Arc;
use std::time::Duration;

use sanitizer_api::Failure;
use sanitizer_dataplane::Flows;

use crate::blocking::blocking;
use crate::daemon::Daemon;
use crate::engine::{Kernel, Problem};

const ROUND: Duration = Duration::from_secs(2);
/// The shares of `--max-flows`, in percent, at which the problem begins and below which it ends.
const BEGINS_AT: usize = 90;
const ENDS_BELOW: usize = 80;

pub async fn report(daemon: Arc<Daemon>) {
    let mut was_pressed = false;
    loop {
        tokio::time::sleep(ROUND).await;
        let share = if was_pressed { ENDS_BELOW } else { BEGINS_AT };
        let Ok(problem) = find_problem(&daemon, share).await else { continue };
        match (&problem, was_pressed) {
            (Some(problem), false) => tracing::warn!("{problem}"),
            (None, true) => tracing::info!("the flow table has room again"),
            _ => continue,
        }
        was_pressed = problem.is_some();
        daemon.engine_handle().set_problem(Problem::FlowTable, problem);
    }
}

async fn find_problem(daemon: &Daemon, percent: usize) -> Result<Option<String>, Failure> {
    let read =
        |Kernel { dataplane, .. }: &Kernel| Ok((dataplane.flow_table(), dataplane.max_flows()));
    let (Some(table), max_flows) = daemon.read_kernel(read).await? else { return Ok(None) };
    let (now, threshold) = (Flows::now(), max_flows * percent / 100);
    // `count` reads only the flows' labels, so it comes first: it is far quicker than `load`.
    let is_pressed = move || Ok(table.count(now) >= threshold && table.load(now) >= threshold);
    Ok(blocking(is_pressed).await?.then(|| {
        format!(
            "the flow table is nearly full, or over its {max_flows} flows, so idle connections are \
             forgotten sooner and new flows displace each other; raise --max-flows"
        )
    }))
}
