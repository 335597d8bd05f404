//! Turns the list of a device's ingress filters into requests that make the same filters again.
//!
//! A copy shares its actions with the original, by their index, so a policer keeps its rate and
//! every action its counters. That holds for as long as any filter uses the action.
//!
//! Options are copied as raw attributes, so those that the bindings do not know survive.

use std::collections::BTreeMap;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libbpf_rs::libbpf_sys::bpf_prog_get_fd_by_id;
use netlink_bindings::tc::{
    ActAttrs, BpfAttrs, ClsFlags, PushBpfAttrs, PushFlowerAttrs, TcGact, TcPolice, TcU32Mark,
    U32Attrs,
};
use netlink_bindings::utils::{IterableChunks, IterateAttrs, align, find_attr, parse_u32};
use nix::libc::{ETH_P_8021AD, ETH_P_8021Q, ETH_P_ALL};

use super::messages::{Filter, Side};
use crate::error::checked;
use crate::host::netlink::{Request, push, push_nested};

// From `linux/pkt_cls.h`.
const TCA_ACT_KIND: u16 = 1;
const TCA_ACT_OPTIONS: u16 = 2;
const TCA_ACT_COOKIE: u16 = 6;
const TCA_ACT_FLAGS: u16 = 7;
const TCA_ACT_HW_STATS: u16 = 8;
const TCA_U32_MARK: u16 = 10;

/// The attributes of an action that are copied as they are.
const ACTION_SETTINGS: [u16; 4] = [TCA_ACT_KIND, TCA_ACT_COOKIE, TCA_ACT_FLAGS, TCA_ACT_HW_STATS];
/// u32 numbers the tables that it makes unasked from here up, in the top 12 bits of their handles.
const FIRST_AUTOMATIC_TABLE: u32 = 0x800;
/// `TCA_CLS_FLAGS_IN_HW` and `TCA_CLS_FLAGS_NOT_IN_HW`, which only the kernel may set.
const OFFLOAD_STATE: u32 = ClsFlags::InHw as u32 | ClsFlags::NotInNw as u32;
/// `TC_ACT_GOTO_CHAIN`, in the top 4 bits of a verdict.
const GOTO_CHAIN: u32 = 2;

/// Which options of a kind of filter cannot be copied as they are listed.
struct Layout {
    actions: u16,
    /// A policer in the form from before there were actions.
    police: Option<u16>,
    flags: Option<u16>,
    counters: Option<u16>,
}

impl Layout {
    fn of(kind: &str) -> Option<Self> {
        let (actions, police, flags, counters) = match kind {
            "basic" => (3, Some(4), None, Some(5)),
            "bpf" => (1, Some(2), Some(9), None),
            "flower" => (3, None, Some(22), Some(86)),
            "fw" => (4, Some(2), None, None),
            "matchall" => (2, None, Some(3), Some(4)),
            "u32" => (7, Some(6), Some(11), Some(9)),
            _ => return None,
        };
        Some(Self { actions, police, flags, counters })
    }
}

/// The options of a kind of action that hold its parameters, and the one with its times of use.
fn action_layout(kind: &str) -> Option<(&'static [u16], u16)> {
    Some(match kind {
        "bpf" | "gact" | "mirred" | "mpls" | "sample" | "simple" | "skbedit" | "skbmod"
        | "tunnel_key" | "vlan" => (&[2], 1),
        "connmark" | "csum" | "ct" | "ife" | "nat" => (&[1], 2),
        "ctinfo" => (&[3], 2),
        "pedit" => (&[2, 4], 1),
        "police" => (&[1], 6),
        _ => return None,
    })
}

/// Where the fields lie that the parameters of every action have.
struct Offsets {
    index: usize,
    verdict: usize,
    references: [usize; 2],
}

const POLICE: Offsets = Offsets {
    index: offset_of!(TcPolice, index),
    verdict: offset_of!(TcPolice, action),
    references: [offset_of!(TcPolice, refcnt), offset_of!(TcPolice, bindcnt)],
};

/// The parameters of all other actions begin as those of `gact` do.
const GENERIC: Offsets = Offsets {
    index: offset_of!(TcGact, index),
    verdict: offset_of!(TcGact, action),
    references: [offset_of!(TcGact, refcnt), offset_of!(TcGact, bindcnt)],
};

