//! Which packets a rule matches, and which pass before any rule.

use std::net::IpAddr;

use sanitizer_abi::ProtocolClass;

use super::packet::Packet;
use crate::names::AH;
use crate::{Address, AddressField, Host, NumberField, OwnedRule, Ruleset, State};

pub fn matches(
    ruleset: &Ruleset,
    rank: usize,
    host: &Host,
    interface: u32,
    packet: &Packet,
    state: Option<State>,
) -> bool {
    let OwnedRule { owner, rule, .. } = &ruleset.rules[rank];
    let matches = &rule.matches;
    let on_interface = matches.interfaces.as_ref().is_none_or(|names| {
        names
            .iter()
            .filter_map(|name| host.interfaces.get(name))
            .any(|all| all.contains(&interface))
    });
    let addresses = || {
        matches.addresses.iter().all(|(field, list)| {
            let listed = |address: IpAddr| {
                let mut ranges = list.iter().flat_map(|item| item.ranges(&host.addresses));
                let names = list.iter().filter_map(Address::set_name);
                let mut sets = names.filter_map(|name| ruleset.set_index(owner, name));
                ranges.any(|(first, last)| (first..=last).contains(&address))
                    || sets.any(|index| ruleset.sets[index].lists_plainly(address))
            };
            match field {
                AddressField::Src => listed(packet.src),
                AddressField::NotSrc => !listed(packet.src),
                AddressField::Dst => listed(packet.dst),
                AddressField::NotDst => !listed(packet.dst),
            }
        })
    };
    let numbers = matches.numbers.iter().all(|(&field, list)| {
        let listed = |number: u32| list.iter().any(|item| item.contains(number));
        let behind_ah = field == NumberField::Protocol && packet.authenticated;
        packet.get(field).is_some_and(listed) || (behind_ah && listed(AH.into()))
    });
    on_interface
        && numbers
        && matches.fragment.is_none_or(|wanted| wanted == packet.fragment)
        && matches.states.as_ref().is_none_or(|wanted| state.is_some_and(|is| wanted.contains(&is)))
        && addresses()
}

/// ARP, neighbour discovery, MLD, IGMP and replies to DHCP clients.
pub fn is_essential(packet: &Packet) -> bool {
    const ARP: u16 = 0x0806;
    const IGMP: u8 = 2;
    let number = |field| packet.get(field).unwrap_or_default();
    let ports = (number(NumberField::SrcPort), number(NumberField::DstPort));
    let ttl = number(NumberField::Ttl);

    match (packet.class, packet.src) {
        _ if packet.fragment => false,
        (ProtocolClass::NonIp, _) => packet.ethertype == ARP,
        (ProtocolClass::Udp, IpAddr::V4(_)) => ports == (67, 68),
        (ProtocolClass::Udp, IpAddr::V6(_)) => ports == (547, 546),
        (ProtocolClass::Icmpv6, IpAddr::V6(src)) => match number(NumberField::IcmpType) {
            133..=137 => ttl == 255,
            130..=132 | 143 => src.is_unicast_link_local() || src.is_unspecified(),
            _ => false,
        },
        (_, IpAddr::V4(_)) => packet.protocol == IGMP && (packet.dst.is_multicast() || ttl == 1),
        _ => false,
    }
}
