//! The netlink messages about a device's `ingress` or `clsact` qdisc, and about its filters.

use std::io;
use std::ops::RangeInclusive;

use nix::libc::{
    NLM_F_CREATE, NLM_F_EXCL, RTM_DELQDISC, RTM_DELTFILTER, RTM_GETQDISC, RTM_GETTFILTER,
    RTM_NEWQDISC, RTM_NEWTFILTER, TCA_KIND, TCA_OPTIONS,
};
use nix::sys::socket::SockProtocol::NetlinkRoute;

use crate::host::netlink::{self, NESTED, Request, attribute, number, put, put_text, text};

/// The handles of our `bpf` filters, by which a later daemon finds those that were left.
const OUR_HANDLES: RangeInclusive<u32> = 0x5340..=0x534f;

/// The size of a `struct tcmsg`.
const HEADER_BYTES: usize = 20;
const QDISC_HANDLE: u32 = 0xffff_0000;
const QDISC_PARENT: u32 = 0xffff_fff1;
const RTM_GETCHAIN: u16 = 102;
const TCA_CHAIN: u16 = 11;
const TCA_INGRESS_BLOCK: u16 = 13;
const TCA_EGRESS_BLOCK: u16 = 14;

// The options of a `bpf` filter.
pub const TCA_BPF_FD: u16 = 6;
pub const TCA_BPF_ID: u16 = 11;

/// Which of a device's two lists of filters. An `ingress` qdisc takes both to mean its only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Ingress,
    Egress,
}

impl Side {
    fn parent(self) -> u32 {
        match self {
            Self::Ingress => 0xffff_fff2,
            Self::Egress => 0xffff_fff3,
        }
    }
}

/// An `ingress` or a `clsact` qdisc. A device has one of them at most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Qdisc {
    pub is_clsact: bool,
    /// A shared block holds the filters in the qdisc's place, for any number of devices.
    pub ingress_block: Option<u32>,
    pub egress_block: Option<u32>,
}

impl Qdisc {
    pub fn of(device: u32) -> io::Result<Option<Self>> {
        let mut found = None;
        netlink::dump(NetlinkRoute, RTM_GETQDISC, &header(device, 0, 0, 0), |message| {
            if let Some(([index, _, QDISC_PARENT, _], list)) = parse(message)
                && index == device
            {
                found = Some(Self {
                    is_clsact: text(list, TCA_KIND) == Some("clsact"),
                    ingress_block: number(list, TCA_INGRESS_BLOCK),
                    egress_block: number(list, TCA_EGRESS_BLOCK),
                });
            }
            found.is_none()
        })?;
        Ok(found)
    }

    pub fn add(self, device: u32) -> Request {
        let mut body = self.body(device);
        let blocks =
            [(TCA_INGRESS_BLOCK, self.ingress_block), (TCA_EGRESS_BLOCK, self.egress_block)];
        for (kind, block) in blocks {
            if let Some(block) = block {
                put(&mut body, kind, &block.to_ne_bytes());
            }
        }
        Request { kind: RTM_NEWQDISC, flags: NLM_F_CREATE | NLM_F_EXCL, body }
    }

    /// Its filters go with it.
    pub fn delete(self, device: u32) -> Request {
        Request { kind: RTM_DELQDISC, flags: 0, body: self.body(device) }
    }

    fn body(self, device: u32) -> Vec<u8> {
        let mut body = header(device, QDISC_HANDLE, QDISC_PARENT, 0);
        put_text(&mut body, TCA_KIND, if self.is_clsact { "clsact" } else { "ingress" });
        body
    }
}

/// A line of `tc filter show`. Each priority has a classifier of one kind and protocol, which is
/// listed with the handle 0 and no options, ahead of its filters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Packets begin at chain 0.
    pub chain: u32,
    pub priority: u16,
    /// An EtherType, or `ETH_P_ALL`.
    pub protocol: u16,
    pub kind: String,
    pub handle: u32,
    pub options: Option<Vec<u8>>,
}

impl Filter {
    /// Within a chain, by priority. Those of a `bpf` classifier are in the order in which they run.
    pub fn list(device: u32, side: Side) -> io::Result<Vec<Self>> {
        Self::dump(RTM_GETTFILTER, device, side)
    }

    /// Whether a chain is held to a template, as by `tc chain add`.
    pub fn has_template(device: u32, side: Side) -> io::Result<bool> {
        Ok(Self::dump(RTM_GETCHAIN, device, side)?.iter().any(|chain| !chain.kind.is_empty()))
    }

    fn dump(kind: u16, device: u32, side: Side) -> io::Result<Vec<Self>> {
        let mut filters = Vec::new();
        netlink::dump(NetlinkRoute, kind, &header(device, 0, side.parent(), 0), |message| {
            filters.extend(parse(message).map(|([_, handle, _, info], list)| Self {
                chain: number(list, TCA_CHAIN).unwrap_or(0),
                priority: (info >> 16) as u16,
                protocol: u16::from_be(info as u16),
                kind: text(list, TCA_KIND).unwrap_or_default().to_owned(),
                handle,
                options: attribute(list, TCA_OPTIONS).map(<[u8]>::to_vec),
            }));
            true
        })?;
        Ok(filters)
    }

    pub fn is_ours(&self) -> bool {
        self.kind == "bpf" && OUR_HANDLES.contains(&self.handle)
    }

    /// Whether it is a `bpf` classifier's own line, or one of our filters.
    pub fn is_ours_or_idle(&self) -> bool {
        self.is_ours() || (self.kind == "bpf" && self.handle == 0)
    }

    /// Fails if the handle is taken.
    pub fn add(&self, device: u32, side: Side) -> Request {
        Request { flags: NLM_F_CREATE | NLM_F_EXCL, ..self.replace(device, side) }
    }

    /// Takes the place of the filter with its priority and handle, if there is one.
    pub fn replace(&self, device: u32, side: Side) -> Request {
        let mut body = self.body(device, side);
        if let Some(options) = &self.options {
            put(&mut body, TCA_OPTIONS | NESTED, options);
        }
        Request { kind: RTM_NEWTFILTER, flags: NLM_F_CREATE, body }
    }

    /// With the handle 0, the whole classifier goes.
    pub fn delete(&self, device: u32, side: Side) -> Request {
        Request { kind: RTM_DELTFILTER, flags: 0, body: self.body(device, side) }
    }

    fn body(&self, device: u32, side: Side) -> Vec<u8> {
        let info = u32::from(self.priority) << 16 | u32::from(self.protocol.to_be());
        let mut body = header(device, self.handle, side.parent(), info);
        put_text(&mut body, TCA_KIND, &self.kind);
        put(&mut body, TCA_CHAIN, &self.chain.to_ne_bytes());
        body
    }
}

/// See [`netlink::request`].
pub fn send(requests: &[Request]) -> io::Result<()> {
    netlink::request(NetlinkRoute, requests)
}

fn header(device: u32, handle: u32, parent: u32, info: u32) -> Vec<u8> {
    [0, device, handle, parent, info].map(u32::to_ne_bytes).concat()
}

/// The arguments of [`header`], and the attributes.
fn parse(message: &[u8]) -> Option<([u32; 4], &[u8])> {
    let (header, list) = message.split_at_checked(HEADER_BYTES)?;
    let (words, _) = header.as_chunks();
    Some(([1, 2, 3, 4].map(|at| u32::from_ne_bytes(words[at])), list))
}
