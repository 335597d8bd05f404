//! A connection to a daemon.

use std::sync::Arc;
use std::time::Duration;

use sanitizer_policy::sets::List;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Status};

use crate::parts;
use crate::v1::alert_service_client::AlertServiceClient;
use crate::v1::ban_service_client::BanServiceClient;
use crate::v1::capture_service_client::CaptureServiceClient;
use crate::v1::daemon_service_client::DaemonServiceClient;
use crate::v1::event_service_client::EventServiceClient;
use crate::v1::flood_service_client::FloodServiceClient;
use crate::v1::flow_service_client::FlowServiceClient;
use crate::v1::indicator_service_client::IndicatorServiceClient;
use crate::v1::offload_service_client::OffloadServiceClient;
use crate::v1::placement_service_client::PlacementServiceClient;
use crate::v1::policy_service_client::PolicyServiceClient;
use crate::v1::set_service_client::SetServiceClient;
use crate::v1::signature_service_client::SignatureServiceClient;
use crate::v1::socket_filter_service_client::SocketFilterServiceClient;
use crate::v1::stats_service_client::StatsServiceClient;
use crate::v1::trace_service_client::TraceServiceClient;
use crate::v1::{
    self,
    upload_policy_request::{FileEntries, Start},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A daemon that stops answering pings this long is taken for lost, as after a lock-out.
const SILENCE: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// How to prove who is calling, and whom to trust. A Unix socket needs none of it.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Credentials {
    /// The authority that signed the daemon's certificate, in PEM. Required for `https://`.
    pub ca: Option<Vec<u8>>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// A bearer token.
    pub token: Option<String>,
}

/// Why there is no connection.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    #[error("the server must be unix:PATH or https://HOST:PORT, or http://HOST:PORT on loopback")]
    BadAddress,
    #[error("https:// needs the authority that signed the daemon's certificate")]
    NoAuthority,
    #[error("a token may hold only printable ASCII")]
    BadToken,
    #[error("a token is not sent in plain text to another host; use https://")]
    TokenInPlainText,
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
}

/// The messages of an upload, each made only when it is sent. The type hides the iterator's own,
/// with which the compiler cannot prove a caller's future to be `Send`.
struct Messages<M>(Box<dyn Iterator<Item = M> + Send>);

impl<M> Iterator for Messages<M> {
    type Item = M;

    fn next(&mut self) -> Option<M> {
        self.0.next()
    }
}

/// What the services' clients run over.
pub type Transport = InterceptedService<Channel, Bearer>;

/// Adds the token to each call.
#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// A connection to a daemon. Clones share it.
#[derive(Clone)]
pub struct Client(Transport);

impl Client {
    /// Connects to `unix:PATH`, `https://HOST:PORT` or `http://HOST:PORT`.
    pub async fn connect(server: &str, credentials: &Credentials) -> Result<Self, ConnectError> {
        let (endpoint, bearer) = Self::prepare(server, credentials)?;
        Ok(Self(InterceptedService::new(endpoint.connect().await?, bearer)))
    }

    /// The part of connecting that needs no daemon: it checks the address and the credentials.
    pub(crate) fn prepare(
        server: &str,
        credentials: &Credentials,
    ) -> Result<(Endpoint, Bearer), ConnectError> {
        let endpoint =
            || Endpoint::from_shared(server.to_owned()).map_err(|_| ConnectError::BadAddress);
        let endpoint = match server.split_once(':').map(|(scheme, _)| scheme) {
            Some("unix") => endpoint()?,
            Some("http") if credentials.token.is_some() && !is_loopback(&endpoint()?) => {
                return Err(ConnectError::TokenInPlainText);
            }
            Some("http") => endpoint()?,
            Some("https") => endpoint()?.tls_config(tls(credentials, &endpoint()?)?)?,
            _ => return Err(ConnectError::BadAddress),
        };
        let header = credentials.token.as_ref().map(|token| format!("Bearer {token}").parse());
        let bearer = Bearer(header.transpose().map_err(|_| ConnectError::BadToken)?);
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(SILENCE)
            .keep_alive_timeout(SILENCE);
        Ok((endpoint, bearer))
    }

