//! The netlink messages about a device's `ingress` or `clsact` qdisc, and about its filters.

use std::ffi::CStr;
use std::io;
use std::ops::RangeInclusive;

use netlink_bindings::tc::{self, IterableAttrs, Tcmsg};
use netlink_bindings::traits::Pusher;
use netlink_bindings::utils::find_attr;
use nix::libc::{NLM_F_DUMP, TCA_OPTIONS};

use crate::host::netlink::{Request, dump, push_nested};

/// The handles of our `bpf` filters, by which a later daemon finds those that were left.
const OUR_HANDLES: RangeInclusive<u32> = 0x5340..=0x534f;

// From `linux/pkt_sched.h`.
const TC_H_CLSACT: u32 = 0xffff_fff1;
const TC_H_MAJ_MASK: u32 = 0xffff_0000;
const TC_H_MIN_INGRESS: u32 = 0xfff2;
const TC_H_MIN_EGRESS: u32 = 0xfff3;

/// The handle of an `ingress` or a `clsact` qdisc, which `tc` shows as `ffff:`.
const QDISC_HANDLE: u32 = TC_H_CLSACT & TC_H_MAJ_MASK;

/// Which of a device's two lists of filters. An `ingress` qdisc takes both to mean its only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Ingress,
    Egress,
}

impl Side {
    /// The header of a message about all the filters on this side of a device.
    fn header(self, device: u32) -> Tcmsg {
        let minor = match self {
            Self::Ingress => TC_H_MIN_INGRESS,
            Self::Egress => TC_H_MIN_EGRESS,
        };
        Tcmsg { ifindex: device as i32, parent: QDISC_HANDLE | minor, ..Default::default() }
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
        let header = Tcmsg { ifindex: device as i32, ..Default::default() };
        dump(&tc::Request::new().op_getqdisc_dump(&header), |(listed, qdisc)| {
            if (listed.ifindex, listed.parent) == (header.ifindex, TC_H_CLSACT) {
                found = Some(Self {
                    is_clsact: qdisc.get_kind() == Ok(c"clsact"),
                    ingress_block: qdisc.get_ingress_block().ok(),
                    egress_block: qdisc.get_egress_block().ok(),
                });
            }
            found.is_none()
        })?;
        Ok(found)
    }

    pub fn add(self, device: u32) -> Request {
        let exclusive = tc::Request::new().set_create().set_excl();
        let mut request = exclusive.op_newqdisc_do(&Self::header(device));
        request.encode().push_kind(self.kind());
        if let Some(block) = self.ingress_block {
            request.encode().push_ingress_block(block);
        }
        if let Some(block) = self.egress_block {
            request.encode().push_egress_block(block);
        }
        Request::new(&request)
    }

    /// The qdisc's filters are deleted with it.
    pub fn delete(self, device: u32) -> Request {
        let mut request = tc::Request::new().op_delqdisc_do(&Self::header(device));
        request.encode().push_kind(self.kind());
        Request::new(&request)
    }

    fn kind(self) -> &'static CStr {
        if self.is_clsact { c"clsact" } else { c"ingress" }
    }

    fn header(device: u32) -> Tcmsg {
        let ifindex = device as i32;
        Tcmsg { ifindex, handle: QDISC_HANDLE, parent: TC_H_CLSACT, ..Default::default() }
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
    /// Encoded attributes, whose meaning depends on the kind.
    pub options: Option<Vec<u8>>,
}

impl Filter {
    /// Within a chain, by priority. Those of a `bpf` classifier are in the order in which they run.
    pub fn list(device: u32, side: Side) -> io::Result<Vec<Self>> {
        let mut filters = Vec::new();
        dump(&tc::Request::new().op_gettfilter_dump(&side.header(device)), |(header, filter)| {
            filters.push(Self::parse(&header, filter));
            true
        })?;
        Ok(filters)
    }

    /// Whether a chain is held to a template, as by `tc chain add`.
    pub fn has_template(device: u32, side: Side) -> io::Result<bool> {
        let mut found = false;
        let all = tc::Request::new().set_flags(NLM_F_DUMP as u16);
        dump(&all.op_getchain_do(&side.header(device)), |(_, chain)| {
            found = chain.get_kind().is_ok();
            !found
        })?;
        Ok(found)
    }

    fn parse(header: &Tcmsg, filter: IterableAttrs) -> Self {
        Self {
            chain: filter.get_chain().unwrap_or(0),
            priority: (header.info >> 16) as u16,
            protocol: u16::from_be(header.info as u16),
            kind: filter.get_kind().unwrap_or_default().to_string_lossy().into_owned(),
            handle: header.handle,
            options: find_attr(filter.get_buf(), TCA_OPTIONS).map(<[u8]>::to_vec),
        }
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
        self.create(tc::Request::new().set_excl(), device, side)
    }

    /// Takes the place of the filter with its priority and handle, if there is one.
    pub fn replace(&self, device: u32, side: Side) -> Request {
        self.create(tc::Request::new(), device, side)
    }

    /// With the handle 0, the whole classifier is deleted.
    pub fn delete(&self, device: u32, side: Side) -> Request {
        let mut request = tc::Request::new().op_deltfilter_do(&self.header(device, side));
        request.encode().push_kind_bytes(self.kind.as_bytes()).push_chain(self.chain);
        Request::new(&request)
    }

    fn create(&self, request: tc::Request, device: u32, side: Side) -> Request {
        let mut request = request.set_create().op_newtfilter_do(&self.header(device, side));
        request.encode().push_kind_bytes(self.kind.as_bytes()).push_chain(self.chain);
        if let Some(options) = &self.options {
            push_nested(request.encode().as_vec_mut(), TCA_OPTIONS, options);
        }
        Request::new(&request)
    }

    fn header(&self, device: u32, side: Side) -> Tcmsg {
        let info = u32::from(self.priority) << 16 | u32::from(self.protocol.to_be());
        Tcmsg { handle: self.handle, info, ..side.header(device) }
    }
}
