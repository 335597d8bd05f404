//! Reads sets, limits, bans and `mitigation`.

use std::collections::BTreeMap;
use std::sync::Arc;

use sanitizer_abi::Named;

use super::Error;
use super::node::{Fields, Node};
use super::values::{any_of, variant};
use crate::sets::Set;
use crate::{Address, AlertBan, Ban, Limit, Mitigation, Unit};

impl Fields<'_> {
    fn ban(&self) -> Result<Ban, Error> {
        let set = self.required("set", Node::string)?;
        Ok(Ban {
            set: set.strip_prefix('@').unwrap_or(&set).to_owned(),
            seconds: self.required("seconds", Node::number)?,
            even_if_forged: self.optional("even_if_forged", Node::boolean)?.unwrap_or_default(),
        })
    }
}

pub fn read_sets(node: Node) -> Result<BTreeMap<String, Arc<Set>>, Error> {
    let read = |node: Node| {
        let fields = Fields::of(node, &["entries", "files", "skip_bad_lines"])?;
        let entries = |list| any_of(list, |item| item.parse_string(str::parse::<Address>));
        let files = |list: Node| match any_of(list, Node::string)? {
            files if files.is_empty() => Err(list.error("the list is empty; leave the key out")),
            files => Ok(files),
        };
        Ok(Arc::new(Set {
            entries: fields.optional("entries", entries)?,
            files: fields.optional("files", files)?.unwrap_or_default(),
            skip_bad_lines: fields.optional("skip_bad_lines", Node::boolean)?.unwrap_or_default(),
            filed: None,
        }))
    };
    let members = node.members()?.into_iter();
    members.map(|member| Ok((member.name, read(member.value)?))).collect()
}

pub fn read_limit(node: Node) -> Result<Limit, Error> {
    let own = ["burst", "per", "ipv4_prefix", "ipv6_prefix", "ban"];
    let known: Vec<_> = Unit::ALL.iter().map(|unit| unit.name()).chain(own).collect();
    let fields = Fields::of(node, &known)?;
    let mut given = Vec::new();
    for &unit in Unit::ALL {
        given.extend(fields.optional(unit.name(), Node::fraction)?.map(|rate| (unit, rate)));
    }
    let [(unit, rate)] = given[..] else {
        let cause = r#"it needs either "packets_per_second", "bytes_per_second" or "connections""#;
        return Err(node.error(cause));
    };
    let ban = |node| Fields::of(node, &["set", "seconds", "even_if_forged"])?.ban();
    Ok(Limit {
        unit,
        rate,
        burst: fields.optional("burst", Node::large_number)?,
        per: fields.optional("per", |node| variant("scope", node))?,
        ipv4_prefix: fields.optional("ipv4_prefix", Node::number)?,
        ipv6_prefix: fields.optional("ipv6_prefix", Node::number)?,
        ban: fields.optional("ban", ban)?,
    })
}

pub fn read_mitigation(node: Node) -> Result<Mitigation, Error> {
    let fields = Fields::of(node, &["mode", "packets_per_second"])?;
    Ok(Mitigation {
        mode: fields.required("mode", |node| variant("mode", node))?,
        packets_per_second: fields.optional("packets_per_second", Node::number)?,
    })
}

pub fn read_alert_ban(node: Node) -> Result<AlertBan, Error> {
    let fields = Fields::of(node, &["sids", "ipv6_prefix", "set", "seconds", "even_if_forged"])?;
    let sids = fields.required("sids", |list| any_of(list, Node::number))?;
    let ipv6_prefix = fields.optional("ipv6_prefix", Node::number)?;
    Ok(AlertBan { sids, ipv6_prefix, ban: fields.ban()? })
}
