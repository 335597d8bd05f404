//! The gRPC services.

mod alerts;
mod bans;
mod capture;
mod daemon;
mod events;
mod floods;
mod flows;
mod indicators;
mod offload;
mod paging;
mod placements;
mod policy;
mod rule_writes;
mod sets;
mod signatures;
mod socket_filters;
mod stats;
mod streams;
mod trace;
mod upload;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use sanitizer_api::v1::alert_service_server::AlertServiceServer;
use sanitizer_api::v1::ban_service_server::BanServiceServer;
use sanitizer_api::v1::capture_service_server::CaptureServiceServer;
use sanitizer_api::v1::daemon_service_server::DaemonServiceServer;
use sanitizer_api::v1::event_service_server::EventServiceServer;
use sanitizer_api::v1::flood_service_server::FloodServiceServer;
use sanitizer_api::v1::flow_service_server::FlowServiceServer;
use sanitizer_api::v1::indicator_service_server::IndicatorServiceServer;
use sanitizer_api::v1::offload_service_server::OffloadServiceServer;
use sanitizer_api::v1::placement_service_server::PlacementServiceServer;
use sanitizer_api::v1::policy_service_server::PolicyServiceServer;
use sanitizer_api::v1::set_service_server::SetServiceServer;
use sanitizer_api::v1::signature_service_server::SignatureServiceServer;
use sanitizer_api::v1::socket_filter_service_server::SocketFilterServiceServer;
use sanitizer_api::v1::stats_service_server::StatsServiceServer;
use sanitizer_api::v1::trace_service_server::TraceServiceServer;
use sanitizer_api::{Failure, schema};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tonic::codegen::http;
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::Server;
use tonic::{Response, Status};
use tower::util::MapRequestLayer;

use crate::access::listen::Listener;
use crate::access::{self, CallPath, Caller, Gate, Quota};
use crate::daemon::Daemon;
use crate::engine::Engine;

const MAX_MESSAGE_BYTES: usize = 4 << 20;
const MAX_UPLOAD_BYTES: usize = 64 << 20;
/// Further uploads wait for their turn.
const MAX_UPLOADS: usize = 16;
const MAX_SIGNATURE_UPLOADS: usize = 4;
const MAX_SET_UPLOADS: usize = 4;
/// Each backup is held in memory until it has been read.
const MAX_BACKUPS: usize = 4;
const MAX_STREAMS: usize = 256;
/// The calls at once on one connection. HTTP/2 has the client hold further ones back.
const MAX_CALLS: u32 = 1024;
const DEFAULT_PAGE_SIZE: usize = 500;
const MAX_PAGE_SIZE: usize = 10_000;
/// How often a connection is asked whether it is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

type Reply<T> = Result<Response<T>, Status>;

/// Implements every service.
#[derive(Clone)]
struct Services {
    daemon: Arc<Daemon>,
    streams: Quota,
    uploads: Quota,
    /// Apart from the others, so that a policy never waits for signatures to load.
    signature_uploads: Quota,
    set_uploads: Quota,
    backups: Quota,
    /// One trace at a time, since each compiles the policy.
    tracer: Arc<Mutex<trace::Tracer>>,
    /// The right to run the one capture.
    capture_seat: Arc<Mutex<()>>,
}

impl Services {
    /// Waits for the engine, and writes unless the caller's rights have changed meanwhile.
    async fn write_as<T: Send + 'static>(
        &self,
        caller: Caller,
        write: impl FnOnce(&mut Engine, &Caller) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        self.daemon.store.check_usable()?;
        let has_all_rights = caller.has_all_rights();
        let checked = move |engine: &mut Engine| {
            caller.check_unchanged().and_then(|()| write(engine, &caller))
        };
        self.daemon.with_engine_for(has_all_rights, checked).await
    }
}

/// Serves on each listener until the daemon stops.
pub async fn serve(
    daemon: &Arc<Daemon>,
    gate: Arc<Gate>,
    listeners: Vec<Listener>,
) -> anyhow::Result<JoinSet<()>> {
    let routes = routes(daemon).await?;
    let note_path = |mut request: http::Request<tonic::body::Body>| {
        let path = CallPath(request.uri().path().to_owned());
        request.extensions_mut().insert(path);
        request
    };
    let mut server = Server::builder()
        .max_concurrent_streams(MAX_CALLS)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .layer(MapRequestLayer::new(note_path))
        .layer(InterceptorLayer::new({
            let gate = gate.clone();
            move |request| Ok(gate.admit(request)?)
        }));

    let (mut servers, slots) = (JoinSet::new(), access::Slots::within_descriptors());
    for listener in listeners {
        let (router, daemon) = (server.add_routes(routes.clone()), daemon.clone());
        let (gate, slots) = (gate.clone(), slots.clone());
        servers.spawn(async move {
            let stopped = async { drop(daemon.stopped().await) };
            let outcome = match listener {
                Listener::Unix(socket) => {
                    let incoming = access::accept_unix(socket, gate, slots);
                    router.serve_with_incoming_shutdown(incoming, stopped).await
                }
                Listener::Tcp(socket, tls) => {
                    let incoming = access::accept_tcp(socket, tls, slots);
                    router.serve_with_incoming_shutdown(incoming, stopped).await
                }
            };
            outcome.unwrap_or_else(|error| tracing::error!("a listener has failed: {error}"));
        });
    }
    Ok(servers)
}

async fn routes(daemon: &Arc<Daemon>) -> anyhow::Result<Routes> {
    let services = Services {
        daemon: daemon.clone(),
        streams: Quota::new(MAX_STREAMS),
        uploads: Quota::new(MAX_UPLOADS),
        signature_uploads: Quota::new(MAX_SIGNATURE_UPLOADS),
        set_uploads: Quota::new(MAX_SET_UPLOADS),
        backups: Quota::new(MAX_BACKUPS),
        tracer: Arc::default(),
        capture_seat: Arc::default(),
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    for service in schema::POOL.services() {
        reporter
            .set_service_status(service.full_name(), tonic_health::ServingStatus::Serving)
            .await;
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(schema::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(
        PolicyServiceServer::new(services.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
    )
    .add_service(DaemonServiceServer::new(services.clone()))
    .add_service(
        SignatureServiceServer::new(services.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
    )
    .add_service(AlertServiceServer::new(services.clone()))
    .add_service(EventServiceServer::new(services.clone()))
    .add_service(PlacementServiceServer::new(services.clone()))
    .add_service(OffloadServiceServer::new(services.clone()))
    .add_service(
        SetServiceServer::new(services.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
    )
    .add_service(
        IndicatorServiceServer::new(services.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
    )
    .add_service(BanServiceServer::new(services.clone()))
    .add_service(FloodServiceServer::new(services.clone()))
    .add_service(CaptureServiceServer::new(services.clone()))
    .add_service(FlowServiceServer::new(services.clone()))
    .add_service(SocketFilterServiceServer::new(services.clone()))
    .add_service(StatsServiceServer::new(services.clone()))
    .add_service(TraceServiceServer::new(services))
    .add_service(health)
    .add_service(reflection().build_v1()?)
    .add_service(reflection().build_v1alpha()?))
}

fn reply<T>(message: T) -> Reply<T> {
    Ok(Response::new(message))
}

/// A negative time becomes zero, which the engine refuses too.
fn wait_from_api(wait: prost_types::Duration) -> Duration {
    wait.try_into().unwrap_or_default()
}
