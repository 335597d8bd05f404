//! Who is calling, and what they may do. Every call passes the gate, health and reflection too.

mod arguments;
mod authority;
mod clients;
mod connections;
pub mod listen;
mod quota;
mod reloading;
mod tls;

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use sanitizer_api::{ErrorReason, Failure, convert, schema};
use tonic::Request;
use tonic::transport::server::UdsConnectInfo;

use crate::model::SetName;
pub use arguments::Arguments;
use clients::{Client, Clients, Proof, Role};
use connections::Peer;
pub use connections::{Slots, accept_tcp, accept_unix};
pub use quota::Quota;
use reloading::Reloading;
pub use tls::Tls;

/// How the paths begin that a client may call although it is limited to some sets.
const OPEN_TO_SET_CLIENTS: [&str; 3] =
    ["/sanitizer.v1.SetService/", "/sanitizer.v1.DaemonService/GetInfo", "/grpc."];

/// The path of a call, which tonic does not show to an interceptor.
#[derive(Clone)]
pub struct CallPath(pub String);

pub struct Gate {
    /// Without an access file, TCP is plain, on loopback, and open to all.
    clients: Option<Reloading<Clients>>,
    /// The ids of the users who may only read on a Unix socket.
    readers: Vec<u32>,
    writes: HashSet<String>,
}

impl Gate {
    pub fn new(access_file: Option<&Path>, readers: Vec<u32>) -> anyhow::Result<Self> {
        let load = |path: &Path| {
            let file = path.to_owned();
            Reloading::new(vec![file.clone()], move || Clients::read(&file))
        };
        let writes = schema::methods()
            .into_iter()
            .filter(schema::is_write)
            .map(|method| schema::path(&method));
        Ok(Self { clients: access_file.map(load).transpose()?, readers, writes: writes.collect() })
    }

    pub fn problem(&self) -> Option<String> {
        self.clients.as_ref()?.problem("the access file")
    }

    /// Lets a call in, with its [`Caller`] attached.
    pub fn admit(self: &Arc<Self>, mut request: Request<()>) -> Result<Request<()>, Failure> {
        let mut caller = self.identify(&request)?;
        if let Some(peer) = request.extensions().get::<Peer>() {
            peer.admit(caller.has_all_rights())?;
            caller.address = peer.address;
        }
        let is_write =
            request.extensions().get::<CallPath>().is_none_or(|path| self.writes.contains(&path.0));
        if is_write && caller.only_reads() {
            return Err(caller.refuse("is read-only"));
        }
        let is_open =
            |path: &CallPath| OPEN_TO_SET_CLIENTS.iter().any(|start| path.0.starts_with(start));
        if caller.is_limited_to_sets() && !request.extensions().get().is_some_and(is_open) {
            return Err(caller.refuse("is limited to some sets"));
        }
        request.extensions_mut().insert(caller);
        Ok(request)
    }

    fn only_reads(&self, unix: &UdsConnectInfo) -> bool {
        self.readers.iter().any(|&reader| unix.peer_cred.is_none_or(|peer| peer.uid() == reader))
    }

    fn identify(self: &Arc<Self>, request: &Request<()>) -> Result<Caller, Failure> {
        let local = |name, role| Caller {
            client: Arc::new(Client::unlimited(name, role)),
            proof: None,
            address: None,
        };
        if let Some(unix) = request.extensions().get::<UdsConnectInfo>() {
            return Ok(local(
                unix.peer_cred.map_or("local user".into(), |peer| format!("uid {}", peer.uid())),
                if self.only_reads(unix) { Role::ReadOnly } else { Role::Admin },
            ));
        }
        let Some(clients) = &self.clients else {
            return Ok(local("anonymous on loopback".into(), Role::Admin));
        };
        let token = request
            .metadata()
            .get("authorization")
            .map(|header| Proof::of_header(header.as_bytes()));
        let proof = token.or_else(|| request.extensions().get::<Peer>()?.certificate.clone());
        let proof = proof.ok_or_else(|| {
            Failure::new(
                ErrorReason::NoCredentials,
                "the call needs a client certificate or a token",
            )
        })?;
        Ok(Caller {
            client: clients.get().find(&proof)?,
            proof: Some((self.clone(), proof)),
            address: None,
        })
    }
}