/// The ingress filters of a device, without ours, and without what changes as they are used.
#[derive(Default, PartialEq, Eq)]
pub struct Filters(Vec<Filter>);

/// The requests that make some filters.
pub struct Copying {
    pub requests: Vec<Request>,
    /// The programs of `bpf` filters, which the requests name by their descriptors.
    _programs: Vec<OwnedFd>,
}

impl Filters {
    pub fn of(device: u32) -> io::Result<Self> {
        if Filter::has_template(device, Side::Ingress)? {
            return Err(io::Error::other("a chain has a template"));
        }
        let mut filters = Filter::list(device, Side::Ingress)?;
        filters.retain(|it| !it.is_ours_or_idle());
        filters.sort_by_key(|it| it.chain);
        for filter in &mut filters {
            if let Some(options) = &mut filter.options {
                *options = settings(&filter.kind, options)?;
            }
        }
        Ok(Self(filters))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The requests that make these filters on a device whose qdisc is new.
    pub fn copy_to(&self, device: u32) -> io::Result<Copying> {
        let mut requests = self.u32_tables(device);
        let mut programs = Vec::new();
        for classifier in self.classifiers() {
            let mut filters: Vec<_> =
                classifier.iter().filter(|it| it.options.is_some() && !is_table(it)).collect();
            // These classifiers put a new filter in front of the others.
            if matches!(classifier[0].kind.as_str(), "basic" | "bpf" | "fw") {
                filters.reverse();
            }
            for mut filter in filters.into_iter().cloned() {
                if let ("bpf", Some(options)) = (filter.kind.as_str(), &mut filter.options)
                    && let Ok(id) = BpfAttrs::new(options).get_id()
                {
                    let program = open_program(id)?;
                    PushBpfAttrs::new(options).push_fd(program.as_raw_fd() as u32);
                    programs.push(program);
                }
                // flower lists the EtherType behind the tags, but must be given the first tag's.
                // Of two attributes of a kind, the kernel reads the later.
                if let ("flower", Some(options)) = (filter.kind.as_str(), &mut filter.options)
                    && matches!(filter.protocol.into(), ETH_P_8021Q | ETH_P_8021AD)
                {
                    PushFlowerAttrs::new(options).push_key_eth_type(filter.protocol);
                }
                requests.push(filter.add(device, Side::Ingress));
            }
        }
        Ok(Copying { requests, _programs: programs })
    }

    fn classifiers(&self) -> impl Iterator<Item = &[Filter]> {
        self.0.chunk_by(|a, b| (a.chain, a.priority) == (b.chain, b.priority))
    }

    /// Makes the u32 classifiers and their hash tables, any of which a filter may link to.
    ///
    /// A classifier's root table takes the next automatic number, which is part of its filters'
    /// handles. So classifiers are made in that order, and placeholders use up the numbers between.
    fn u32_tables(&self, device: u32) -> Vec<Request> {
        let number_of = |table: &Filter| table.handle >> 20;
        let mut roots = BTreeMap::new();
        let mut others = Vec::new();
        for classifier in self.classifiers() {
            // The oldest table is listed last.
            let mut tables = classifier.iter().rev().filter(|it| is_table(it));
            roots.extend(tables.next().map(|root| (number_of(root), root)));
            others.extend(tables);
        }
        let numbers = roots.keys().copied().chain(others.iter().map(|it| number_of(it)));
        let spare_chain = (1..).find(|&chain| self.0.iter().all(|it| it.chain != chain));

        let (mut requests, mut clearing) = (Vec::new(), Vec::new());
        for number in FIRST_AUTOMATIC_TABLE..=numbers.max().unwrap_or(0) {
            let classifier = match roots.get(&number) {
                Some(&root) => Filter { handle: 0, options: None, ..root.clone() },
                None => {
                    let placeholder = Filter {
                        chain: spare_chain.unwrap_or_default(),
                        priority: number as u16,
                        protocol: ETH_P_ALL as u16,
                        kind: "u32".to_owned(),
                        ..Filter::default()
                    };
                    clearing.push(placeholder.delete(device, Side::Ingress));
                    placeholder
                }
            };
            requests.push(classifier.add(device, Side::Ingress));
        }
        requests.extend(clearing);
        requests.extend(others.iter().map(|table| table.add(device, Side::Ingress)));
        requests
    }
}

fn is_table(filter: &Filter) -> bool {
    let has_divisor = |options| U32Attrs::new(options).get_divisor().is_ok();
    filter.kind == "u32" && filter.options.as_deref().is_some_and(has_divisor)
}

fn open_program(id: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let descriptor = checked(unsafe { bpf_prog_get_fd_by_id(id) }).map_err(|error| {
        io::Error::other(format!("copying a bpf filter takes CAP_SYS_ADMIN: {error}"))
    })?;
    // SAFETY: the descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

fn unknown(what: &str, kind: &str) -> io::Error {
    io::Error::other(format!("{what} of the kind {kind} cannot be copied"))
}

/// A filter's options, as a request would give them.
fn settings(kind: &str, options: &[u8]) -> io::Result<Vec<u8>> {
    let layout = Layout::of(kind).ok_or_else(|| unknown("a filter", kind))?;
    let mut list = Vec::new();
    for record in IterateAttrs::new(options) {
        let Some((option, value)) = attributes(record).next() else { continue };
        if option == layout.actions {
            let mut actions = Vec::new();
            for (order, action) in attributes(value) {
                push_nested(&mut actions, order, &action_settings(action)?);
            }
            push_nested(&mut list, option, &actions);
        } else if Some(option) == layout.police {
            push_nested(&mut list, option, &action_options("police", value)?);
        } else if Some(option) == layout.flags {
            let flags = parse_u32(value).unwrap_or(0) & !OFFLOAD_STATE;
            push(&mut list, option, &flags.to_ne_bytes());
        } else if (kind, option) == ("u32", TCA_U32_MARK) {
            push(&mut list, option, &zeroed(value, &[offset_of!(TcU32Mark, success)]));
        } else if Some(option) != layout.counters {
            list.extend(record);
            align(&mut list);
        }
    }
    Ok(list)
}

fn action_settings(action: &[u8]) -> io::Result<Vec<u8>> {
    let mut list = Vec::new();
    for (setting, value) in attributes(action).filter(|(it, _)| ACTION_SETTINGS.contains(it)) {
        push(&mut list, setting, value);
    }
    let kind = ActAttrs::new(action).get_kind().unwrap_or_default().to_string_lossy();
    let options = action_options(&kind, find_attr(action, TCA_ACT_OPTIONS).unwrap_or_default())?;
    push_nested(&mut list, TCA_ACT_OPTIONS, &options);
    Ok(list)
}

fn action_options(kind: &str, options: &[u8]) -> io::Result<Vec<u8>> {
    let (parameters, times) = action_layout(kind).ok_or_else(|| unknown("an action", kind))?;
    let offsets = if kind == "police" { &POLICE } else { &GENERIC };
    let mut list = Vec::new();
    for (option, value) in attributes(options).filter(|&(option, _)| option != times) {
        let mut value = value.to_vec();
        if parameters.contains(&option) {
            value = zeroed(&value, &offsets.references);
            // An action that goes to a chain stays tied to the old qdisc's, so it is made anew.
            let verdict = value.get(offsets.verdict..).and_then(<[u8]>::first_chunk);
            if verdict.is_some_and(|&it| u32::from_ne_bytes(it) >> 28 == GOTO_CHAIN) {
                value = zeroed(&value, &[offsets.index]);
            }
        }
        push(&mut list, option, &value);
    }
    Ok(list)
}

/// The kind and the value of each attribute.
fn attributes(list: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    IterableChunks::new(list).map(|(header, value)| (header.r#type, value))
}

/// A copy of a struct, with zeros in the 32-bit fields at these offsets.
fn zeroed(value: &[u8], fields: &[usize]) -> Vec<u8> {
    let mut value = value.to_vec();
    for &at in fields {
        value.get_mut(at..at + size_of::<u32>()).unwrap_or_default().fill(0);
    }
    value
}
