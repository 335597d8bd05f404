//! The part of a rule before its options: action, protocol, addresses and ports.

use std::sync::LazyLock;

use sanitizer_protocols::Transport;

use crate::keywords::require_state;
use crate::lists::{Lists, split_outside_brackets};
use crate::values::{find, first_word};
use crate::{
    Action, AddressSet, AppProtocol, Endpoint, Numbers, PortSet, Protocol, Reason, Rejection,
    Signature, Variables,
};

const ACTIONS: &[(&str, Action)] = &[
    ("alert", Action::Alert),
    ("log", Action::Log),
    ("pass", Action::Pass),
    ("drop", Action::Drop),
    ("block", Action::Drop),
    ("sdrop", Action::Drop),
    ("reject", Action::Drop),
    ("rejectsrc", Action::Drop),
    ("rejectdst", Action::Drop),
    ("rejectboth", Action::Drop),
];

/// With whether the name asks for the stream, or for packets.
const PROTOCOLS: &[(&str, (Protocol, Option<bool>))] = &[
    ("tcp", (Protocol::Tcp, None)),
    ("tcp-pkt", (Protocol::Tcp, Some(false))),
    ("tcp-stream", (Protocol::Tcp, Some(true))),
    ("udp", (Protocol::Udp, None)),
    ("sctp", (Protocol::Sctp, None)),
    ("icmp", (Protocol::Icmp, None)),
    ("icmpv4", (Protocol::Icmpv4, None)),
    ("icmpv6", (Protocol::Icmpv6, None)),
    ("ip", (Protocol::Ip, None)),
    ("pkthdr", (Protocol::Ip, None)),
    ("ip4", (Protocol::Ipv4, None)),
    ("ipv4", (Protocol::Ipv4, None)),
    ("ip6", (Protocol::Ipv6, None)),
    ("ipv6", (Protocol::Ipv6, None)),
];

pub static APPLICATIONS: LazyLock<Vec<(&str, AppProtocol)>> =
    LazyLock::new(|| AppProtocol::by_names().collect());

pub fn begins_with_action(line: &str) -> bool {
    action(line).is_some()
}

/// The action that a line begins with.
pub fn action(line: &str) -> Option<Action> {
    find(first_word(line.trim_start()).0, ACTIONS)
}

/// Reads the headers of one load.
pub struct Headers<'a> {
    pub addresses: Lists<'a, AddressSet>,
    ports: Lists<'a, PortSet>,
}

impl<'a> Headers<'a> {
    pub fn new(variables: &'a Variables) -> Self {
        Self { addresses: Lists::new(variables), ports: Lists::new(variables) }
    }

    /// A signature that has this header and nothing else.
    pub fn parse(&mut self, text: &str) -> Result<Signature, Reason> {
        let words = split_outside_brackets(text, char::is_whitespace);
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let (action, protocol, source, arrow, destination) = match words[..] {
            [action, protocol] => (action, protocol, ["any"; 2], "->", ["any"; 2]),
            [action, protocol, from, from_port, arrow, to, to_port] => {
                (action, protocol, [from, from_port], arrow, [to, to_port])
            }
            _ => {
                return Err(Reason::Syntax(
                    "a rule begins with ACTION PROTOCOL ADDRESS PORT -> ADDRESS PORT",
                ));
            }
        };
        let (protocol, hook) =
            protocol.split_once(':').map_or((protocol, None), |it| (it.0, Some(it.1)));
        let is_two_way = arrow == "=>";
        let (source, destination) =
            if is_two_way { (destination, source) } else { (source, destination) };
        let unknown_action = || Reason::unsupported("action", action, names(ACTIONS));
        let mut negates_addresses = false;
        let mut endpoint = |[addresses, ports]: [&str; 2]| {
            let addresses = self.addresses.get(addresses)?;
            negates_addresses |= addresses.negates;
            Ok(Endpoint { addresses: addresses.set, ports: self.ports.get(ports)?.set })
        };
        let mut signature = Signature {
            action: find(action, ACTIONS).ok_or_else(unknown_action)?,
            no_alert: action.eq_ignore_ascii_case("sdrop"),
            rejection: Rejection::of_action(action),
            source: endpoint(source)?,
            destination: endpoint(destination)?,
            negates_addresses,
            bidirectional: find(arrow, &[("->", false), ("=>", false), ("<>", true)])
                .ok_or(Reason::Syntax("the arrow in a header is \"->\", \"=>\" or \"<>\""))?,
            is_two_way,
            ..Signature::default()
        };
        let application = find(protocol, &APPLICATIONS);
        signature.applications = application.map(|it| it.meant_by(protocol)).unwrap_or_default();
        let transports = application.map(|it| it.descriptor().transports);
        (signature.protocol, signature.flow.stream) = match transports {
            Some([Transport::Tcp]) => (Protocol::Tcp, None),
            Some([Transport::Udp]) => (Protocol::Udp, None),
            Some(_) => (Protocol::Ip, None),
            None => find(protocol, PROTOCOLS).ok_or_else(|| {
                let known = names(PROTOCOLS).chain(names(&APPLICATIONS));
                Reason::unsupported("protocol", protocol, known)
            })?,
        };
        if let Some(state) = hook {
            let reached = |min| Numbers { min, max: u64::MAX, negated: false };
            require_state(&mut signature, state, reached).map_err(Reason::invalid("protocol"))?;
        }
        Ok(signature)
    }
}

fn names<T>(table: &'static [(&str, T)]) -> impl Iterator<Item = &'static str> {
    table.iter().map(|&(name, _)| name)
}
