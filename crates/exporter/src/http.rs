//! The HTTP server. Anyone may call it, so what callers can make it hold or ask is bounded.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::metrics;
use crate::target::Target;

/// Further ones wait in the listener's queue.
const MAX_CONNECTIONS: usize = 256;
/// Further ones are refused.
const MAX_SCRAPES: usize = 8;
/// How long a caller has to send its request, and then to take the answer.
const REQUEST_TIME: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_secs(30);
const TIMEOUT_HEADER: &str = "x-prometheus-scrape-timeout-seconds";
/// The rest of Prometheus's time is for writing and sending the answer.
const SHARE_FOR_DAEMONS: f64 = 0.8;

struct Exporter {
    targets: Vec<Arc<Target>>,
    timeout: Duration,
    scrapes: Semaphore,
}

pub async fn serve(
    listener: TcpListener,
    targets: Vec<Arc<Target>>,
    timeout: Duration,
) -> Result<()> {
    let router = Router::new()
        .route("/", get("Sanitizer's exporter. The metrics are at /metrics.\n"))
        .route("/-/healthy", get("healthy\n"))
        .route("/metrics", get(scrape))
        .with_state(Arc::new(Exporter { targets, timeout, scrapes: Semaphore::new(MAX_SCRAPES) }));
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let slot = slots.clone().acquire_owned().await?;
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIME)
            .keep_alive(false)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            _ = tokio::time::timeout(REQUEST_TIME + timeout + ANSWER_TIME, connection).await;
            drop(slot);
        });
    }
}

async fn scrape(State(exporter): State<Arc<Exporter>>, headers: HeaderMap) -> Response {
    let Ok(_turn) = exporter.scrapes.try_acquire() else {
        return (StatusCode::SERVICE_UNAVAILABLE, "too many scrapes at once\n").into_response();
    };
    let deadline = Instant::now() + patience(&headers, exporter.timeout);
    let read = |target: Arc<Target>| async move { target.read(deadline).await };
    let reads: JoinSet<_> = exporter.targets.iter().cloned().map(read).collect();
    let mut readings = reads.join_all().await;
    readings.sort_by(|left, right| left.daemon.cmp(&right.daemon));
    match metrics::encode(readings) {
        Ok(text) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// A slow daemon must not make Prometheus give up on the others.
fn patience(headers: &HeaderMap, longest: Duration) -> Duration {
    let seconds = headers.get(TIMEOUT_HEADER).and_then(|it| it.to_str().ok()?.parse::<f64>().ok());
    let share = seconds.and_then(|it| Duration::try_from_secs_f64(it * SHARE_FOR_DAEMONS).ok());
    share.filter(|share| !share.is_zero()).map_or(longest, |share| share.min(longest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prometheus_can_only_shorten_the_wait() {
        let milliseconds = |value: &str| {
            let mut headers = HeaderMap::new();
            headers.insert(TIMEOUT_HEADER, value.parse().unwrap());
            patience(&headers, Duration::from_secs(5)).as_millis()
        };
        assert_eq!(milliseconds("2.5"), 2000);
        for value in ["10", "0", "-1", "NaN", "inf", "1e300", "soon", ""] {
            assert_eq!(milliseconds(value), 5000, "{value}");
        }
    }
}
