//! A small client of etcd. The `etcd-client` crate runs protoc in its build script, so every build
//! of Sanitizer would need protoc installed. `etcdv3client` needs none, but would bring in a second,
//! older tonic and prost.
//!
//! Every read is linearizable, so a member that is cut off fails instead of serving the past.

#[cfg(test)]
mod tests;
mod wire;

use std::time::Duration;

use prost::Message;
use tokio_stream::StreamExt;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

pub(crate) use wire::KeyValue;
use wire::*;

use crate::access::Secrets;
use crate::address::Member;
use crate::error::{Error, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const KEYS_PER_PAGE: i64 = 500;
/// The revision that reads the store as it is.
pub(crate) const NOW: i64 = 0;

pub(crate) struct Client {
    channel: Channel,
    token: Option<AsciiMetadataValue>,
}

/// An etcd lease. Its keys are deleted unless it is renewed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lease(pub(crate) i64);

/// Tells that a key has changed, and not how. It needs no history, so etcd's compactions cannot
/// break it.
pub struct KeyChanges(Streaming<WatchResponse>);

/// From 3.7 on, etcd answers `Keys` from its index, which has revisions but no leases. So only the
/// revision of such an answer leaves this module.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    Keys,
    Values,
}

impl Client {
    /// Connects, logs in, and reads `probe` to see that the member can answer.
    pub async fn connect(member: &Member, secrets: &Secrets, probe: &str) -> Result<Self, Error> {
        let connect = async {
            let endpoint = match secrets.tls.clone() {
                Some(tls) => Endpoint::from_shared(format!("https://{member}"))?.tls_config(tls)?,
                None => Endpoint::from_shared(format!("http://{member}"))?,
            };
            endpoint.connect().await
        };
        let channel = within(CONNECT_TIMEOUT, connect).await?;
        let channel = channel.map_err(|error| Error::Call(root_cause(&error)))?;
        let mut client = Self { channel, token: None };
        if let Some((user, password)) = secrets.login.clone() {
            client.token = client.log_in(AuthenticateRequest { user, password }).await?;
        }
        within(CONNECT_TIMEOUT, client.written_at(probe)).await??;
        Ok(client)
    }

    async fn log_in(
        &self,
        login: AuthenticateRequest,
    ) -> Result<Option<AsciiMetadataValue>, Error> {
        match within(CALL_TIMEOUT, self.unary("/etcdserverpb.Auth/Authenticate", login)).await? {
            Ok(AuthenticateResponse { token }) => Ok(token.parse().ok()),
            // Authentication is off. Hosts can get their passwords before it is turned on.
            Err(status) if status.code() == Code::FailedPrecondition => Ok(None),
            Err(status) => Err(explain(status)),
        }
    }

    /// Returns the key, if there is one, and the store's present revision.
    pub async fn get(&self, key: &str, revision: i64) -> Result<(Option<KeyValue>, i64), Error> {
        self.read_key(key, Wanted::Values, revision).await
    }

    /// Like `get`, but fetches only the revision at which the key was last written.
    pub async fn written_at(&self, key: &str) -> Result<(Option<i64>, i64), Error> {
        let (entry, now) = self.read_key(key, Wanted::Keys, NOW).await?;
        Ok((entry.map(|entry| entry.mod_revision), now))
    }

    /// The keys directly in a folder, which ends in a slash, each with its name there.
    pub async fn list(&self, folder: &str) -> Result<Vec<(String, KeyValue)>, Error> {
        self.read_folder(folder, Wanted::Values).await
    }

    /// Like `list`, but fetches only the revision at which each key was last written.
    pub async fn list_written_at(&self, folder: &str) -> Result<Vec<(String, i64)>, Error> {
        let all = self.read_folder(folder, Wanted::Keys).await?;
        Ok(all.into_iter().map(|(name, entry)| (name, entry.mod_revision)).collect())
    }

    async fn read_key(
        &self,
        key: &str,
        wanted: Wanted,
        revision: i64,
    ) -> Result<(Option<KeyValue>, i64), Error> {
        let keys_only = wanted == Wanted::Keys;
        let request = RangeRequest { key: key.into(), revision, keys_only, ..Default::default() };
        let mut response = self.range(request).await?;
        Ok((response.found.pop(), response.header.revision))
    }

    async fn read_folder(
        &self,
        folder: &str,
        wanted: Wanted,
    ) -> Result<Vec<(String, KeyValue)>, Error> {
        // "0" follows "/" in ASCII, so this is the first key behind the folder.
        let end = format!("{}0", folder.trim_end_matches('/'));
        let (mut all, mut next) = (Vec::new(), Some(folder.as_bytes().to_vec()));
        while let Some(key) = next {
            let request = RangeRequest {
                key,
                range_end: end.clone().into(),
                limit: KEYS_PER_PAGE,
                revision: NOW,
                keys_only: wanted == Wanted::Keys,
            };
            let RangeResponse { found, more, .. } = self.range(request).await?;
            next = found.last().filter(|_| more).map(|last| [&last.key[..], &[0]].concat());
            all.extend(found.into_iter().filter_map(|entry| {
                let name = str::from_utf8(&entry.key).ok()?.strip_prefix(folder)?.to_owned();
                // Deeper keys are those of a fleet with a longer prefix.
                (!name.contains('/')).then_some((name, entry))
            }));
        }
        Ok(all)
    }

