//! Converts sets, limits and bans. The policy's validation checks their values.

use std::collections::BTreeMap;
use std::sync::Arc;

use sanitizer_policy::sets::{Filed, Set};
use sanitizer_policy::{AlertBan, Ban, Limit, Mitigation, Unit};
use sanitizer_text::quoted;

use crate::twin::{Twin, twin};
use crate::v1::limit::Rate;
use crate::{Failure, v1};

pub fn set_to_api(set: &Set) -> v1::Set {
    let texts = |all: &Vec<_>| all.iter().map(ToString::to_string).collect();
    v1::Set {
        entries: set.entries.as_ref().map(|all| v1::StringList { any_of: texts(all) }),
        files: set.files.clone(),
        skip_bad_lines: set.skip_bad_lines,
        files_digest: set.filed.as_ref().map(|filed| filed.digest.to_string()).unwrap_or_default(),
    }
}

pub fn sets_from_api(
    sets: BTreeMap<String, v1::Set>,
) -> Result<BTreeMap<String, Arc<Set>>, Failure> {
    let convert = |(name, set): (String, v1::Set)| {
        sanitizer_policy::validate_set_name(&name)
            .map_err(|cause| Failure::invalid("sets", cause))?;
        let set = set_from_api(set).map_err(|failure| failure.within(&format!("sets.{name}")))?;
        Ok((name, Arc::new(set)))
    };
    sets.into_iter().map(convert).collect()
}

fn set_from_api(set: v1::Set) -> Result<Set, Failure> {
    let entry = |(index, text): (usize, &String)| {
        text.parse()
            .map_err(|cause: String| Failure::invalid(format!("entries.any_of[{index}]"), cause))
    };
    let filed = match (set.files.is_empty(), set.files_digest.as_str()) {
        (true, "") => None,
        (true, _) => {
            return Err(Failure::invalid("files", "entries of files came, and none is named"));
        }
        (false, "") => {
            let cause =
                "the daemon opens no file for a caller; upload their entries with the policy";
            return Err(Failure::invalid("files", cause));
        }
        (false, digest) => {
            let unknown =
                |_| Failure::invalid("files_digest", format!("{} is no digest", quoted(digest)));
            Some(Filed { digest: digest.parse().map_err(unknown)?, list: None, cut_off: None })
        }
    };
    let entries = set.entries.map(|all| all.any_of.iter().enumerate().map(entry).collect());
    Ok(Set {
        entries: entries.transpose()?,
        files: set.files,
        skip_bad_lines: set.skip_bad_lines,
        filed,
    })
}

pub fn limit_to_api(limit: &Limit) -> v1::Limit {
    v1::Limit {
        rate: Some(match limit.unit {
            Unit::Packets => Rate::PacketsPerSecond(limit.rate),
            Unit::Bytes => Rate::BytesPerSecond(limit.rate),
            Unit::Connections => Rate::Connections(limit.rate as u32),
        }),
        burst: limit.burst,
        per: limit.per.map_or(0, Twin::number),
        ipv4_prefix: limit.ipv4_prefix,
        ipv6_prefix: limit.ipv6_prefix,
        ban: limit.ban.as_ref().map(ban_to_api),
    }
}

pub fn limit_from_api(limit: v1::Limit) -> Result<Box<Limit>, Failure> {
    let (unit, rate) = match limit.rate {
        Some(Rate::PacketsPerSecond(rate)) => (Unit::Packets, rate),
        Some(Rate::BytesPerSecond(rate)) => (Unit::Bytes, rate),
        Some(Rate::Connections(count)) => (Unit::Connections, count.into()),
        None => return Err(Failure::invalid("limit", "it needs a rate, or connections")),
    };
    Ok(Box::new(Limit {
        unit,
        rate,
        burst: limit.burst,
        per: (limit.per != 0).then(|| twin("limit.per", limit.per)).transpose()?,
        ipv4_prefix: limit.ipv4_prefix,
        ipv6_prefix: limit.ipv6_prefix,
        ban: limit.ban.map(ban_from_api),
    }))
}

pub fn alert_ban_to_api(AlertBan { sids, ipv6_prefix, ban }: &AlertBan) -> v1::AlertBan {
    let v1::Ban { set, seconds, even_if_forged } = ban_to_api(ban);
    v1::AlertBan { sids: sids.clone(), ipv6_prefix: *ipv6_prefix, set, seconds, even_if_forged }
}

pub fn alert_ban_from_api(message: v1::AlertBan) -> AlertBan {
    let v1::AlertBan { sids, ipv6_prefix, set, seconds, even_if_forged } = message;
    AlertBan { sids, ipv6_prefix, ban: Ban { set, seconds, even_if_forged } }
}

pub fn mitigation_to_api(Mitigation { mode, packets_per_second }: Mitigation) -> v1::Mitigation {
    v1::Mitigation { mode: mode.number(), packets_per_second }
}

pub fn mitigation_from_api(message: v1::Mitigation) -> Result<Mitigation, Failure> {
    let v1::Mitigation { mode, packets_per_second } = message;
    Ok(Mitigation { mode: twin("mitigation.mode", mode)?, packets_per_second })
}

fn ban_to_api(ban: &Ban) -> v1::Ban {
    v1::Ban { set: ban.set.clone(), seconds: ban.seconds, even_if_forged: ban.even_if_forged }
}

fn ban_from_api(v1::Ban { set, seconds, even_if_forged }: v1::Ban) -> Ban {
    Ban { set, seconds, even_if_forged }
}
