//! A call's object in EVE. Suricata arranges it differently within `smb`.

use serde::{Serialize, Serializer};

use super::Call;
use super::call::Side;
use super::pdu::{ALTER_CONTEXT, BIND, Context, Interface, Key, REQUEST, RESPONSE};
use crate::{Direction, object};

const KINDS: &str = "REQUEST PING RESPONSE FAULT WORKING NOCALL REJECT ACK CL_CANCEL FACK CANCEL_ACK \
    BIND BINDACK BINDNAK ALTER_CONTEXT ALTER_CONTEXT_RESP AUTH3 SHUTDOWN CO_CANCEL ORPHANED RTS";

pub(crate) struct Record<'a> {
    pub call: &'a Call,
    pub is_in_pipe: bool,
}

#[derive(Serialize)]
struct Stub {
    #[serde(skip_serializing_if = "Option::is_none")]
    opnum: Option<u16>,
    frag_cnt: u32,
    stub_data_size: usize,
}

#[derive(Serialize)]
struct Offered {
    uuid: String,
    version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    ack_result: Option<u16>,
    /// Suricata writes 0 whatever the reason is.
    #[serde(skip_serializing_if = "Option::is_none")]
    ack_reason: Option<u16>,
}

impl Serialize for Record<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { call, is_in_pipe } = *self;
        let [request, response] = Direction::BOTH.map(|direction| call.side(direction));
        let name = |side: &Side| KINDS.split(' ').nth(side.kind?.into());
        let stub = |side: &Side, kind, opnum| {
            let stub = Stub { opnum, frag_cnt: side.fragments, stub_data_size: side.stub.len() };
            (side.kind == Some(kind)).then_some(stub)
        };
        let operation = call.operations.last().copied();
        let is_offer = matches!(request.kind, Some(BIND | ALTER_CONTEXT));
        let interfaces = Vec::from_iter(call.contexts.iter().map(|context| {
            let Context { interface: Interface { uuid, major, minor }, result, .. } = *context;
            let ack_result = result.filter(|_| is_offer || !is_in_pipe);
            let ack_reason = ack_result.filter(|_| is_in_pipe).map(|_| 0);
            let (uuid, version) = (hyphenated(uuid), format!("{major}.{minor}"));
            Offered { uuid, version, ack_result, ack_reason }
        }));
        let (major, call_id, activity) = match call.key {
            Key::Call(id) => (5, Some(id), None),
            Key::Activity { uuid, sequence } => (4, None, Some((uuid, sequence))),
        };
        object!(serializer,
            "request": name(request).unwrap_or("REQUEST_LOST"),
            "response": name(response).unwrap_or("UNREPLIED"),
            "opnum"?: operation.filter(|_| is_in_pipe),
            "req"?: stub(request, REQUEST, operation.filter(|_| !is_in_pipe)),
            "interfaces"?: Some(interfaces).filter(|all| !all.is_empty()),
            "res"?: stub(response, RESPONSE, None),
            "call_id"?: call_id,
            "activityuuid"?: activity.map(|(uuid, _)| hyphenated(uuid)),
            "seqnum"?: activity.map(|(_, sequence)| sequence),
            "rpc_version"?: (!is_in_pipe).then(|| format!("{major}.{}", call.minor_version)),
        )
    }
}

pub(crate) fn hyphenated(uuid: u128) -> String {
    let mut text = hex::encode(uuid.to_be_bytes());
    [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
    text
}
