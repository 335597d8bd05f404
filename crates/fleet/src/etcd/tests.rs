//! What etcd 3.7 answers differently. The tests with a real etcd may have an older one.

use std::convert::Infallible;

use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::transport::Server;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::wire::{Header, KeyValue, RangeRequest, RangeResponse};
use crate::{Fleet, Lease};

const LEASE: i64 = 77;

/// Every key exists, under a lease. etcd's index, which answers `keys_only`, has no leases.
async fn range(request: Request<RangeRequest>) -> Result<Response<RangeResponse>, Status> {
    let RangeRequest { key, keys_only, .. } = request.into_inner();
    let indexed = KeyValue { key, mod_revision: 5, ..Default::default() };
    let entry = match keys_only {
        true => indexed,
        false => KeyValue { value: b"{}".into(), lease: LEASE, ..indexed },
    };
    Ok(Response::new(RangeResponse {
        header: Header { revision: 9 },
        found: vec![entry],
        more: false,
    }))
}

#[tokio::test]
async fn a_reports_lease_is_known_though_keys_only_ranges_have_none() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("etcd://{}/test", listener.local_addr().unwrap()).parse().unwrap();
    let etcd = service_fn(|request: http::Request<Body>| async {
        let mut grpc = tonic::server::Grpc::new(ProstCodec::default());
        Ok::<_, Infallible>(grpc.unary(service_fn(range), request).await)
    });
    tokio::spawn(Server::builder().serve_with_incoming(etcd, TcpListenerStream::new(listener)));

    let fleet = Fleet::connect(&address, &Default::default()).await.unwrap();
    assert!(fleet.reporter("host").await.unwrap() == Some(Lease(LEASE)));
}
