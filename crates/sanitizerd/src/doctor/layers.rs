//! The checks of what lies over and under an interface. A running daemon makes them too.

use sanitizer_dataplane::host::{Framing, Interface, Kind, Snapshot};

use super::finding::{Finding, word};

/// `named` are all the interfaces to be filtered, and `pppoe_carriers` those with sessions.
pub fn judge(
    host: &Snapshot,
    interface: &Interface,
    named: &[String],
    pppoe_carriers: &[String],
) -> impl Iterator<Item = Finding> {
    bond(host, interface, named).into_iter().chain(pppoe(host, interface, named, pppoe_carriers))
}

/// For a member that is named in place of its bond, or of Azure's NIC.
fn bond(host: &Snapshot, member: &Interface, named: &[String]) -> Option<Finding> {
    const CHECK: &str = "bond";
    let bond = host.master(member).filter(|it| matches!(it.kind, Kind::Bond | Kind::Nic))?;
    let is_named = |interface: &&Interface| named.contains(&interface.name);
    let (name, masters) = (&bond.name, std::iter::successors(Some(bond), |it| host.master(it)));
    Some(if masters.into_iter().any(|master| is_named(&master)) {
        Finding::ok(CHECK, format!("all of {name} is filtered"))
    } else if bond.kind == Kind::Bond && host.members(bond).iter().all(is_named) {
        Finding::ok(CHECK, format!("every member of {name} is named"))
    } else {
        Finding::failure(CHECK, format!("what reaches {name} by another way is not filtered"))
            .fix(format!("use --interface {} instead", word(name)))
    })
}

/// For the interface that a session runs over.
fn pppoe(
    host: &Snapshot,
    interface: &Interface,
    named: &[String],
    carriers: &[String],
) -> Option<Finding> {
    let has_sessions = host.with_uppers(interface).iter().any(|it| carriers.contains(&it.name));
    let is_filtered = |it: &Interface| it.framing == Framing::Ppp && named.contains(&it.name);
    (has_sessions && !host.interfaces().any(is_filtered)).then(|| {
        let message =
            "it carries PPPoE, which no rule looks into; `non_ip` passes or drops all of it";
        Finding::failure("pppoe", message)
            .fix("name the PPP interface too, as with --interface ppp0")
    })
}
