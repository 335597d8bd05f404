//! Turns the list of a device's ingress filters into requests that make the same filters again.
//!
//! A copy shares its actions with the original, by their index, so a policer keeps its rate and
//! every action its counters. That holds for as long as any filter uses the action.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libbpf_rs::libbpf_sys::bpf_prog_get_fd_by_id;
use nix::libc::{ETH_P_8021AD, ETH_P_8021Q, ETH_P_ALL};

use super::messages::{Filter, Side, TCA_BPF_FD, TCA_BPF_ID};
use crate::error::checked;
use crate::host::netlink::{NESTED, Request, attribute, attributes, number, put, records, text};

// The attributes of an action.
const ACTION_KIND: u16 = 1;
const ACTION_OPTIONS: u16 = 2;
/// Its kind, its cookie, its flags and how hardware should count for it.
const ACTION_SETTINGS: [u16; 4] = [ACTION_KIND, 6, 7, 8];

const TCA_FLOWER_KEY_ETH_TYPE: u16 = 8;
const TCA_U32_DIVISOR: u16 = 4;
const TCA_U32_MARK: u16 = 10;
/// u32 numbers the tables that it makes unasked from here up, in the top 12 bits of their handles.
const FIRST_AUTOMATIC_TABLE: u32 = 0x800;
/// `TCA_CLS_FLAGS_IN_HW` and `TCA_CLS_FLAGS_NOT_IN_HW`, which only the kernel may set.
const OFFLOAD_STATE: u32 = 0b1100;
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

/// The ingress filters of a device, without ours, and without what changes as they are used.
#[derive(Default, PartialEq, Eq)]
pub struct Filters(Vec<Filter>);

/// The requests that make some filters.
pub struct Copying {
    pub requests: Vec<Request>,
    /// The requests name these by their descriptors.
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

    /// For a device whose qdisc is new.
    pub fn copy_to(&self, device: u32) -> io::Result<Copying> {
        let mut requests = self.u32_tables(device);
        let mut programs = Vec::new();
        for classifier in self.classifiers() {
            let mut filters: Vec<_> =
                classifier.iter().filter(|it| it.options.is_some() && !is_table(it)).collect();
            // These put a new filter in front of the others.
            if matches!(classifier[0].kind.as_str(), "basic" | "bpf" | "fw") {
                filters.reverse();
            }
            for mut filter in filters.into_iter().cloned() {
                if let ("bpf", Some(options)) = (filter.kind.as_str(), &mut filter.options)
                    && let Some(id) = number(options, TCA_BPF_ID)
                {
                    let program = open_program(id)?;
                    put(options, TCA_BPF_FD, &program.as_raw_fd().to_ne_bytes());
                    programs.push(program);
                }
                // flower lists the EtherType behind the tags, but must be given the first tag's.
                // Of two attributes of a kind, the kernel reads the later.
                if let ("flower", Some(options)) = (filter.kind.as_str(), &mut filter.options)
                    && matches!(filter.protocol.into(), ETH_P_8021Q | ETH_P_8021AD)
                {
                    put(options, TCA_FLOWER_KEY_ETH_TYPE, &filter.protocol.to_be_bytes());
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
    let has_divisor = |options| attribute(options, TCA_U32_DIVISOR).is_some();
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
    for record in records(options) {
        let Some((option, value)) = attributes(record).next() else { continue };
        if option == layout.actions {
            let mut actions = Vec::new();
            for (order, action) in attributes(value) {
                put(&mut actions, order | NESTED, &action_settings(action)?);
            }
            put(&mut list, option | NESTED, &actions);
        } else if Some(option) == layout.police {
            put(&mut list, option | NESTED, &action_options("police", value)?);
        } else if Some(option) == layout.flags {
            let flags = number(record, option).unwrap_or(0) & !OFFLOAD_STATE;
            put(&mut list, option, &flags.to_ne_bytes());
        } else if (kind, option) == ("u32", TCA_U32_MARK) {
            // A count of matches follows the value and the mask.
            put(&mut list, option, &zeroed(value, 8..12));
        } else if Some(option) != layout.counters {
            list.extend(record);
            list.resize(list.len().next_multiple_of(4), 0);
        }
    }
    Ok(list)
}

fn action_settings(action: &[u8]) -> io::Result<Vec<u8>> {
    let mut list = Vec::new();
    for (setting, value) in attributes(action).filter(|(it, _)| ACTION_SETTINGS.contains(it)) {
        put(&mut list, setting, value);
    }
    let kind = text(action, ACTION_KIND).unwrap_or_default();
    let options = action_options(kind, attribute(action, ACTION_OPTIONS).unwrap_or_default())?;
    put(&mut list, ACTION_OPTIONS | NESTED, &options);
    Ok(list)
}

fn action_options(kind: &str, options: &[u8]) -> io::Result<Vec<u8>> {
    let (parameters, times) = action_layout(kind).ok_or_else(|| unknown("an action", kind))?;
    // In a `struct tc_police`, or else in the `tc_gen` that begins the others' parameters.
    let (index, verdict, references) =
        if kind == "police" { (0..4, 4, 44..52) } else { (0..4, 8, 12..20) };
    let mut list = Vec::new();
    for (option, value) in attributes(options).filter(|&(option, _)| option != times) {
        let mut value = value.to_vec();
        if parameters.contains(&option) {
            value = zeroed(&value, references.clone());
            // An action that goes to a chain stays tied to the old qdisc's, so it is made anew.
            let verdict = value.get(verdict..).and_then(<[u8]>::first_chunk);
            if verdict.is_some_and(|&it| u32::from_ne_bytes(it) >> 28 == GOTO_CHAIN) {
                value = zeroed(&value, index.clone());
            }
        }
        put(&mut list, option, &value);
    }
    Ok(list)
}

fn zeroed(value: &[u8], range: std::ops::Range<usize>) -> Vec<u8> {
    let mut value = value.to_vec();
    value.get_mut(range).unwrap_or_default().fill(0);
    value
}
