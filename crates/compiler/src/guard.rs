//! What the tables say of sets, limits and the defences against SYN floods.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use sanitizer_abi::bits;
use sanitizer_abi::limiter::{
    GUARD_COUNTS_BYTES, GUARD_COUNTS_CONNECTIONS, GUARD_LIMITS, GUARD_NEEDS_PROOF,
    GUARD_PER_SOURCE, GUARD_SPLITS_SUBNETS, GUARD_SYN_COOKIE, GUARD_SYN_PROXY, Guard,
};
use sanitizer_abi::sets::{Member, PART_HIGH, PART_IPV4, PART_LOW, PART_MASK};
use sanitizer_policy::sets::SetId;
use sanitizer_policy::{Action, OwnedRule, Unit};
use xxhash_rust::xxh3::xxh3_64;

/// A prefix of length 1 or more, as the kernel keeps it in a set.
pub fn member(set: SetId, prefix: IpNet) -> Member {
    let spare_bits = u32::from(prefix.max_prefix_len() - prefix.prefix_len());
    let (part, address) = match prefix.network() {
        IpAddr::V4(address) => (PART_IPV4, [address.to_bits().into(), 0]),
        IpAddr::V6(address) => (
            if spare_bits < 64 { PART_LOW } else { PART_HIGH },
            [(address.to_bits() >> 64) as u64, address.to_bits() as u64],
        ),
    };
    Member { set: set.0 | part as u64, size: 1 << (spare_bits % 64), address }
}

/// The reverse of [`member`].
pub fn prefix_of(member: &Member) -> Option<(SetId, IpNet)> {
    let ([high, low], spare_bits) = (member.address, member.size.trailing_zeros() as u8);
    let v6 = Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low)).into();
    let (address, end): (IpAddr, u8) = match (member.set & PART_MASK) as usize {
        PART_IPV4 => (Ipv4Addr::from_bits(high as u32).into(), 32),
        PART_HIGH => (v6, 64),
        _ => (v6, 128),
    };
    Some((SetId(member.set & !PART_MASK), IpNet::new(address, end.checked_sub(spare_bits)?).ok()?))
}

/// A prefix of the size that a limit takes for one source: of IPv4, of IPv6, and for an IPv6 neighbour.
pub fn source_sizes(set: SetId, limit: &sanitizer_policy::Limit) -> [Member; 3] {
    let (v4, v6) = (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into());
    [(v4, false), (v6, false), (v6, true)]
        .map(|(address, is_neighbour)| member(set, limit.source_prefix(address, is_neighbour)))
}

/// A rule's guard, if it needs one; an audited rule's has only its limit. `place_of` gives the
/// offset of a set by its name.
pub(crate) fn guard(owned: &OwnedRule, then: u32, place_of: impl Fn(&str) -> u32) -> Option<Guard> {
    let rule = &owned.rule;
    let defends_with = |action| rule.defends_with(action) && !owned.is_audited();
    let defence = bits([
        (defends_with(Action::SynCookie), GUARD_SYN_COOKIE),
        (defends_with(Action::SynProxy), GUARD_SYN_PROXY),
    ]);
    let ban = rule.ban().filter(|_| !owned.is_audited());
    let Some(limit) = &rule.limit else {
        return (defence != 0).then_some(Guard { then, flags: defence, ..Guard::default() });
    };
    let [v4, v6, _] = source_sizes(SetId(0), limit);
    let (price, depth, terms) = match limit.unit {
        // Connections stay counted when their limit changes.
        Unit::Connections => (0, limit.rate as u64, rule.direction().to_string()),
        Unit::Packets | Unit::Bytes => {
            let (price, depth) = (limit.price(), limit.cost(limit.effective_burst()));
            (price, depth, format!("{price} {depth}"))
        }
    };
    let identity = format!("{} {terms} {}", owned.owner, rule.name);
    Some(Guard {
        identity: xxh3_64(identity.as_bytes()),
        price,
        depth,
        sizes: [v4.size, v6.size],
        then,
        ban_set: ban.map_or(0, |ban| place_of(&ban.set)),
        ban_seconds: ban.map_or(0, |ban| ban.seconds),
        ipv6_part: v6.set as u16,
        flags: defence
            | bits([
                (limit.unit != Unit::Connections, GUARD_LIMITS),
                (limit.unit == Unit::Connections, GUARD_COUNTS_CONNECTIONS),
                (limit.unit == Unit::Bytes, GUARD_COUNTS_BYTES),
                (limit.needs_proof(), GUARD_NEEDS_PROOF),
                (limit.ipv6_prefix.is_none(), GUARD_SPLITS_SUBNETS),
                (limit.is_per_source(), GUARD_PER_SOURCE),
            ]),
        ..Guard::default()
    })
}
