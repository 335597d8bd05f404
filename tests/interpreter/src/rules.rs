//! Which packets a rule matches.

use std::net::IpAddr;

use sanitizer_policy::names::AH;
use sanitizer_policy::sets::OwnedSet;
use sanitizer_policy::{
    Address, AddressField, Host, NumberField, OwnedRule, ProtocolClass, Ruleset, State,
};

use super::contents;
use super::packet::Packet;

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
        let is_named = |own: &String| {
            names.iter().any(|name| {
                name.strip_suffix('*').map_or(name == own, |start| own.starts_with(start))
            })
        };
        host.interfaces.iter().any(|(own, all)| is_named(own) && all.contains(&interface))
    });
    let macs = matches.macs.iter().all(|(&field, list)| {
        let mut ranges = list.iter().map(|item| item.range());
        ranges.any(|(first, last)| (first..=last).contains(&packet.macs[field as usize]))
    });
    let addresses = || {
        matches.addresses.iter().all(|(field, list)| {
            let listed = |address: IpAddr| {
                let mut ranges = list.iter().flat_map(|item| item.ranges(&host.addresses));
                let names = list.iter().filter_map(Address::set_name);
                let mut sets = names.filter_map(|name| ruleset.set_index(owner, name));
                ranges.any(|(first, last)| (first..=last).contains(&address))
                    || sets.any(|index| lists(&ruleset.sets[index], address))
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
        match field.negates() {
            Some(field) => packet.get(field).is_some_and(|number| !listed(number)),
            None => packet.get(field).is_some_and(listed) || (behind_ah && listed(AH.into())),
        }
    });
    on_interface
        && (packet.class != ProtocolClass::NonIp || rule.sees_non_ip())
        && macs
        && numbers
        && matches.fragment.is_none_or(|wanted| wanted.matches(packet.fragment_position()))
        && matches.states.as_ref().is_none_or(|wanted| state.is_some_and(|is| wanted.contains(&is)))
        && addresses()
        && contents::matches(matches, packet)
}

pub fn lists(set: &OwnedSet, address: IpAddr) -> bool {
    let mut entries = set.lists.iter().flat_map(|list| list.iter());
    entries.any(|entry| (entry.first()..=entry.last()).contains(&address))
}
