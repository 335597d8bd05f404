//! Chooses among the fields of one JSON object those that are its entries.

use std::borrow::Cow;

use sanitizer_policy::sets::Entry;
use sanitizer_text::quoted;

use super::node::Node;
use crate::comments::content;
use crate::error::Fault;
use crate::names::{self, Extent, Role};
use crate::scan::{Token, tokens};
use crate::{extents, fields};

/// The fields that are searched for what widens an address.
const MAX_FIELDS: usize = 256;

/// A member of an object that is a string or a number.
pub struct Field<'a, 'k> {
    pub key: &'k str,
    pub node: Node<'a>,
    pub value: Cow<'a, str>,
}

/// A field that holds entries.
pub struct Candidate<'a> {
    pub key: &'a str,
    pub role: Role,
    pub entries: Result<Vec<Entry>, Fault>,
}

/// The fields that hold entries, each with what widens it; the likeliest first.
pub fn candidates<'a>(all: &'a [Field]) -> Vec<Candidate<'a>> {
    let scanned = all.iter().filter(|it| it.value.contains(['.', ':', '/']));
    let scanned = scanned.map(|it| (it, scan(it.key, content(&it.value))));
    let found: Vec<_> =
        scanned.filter(|(it, own)| fields::is_entries(content(&it.value), own)).collect();
    let (mut candidates, mut ends) = (Vec::new(), Vec::new());
    for (field, own) in &found {
        let least = if fields::is_url(&field.value) { Role::Beside } else { Role::Address };
        let role = names::role(field.key).max(least);
        // Under any other key, what is no address may be a version.
        if role == Role::Never || !(own[0].is_entry() || role == Role::Address) {
            continue;
        }
        let bare = own[0].bare().filter(|_| own.len() == 1 && found.len() <= MAX_FIELDS);
        let entries = match bare.and_then(|first| Some((first, widener(field, all, &found)?))) {
            Some((first, (extent, other))) => {
                ends.extend((extent == Extent::End).then_some(other.key));
                extents::widen(first, extent, &other.value).map(|entry| vec![entry])
            }
            None => fields::entries(&field.value, own),
        };
        candidates.push(Candidate { key: field.key, role, entries });
    }
    candidates.retain(|it| !ends.contains(&it.key));
    candidates.sort_by_key(|it| (it.key != "cidr", it.role));
    candidates
}

/// The tokens of a string under a key.
pub fn scan<'a>(key: &str, value: &'a str) -> Vec<Token<'a>> {
    let may_be_short = value.contains('/') && value.matches('.').count() != 3;
    let is_meant = may_be_short && names::role(key) == Role::Address;
    let own = is_meant.then(|| fields::scan_entries(value));
    own.filter(|it| it.first().is_some_and(Token::is_entry)).unwrap_or_else(|| fields::scan(value))
}

/// A field that is named for addresses and begins with one, but has more. It would be lost beside
/// `candidates`, unless it only describes one of them.
pub fn overlooked<'a>(all: &[Field<'a, '_>], candidates: &[Candidate]) -> Option<Node<'a>> {
    let is_overlooked = |field: &&Field| {
        let is_taken = |entry: Entry| {
            let mut taken = candidates.iter().flat_map(|it| it.entries.iter().flatten());
            taken.any(|it| it.first().is_ipv4() == entry.first().is_ipv4())
        };
        let first = tokens(&field.value).next().and_then(|it| it.entry());
        first.is_some_and(|it| !is_taken(it))
            && names::role(field.key) == Role::Address
            && !fields::is_entries(content(&field.value), &fields::scan(content(&field.value)))
    };
    all.iter().filter(|it| it.value.contains(' ')).find(is_overlooked).map(|it| it.node)
}

/// The field that widens the address in `own`. `found` are those with addresses.
fn widener<'f, 'a, 'k>(
    own: &Field,
    all: &'f [Field<'a, 'k>],
    found: &[(&Field, Vec<Token>)],
) -> Option<(Extent, &'f Field<'a, 'k>)> {
    let others = all.iter().take(MAX_FIELDS).filter(|it| it.key != own.key);
    let extents = others.filter(|it| extents::may_widen(&it.value)).filter_map(|other| {
        let holds_addresses = found.iter().any(|(it, _)| it.key == other.key);
        Some((names::extent(own.key, other.key, holds_addresses)?, other))
    });
    extents.min_by_key(|&(extent, _)| extent)
}

/// The best of a record's candidates, and one of the other address family if it is as good.
pub fn choose(mut candidates: Vec<Candidate>) -> Result<Vec<Candidate>, Fault> {
    let (role, is_cidr) = (candidates[0].role, candidates[0].key == "cidr");
    let family = |it: &Candidate| Some(it.entries.as_ref().ok()?.first()?.first().is_ipv4());
    let mut chosen: Vec<Candidate> = Vec::new();
    candidates.retain(|it| it.role <= role.max(Role::Unknown));
    for next in candidates {
        match chosen.iter().find(|it| family(it) == family(&next)) {
            None => chosen.push(next),
            Some(rival)
                if is_cidr
                    || next.role > rival.role
                    || rival.entries.as_ref().ok() == next.entries.as_ref().ok() => {}
            Some(rival) => return Err(Fault::Unclear(rivals(rival.key, next.key))),
        }
    }
    Ok(chosen)
}

/// The message for two keys of which only one can be the list.
pub fn rivals(one: &str, other: &str) -> String {
    let (one, other) = (quoted(one), quoted(other));
    format!("both {one} and {other} hold addresses; pick out those that are meant, as with jq")
}
