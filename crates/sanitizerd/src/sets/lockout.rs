//! Popular lists hold private ranges. This finds those that would cut the host or its operator off.

use std::cell::LazyCell;
use std::net::IpAddr;

use sanitizer_policy::sets::Entry;
use sanitizer_policy::{AddressField, Host, Policy, Rule, Warning};

/// A warning for each rule that drops a set with an address that matters. `find` looks into a set.
pub fn lockouts(
    policy: &Policy,
    host: &Host,
    caller: Option<IpAddr>,
    find: impl Fn(&str, IpAddr) -> Option<Entry>,
) -> Vec<Warning> {
    let vital = LazyCell::new(|| vital_addresses(host, caller));
    let mut warnings = Vec::new();
    for rule in &policy.rules {
        let exception = exception_field(rule);
        for set in rule.dropped_sets() {
            warnings.extend(vital.iter().filter_map(|&(address, what)| {
                let message = format!(
                    "it drops @{set}, whose entry {} covers {what} {address}; to spare that, name it in \"{exception}\"",
                    find(set, address).filter(|_| !excepts(rule, host, address, &find))?
                );
                Some(Warning { rule: Some(rule.name.clone()), message })
            }));
        }
    }
    warnings
}

/// The addresses that the host or its operator cannot do without, each with what it is.
pub fn vital_addresses(
    host: &Host,
    callers: impl IntoIterator<Item = IpAddr>,
) -> Vec<(IpAddr, &'static str)> {
    let callers = callers.into_iter().map(|address| (address, "your address"));
    let own = host.addresses.iter().map(|own| (own.addr(), "this host's address"));
    // Not knowing them is not worth failing a write for.
    let gateways = sanitizer_dataplane::gateways().unwrap_or_default();
    let gateways = gateways.into_iter().map(|gateway| (gateway, "the gateway"));
    callers.chain(own).chain(gateways).filter(|(address, _)| !address.is_loopback()).collect()
}

fn exception_field(rule: &Rule) -> AddressField {
    [AddressField::NotSrc, AddressField::NotDst][rule.direction() as usize]
}

fn excepts(
    rule: &Rule,
    host: &Host,
    address: IpAddr,
    find: impl Fn(&str, IpAddr) -> Option<Entry>,
) -> bool {
    let excepted = rule.matches.addresses.get(&exception_field(rule));
    excepted.into_iter().flatten().any(|item| match item.set_name() {
        Some(set) => find(set, address).is_some(),
        None => item
            .ranges(&host.addresses)
            .iter()
            .any(|&(first, last)| (first..=last).contains(&address)),
    })
}