    pub async fn put(&self, key: String, value: Vec<u8>, lease: Lease) -> Result<(), Error> {
        self.call("/etcdserverpb.KV/Put", PutRequest { key, value, lease: lease.0 }).await
    }

    /// Puts a key, or with no value deletes it, if each of `unchanged` was last written at its
    /// revision. Returns the revision of the write, if it was made.
    pub async fn write_if(
        &self,
        unchanged: &[(&str, i64)],
        key: &str,
        value: Option<&[u8]>,
    ) -> Result<Option<i64>, Error> {
        let conditions = unchanged.iter().map(|&(key, revision)| Compare {
            target: MOD_REVISION,
            key: key.into(),
            mod_revision: Some(revision),
        });
        let operation = Operation {
            put: value.map(|value| PutRequest { key: key.into(), value: value.into(), lease: 0 }),
            delete: value.is_none().then(|| DeleteRequest { key: key.into() }),
        };
        let request = TxnRequest { conditions: conditions.collect(), if_all_hold: vec![operation] };
        let response: TxnResponse = self.call("/etcdserverpb.KV/Txn", request).await?;
        Ok(response.succeeded.then_some(response.header.revision))
    }

    pub async fn grant(&self, life: Duration) -> Result<Lease, Error> {
        let request = LeaseGrantRequest { seconds: life.as_secs() as i64 };
        let response: LeaseResponse = self.call("/etcdserverpb.Lease/LeaseGrant", request).await?;
        Ok(Lease(response.id))
    }

    /// Returns false if the lease had already expired.
    pub async fn renew(&self, lease: Lease) -> Result<bool, Error> {
        // The RPC is a stream each way, and one message each way is a unary call on the wire.
        let request = LeaseKeepAliveRequest { id: lease.0 };
        let response: LeaseResponse =
            self.call("/etcdserverpb.Lease/LeaseKeepAlive", request).await?;
        Ok(response.seconds > 0)
    }

    /// Watches a key. Every change after this call returns is reported.
    pub async fn watch(&self, key: String) -> Result<KeyChanges, Error> {
        let create = WatchRequest { create: WatchCreate { key } };
        let request = self.request(tokio_stream::once(create).chain(tokio_stream::pending()));
        let start = async {
            let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
            let mut grpc = self.ready().await.map_err(explain)?;
            let response = grpc.streaming(request, path, ProstCodec::default()).await;
            let mut watch = KeyChanges(response.map_err(explain)?.into_inner());
            // etcd's first message confirms that the watch is in place.
            watch.changed().await.map(|()| watch)
        };
        within(CALL_TIMEOUT, start).await?
    }

    async fn range(&self, request: RangeRequest) -> Result<RangeResponse, Error> {
        self.call("/etcdserverpb.KV/Range", request).await
    }

    async fn call<Out: Message + 'static, In: Message + Default + 'static>(
        &self,
        path: &'static str,
        message: Out,
    ) -> Result<In, Error> {
        within(CALL_TIMEOUT, self.unary(path, message)).await?.map_err(explain)
    }

    async fn unary<Out: Message + 'static, In: Message + Default + 'static>(
        &self,
        path: &'static str,
        message: Out,
    ) -> Result<In, Status> {
        let (request, path) = (self.request(message), PathAndQuery::from_static(path));
        Ok(self.ready().await?.unary(request, path, ProstCodec::default()).await?.into_inner())
    }

    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let mut grpc =
            Grpc::new(self.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc)
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        // A member without a leader then refuses calls at once, and ends its watches.
        request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
        if let Some(token) = &self.token {
            request.metadata_mut().insert("token", token.clone());
        }
        request
    }
}

impl KeyChanges {
    /// Waits for the next change. Dropping the future loses none.
    pub async fn changed(&mut self) -> Result<(), Error> {
        match self.0.message().await.map_err(explain)? {
            Some(WatchResponse { canceled: false, .. }) => Ok(()),
            last => {
                let reason = last.map(|last| last.cancel_reason).filter(|text| !text.is_empty());
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                Err(Error::Call(format!("etcd has ended the watch{reason}")))
            }
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Error> {
    let late = |_| Error::Call(format!("no answer in {} seconds", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(late)
}

fn explain(status: Status) -> Error {
    Error::Call(match std::error::Error::source(&status) {
        Some(source) => format!("the connection failed: {}", root_cause(source)),
        None => status.message().to_owned(),
    })
}
