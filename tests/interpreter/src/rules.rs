//! Which packets a rule matches.

use std::net::IpAddr;

use sanitizer_policy::names::AH;
use sanitizer_policy::sets::OwnedSet;
use sanitizer_policy::{Address, AddressField, Host, NumberField, OwnedRule, Ruleset, State};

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
        packet.get(field).is_some_and(listed) || (behind_ah && listed(AH.into()))
    });
    on_interface
        && numbers
        && matches.fragment.is_none_or(|wanted| wanted.matches(packet.fragment_position()))
        && matches.states.as_ref().is_none_or(|wanted| state.is_some_and(|is| wanted.contains(&is)))
        && addresses()
}

fn lists(set: &OwnedSet, address: IpAddr) -> bool {
    let mut entries = set.lists.iter().flat_map(|list| list.iter());
    entries.any(|entry| (entry.first()..=entry.last()).contains(&address))
}