/// Someone who has been let in.
#[derive(Clone)]
pub struct Caller {
    client: Arc<Client>,
    proof: Option<(Arc<Gate>, Proof)>,
    address: Option<IpAddr>,
}

impl Caller {
    /// Parts a request into who sent it and what it says.
    pub fn of<T>(request: Request<T>) -> (Self, T) {
        let (_, mut extensions, message) = request.into_parts();
        (extensions.remove().expect("every call has passed the gate"), message)
    }

    /// For the history and the log.
    pub fn name(&self) -> &str {
        &self.client.name
    }

    fn only_reads(&self) -> bool {
        self.client.role != Role::Admin
    }

    pub fn has_all_rights(&self) -> bool {
        !self.only_reads() && self.sees_all() && self.client.sets.is_none()
    }

    /// Whether it may call `CapturePackets`, and so see payloads.
    pub fn may_capture(&self) -> bool {
        self.has_all_rights()
    }

    pub fn sees_all(&self) -> bool {
        self.client.owners.is_none()
    }

    pub fn sees(&self, owner: &str) -> bool {
        self.client.owners.as_ref().is_none_or(|owners| owners.iter().any(|own| own == owner))
    }

    /// The owner that an `owner` field means, if the caller may act for it.
    pub fn owner(&self, field: &str) -> Result<String, Failure> {
        match convert::owner_from_api(field)? {
            owner if self.sees(owner) => Ok(owner.to_owned()),
            owner => Err(self.refuse(&format!("may not act for the owner \"{owner}\""))),
        }
    }

    /// Tells the owners meant by a field that, when empty, means all that the caller sees.
    pub fn owners(
        &self,
        field: &str,
    ) -> Result<impl Fn(&str) -> bool + Clone + Send + use<>, Failure> {
        let (only, caller) =
            ((!field.is_empty()).then(|| self.owner(field)).transpose()?, self.clone());
        Ok(move |owner: &str| {
            only.as_ref().map_or_else(|| caller.sees(owner), |only| only == owner)
        })
    }

    /// Where it calls from, unless that is a Unix socket.
    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }

    pub fn is_limited_to_sets(&self) -> bool {
        self.client.sets.is_some()
    }

    pub fn sees_set(&self, name: &str) -> bool {
        self.client.sets.as_ref().is_none_or(|sets| sets.iter().any(|own| own == name))
    }

    /// The set that an `owner` and a `name` field mean, if the caller may use it.
    pub fn set(&self, owner: &str, name: &str) -> Result<SetName, Failure> {
        let (owner, name) = (self.owner(owner)?, name.strip_prefix('@').unwrap_or(name));
        sanitizer_policy::validate_set_name(name)
            .map_err(|cause| Failure::invalid("name", cause))?;
        if !self.sees_set(name) {
            return Err(self.refuse(&format!("may not use the set \"{name}\"")));
        }
        Ok(SetName { owner, name: name.to_owned() })
    }

    /// For what concerns the whole host.
    pub fn require_unlimited(&self) -> Result<(), Failure> {
        if self.sees_all() {
            return Ok(());
        }
        Err(self.refuse("is limited to some owners, and this concerns the whole host"))
    }

    /// For queued writes, which may outlast their credentials.
    pub fn check_unchanged(&self) -> Result<(), Failure> {
        self.compare_with(Reloading::get)
    }

    /// The same for each message of a stream. It may miss a change of the last millisecond.
    pub fn check_lately_unchanged(&self) -> Result<(), Failure> {
        self.compare_with(Reloading::get_recent)
    }

    fn compare_with(&self, get: fn(&Reloading<Clients>) -> Arc<Clients>) -> Result<(), Failure> {
        let now = self
            .proof
            .as_ref()
            .and_then(|(gate, proof)| Some(get(gate.clients.as_ref()?).find(proof)));
        match now.transpose()? {
            Some(client) if client != self.client => {
                Err(self.refuse("has other rights now; call again"))
            }
            _ => Ok(()),
        }
    }

    fn refuse(&self, why: &str) -> Failure {
        let message = format!("the client {:?} {why}", self.name());
        tracing::warn!(author = self.name(), "refused a call: {message}");
        Failure::new(ErrorReason::NotAllowed, message)
    }
}