    /// The connection itself, for other services such as health.
    pub fn transport(&self) -> Transport {
        self.0.clone()
    }

    pub fn capture(&self) -> CaptureServiceClient<Transport> {
        CaptureServiceClient::new(self.transport())
    }

    pub fn daemon(&self) -> DaemonServiceClient<Transport> {
        DaemonServiceClient::new(self.transport())
    }

    pub fn bans(&self) -> BanServiceClient<Transport> {
        BanServiceClient::new(self.transport())
    }

    pub fn floods(&self) -> FloodServiceClient<Transport> {
        FloodServiceClient::new(self.transport())
    }

    pub fn flows(&self) -> FlowServiceClient<Transport> {
        FlowServiceClient::new(self.transport())
    }

    pub fn offload(&self) -> OffloadServiceClient<Transport> {
        OffloadServiceClient::new(self.transport())
    }

    pub fn placements(&self) -> PlacementServiceClient<Transport> {
        PlacementServiceClient::new(self.transport())
    }

    pub fn policy(&self) -> PolicyServiceClient<Transport> {
        PolicyServiceClient::new(self.transport()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub fn stats(&self) -> StatsServiceClient<Transport> {
        StatsServiceClient::new(self.transport()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub fn socket_filters(&self) -> SocketFilterServiceClient<Transport> {
        SocketFilterServiceClient::new(self.transport())
    }

    pub fn trace(&self) -> TraceServiceClient<Transport> {
        TraceServiceClient::new(self.transport())
    }

    pub fn signatures(&self) -> SignatureServiceClient<Transport> {
        SignatureServiceClient::new(self.transport()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub fn alerts(&self) -> AlertServiceClient<Transport> {
        AlertServiceClient::new(self.transport()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub fn events(&self) -> EventServiceClient<Transport> {
        EventServiceClient::new(self.transport()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    /// Creates or replaces a source of signatures, from the names and contents of its files.
    pub async fn upload_signatures(
        &self,
        name: &str,
        files: &[(&str, &[u8])],
        options: v1::SignatureWriteOptions,
    ) -> Result<v1::SignatureWriteResult, Status> {
        use v1::UploadSignatureSourceRequest as Part;
        let listed = files.iter().map(|&(name, content)| v1::SignatureFile {
            name: name.to_owned(),
            size_bytes: content.len() as u64,
        });
        let start = v1::upload_signature_source_request::Start {
            name: name.to_owned(),
            files: listed.collect(),
            options: Some(options),
        };
        let first = Part { start: Some(start), content: Vec::new() };
        let pieces = files.iter().flat_map(|(_, content)| content.chunks(parts::PART_BYTES));
        let rest = pieces.map(|piece| Part { start: None, content: piece.to_vec() });
        let messages: Vec<_> = [first].into_iter().chain(rest).collect();
        let response =
            self.signatures().upload_signature_source(tokio_stream::iter(messages)).await?;
        Ok(response.into_inner().result.unwrap_or_default())
    }

    pub fn indicators(&self) -> IndicatorServiceClient<Transport> {
        IndicatorServiceClient::new(self.transport()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    /// Replaces an indicator list with a file's content, whatever its size.
    pub async fn replace_indicator_list(
        &self,
        start: v1::replace_indicator_list_request::Start,
        content: &[u8],
    ) -> Result<v1::ReplaceIndicatorListResponse, Status> {
        use v1::ReplaceIndicatorListRequest as Part;
        let first = Part { start: Some(start), content: Vec::new() };
        let pieces = content.chunks(parts::PART_BYTES);
        let rest = pieces.map(|piece| Part { start: None, content: piece.to_vec() });
        let messages: Vec<_> = [first].into_iter().chain(rest).collect();
        let mut service = self.indicators();
        Ok(service.replace_indicator_list(tokio_stream::iter(messages)).await?.into_inner())
    }

    pub fn sets(&self) -> SetServiceClient<Transport> {
        SetServiceClient::new(self.transport()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    /// Replaces a set's list, whatever its size.
    pub async fn load_set(
        &self,
        start: v1::load_set_request::Start,
        entries: impl Iterator<Item = String> + Send + 'static,
    ) -> Result<v1::LoadSetResponse, Status> {
        let message = |entries| v1::LoadSetRequest { entries, ..Default::default() };
        self.upload_set(start, parts::runs(entries).map(message)).await
    }

    /// Like [`Self::load_set`], with a list that has been read. `progress` is told how many entries
    /// have been sent.
    #[doc(hidden)]
    pub async fn load_list(
        &self,
        start: v1::load_set_request::Start,
        list: Arc<List>,
        progress: impl Fn(usize) + Send + 'static,
    ) -> Result<v1::LoadSetResponse, Status> {
        let message = move |(end, entries)| {
            progress(end);
            v1::LoadSetRequest { packed_entries: Some(entries), ..Default::default() }
        };
        self.upload_set(start, parts::packed(list).map(message)).await
    }

    async fn upload_set(
        &self,
        start: v1::load_set_request::Start,
        rest: impl Iterator<Item = v1::LoadSetRequest> + Send + 'static,
    ) -> Result<v1::LoadSetResponse, Status> {
        let first = v1::LoadSetRequest { start: Some(start), ..Default::default() };
        let messages = Messages(Box::new([first].into_iter().chain(rest)));
        Ok(self.sets().load_set(tokio_stream::iter(messages)).await?.into_inner())
    }

    /// Replaces an owner's policy, whatever its size.
    pub async fn apply(
        &self,
        policy: v1::Policy,
        options: v1::WriteOptions,
    ) -> Result<v1::WriteResult, Status> {
        self.apply_with_files(policy, Vec::new(), options).await
    }

    /// Like [`Self::apply`], with the entries of the sets' files, by the name of the set.
    #[doc(hidden)]
    pub async fn apply_with_files(
        &self,
        mut policy: v1::Policy,
        files: Vec<(String, Arc<List>)>,
        options: v1::WriteOptions,
    ) -> Result<v1::WriteResult, Status> {
        let rules = std::mem::take(&mut policy.rules);
        let start = Start {
            policy: Some(policy),
            rule_count: rules.len() as u32,
            options: Some(options),
            file_entry_count: files.iter().map(|(_, list)| list.len() as u32).sum(),
        };
        let first = v1::UploadPolicyRequest { start: Some(start), ..Default::default() };
        let rules =
            parts::runs(rules).map(|rules| v1::UploadPolicyRequest { rules, ..Default::default() });
        let entries = files.into_iter().flat_map(|(set, list)| {
            parts::packed(list).map(move |(_, entries)| {
                let (set, packed_entries) = (set.clone(), Some(entries));
                let file_entries = Some(FileEntries { set, entries: Vec::new(), packed_entries });
                v1::UploadPolicyRequest { file_entries, ..Default::default() }
            })
        });
        let messages = Messages(Box::new([first].into_iter().chain(rules).chain(entries)));
        let response = self.policy().upload_policy(tokio_stream::iter(messages)).await?;
        Ok(response.into_inner().result.unwrap_or_default())
    }

    /// An owner's policy and its etag, whatever its size. Revision 0 is the one in force.
    pub async fn download(
        &self,
        owner: &str,
        revision: u64,
    ) -> Result<(v1::Policy, String), Status> {
        let request = v1::DownloadPolicyRequest { owner: owner.to_owned(), revision };
        let mut stream = self.policy().download_policy(request).await?.into_inner();
        let (mut policy, mut etag) = (v1::Policy::default(), String::new());
        while let Some(response) = stream.message().await? {
            let part = response.part.unwrap_or_default();
            if let Some(head) = part.head {
                (policy, etag) = (head, part.policy_etag);
            }
            policy.rules.extend(part.rules);
        }
        Ok((policy, etag))
    }
}

fn host(endpoint: &Endpoint) -> &str {
    endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_loopback(endpoint: &Endpoint) -> bool {
    let host = host(endpoint);
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

fn tls(credentials: &Credentials, endpoint: &Endpoint) -> Result<ClientTlsConfig, ConnectError> {
    let ca = credentials.ca.as_ref().ok_or(ConnectError::NoAuthority)?;
    let config = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(ca))
        .domain_name(host(endpoint));
    Ok(match &credentials.identity {
        Some((certificate, key)) => config.identity(Identity::from_pem(certificate, key)),
        None => config,
    })
}
