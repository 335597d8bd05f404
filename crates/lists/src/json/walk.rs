//! Finds the entries at any depth of a JSON document.

use std::collections::BTreeMap;

use sanitizer_policy::sets::Entry;
use sanitizer_text::quoted;

use super::node::{Member, Node};
use super::record::{self, Candidate, Field};
use super::stix;
use crate::comments::content;
use crate::error::{BadLine, Error, Fault};
use crate::extents::{self, Neighbour};
use crate::limits::SAMPLED_ROWS;
use crate::names::{self, Role};
use crate::progress::{PROGRESS_INTERVAL, Progress};
use crate::scan::{self, Token, tokens};
use crate::stance::Stance;
use crate::tally::{Place, Tally};
use crate::{fields, short_prefix, statement};

const MAX_NESTING: usize = 32;
/// Objects about the download itself.
const ENVELOPES: [&str; 7] =
    ["meta", "metadata", "metainfo", "links", "pagination", "query", "request"];

/// Where a value lies in its document.
#[derive(Clone, Copy)]
struct Path<'a> {
    /// The nearest key.
    key: &'a str,
    depth: usize,
    /// Whether the value is an item of a list.
    is_item: bool,
    stance: Stance,
}

/// What the records at one depth have had under one key.
#[derive(Default)]
struct Column<'a> {
    has_entries: bool,
    /// The strings of records without an entry. They are bad if others were entries.
    strays: Vec<Node<'a>>,
}

pub struct Walk<'a> {
    progress: Progress<'a>,
    /// The columns at each depth, by key.
    columns: [BTreeMap<String, Column<'a>>; MAX_NESTING + 1],
    has_empty_list: bool,
    /// Strings with an address among other words, in lists that have no entries.
    mentions: Vec<Node<'a>>,
}

impl<'a> Walk<'a> {
    pub fn new(progress: Progress<'a>) -> Self {
        Self {
            progress,
            columns: std::array::from_fn(|_| BTreeMap::new()),
            has_empty_list: false,
            mentions: Vec::new(),
        }
    }

    pub fn document(
        &mut self,
        node: Node<'a>,
        members: &[Member<'a>],
        tally: &mut Tally,
    ) -> Result<(), Error> {
        let path = Path { key: "", depth: 0, is_item: false, stance: Stance::Lists };
        let before = tally.outcomes();
        self.has_empty_list = false;
        match node.is_list() {
            true => self.list(node, path, tally)?,
            false => self.object(node, members, path, tally)?,
        }
        if tally.outcomes() > before || self.has_empty_list {
            return Ok(());
        }
        tally.fault(node, Fault::Junk(format!("{} has no address", quoted(node.text))))
    }

    pub fn finish(self, tally: &mut Tally) -> Result<(), Error> {
        let (mut strays, mut mentions) = (Vec::new(), self.mentions);
        for (key, column) in self.columns.into_iter().flatten() {
            if column.has_entries {
                strays.extend(column.strays);
            } else if names::role(&key) < Role::Beside {
                mentions.extend(column.strays.into_iter().filter(|&it| has_entry(it)));
            }
        }
        mentions.sort_unstable_by_key(|node| node.offset());
        for node in mentions {
            let value = quoted(&node.scalar().unwrap_or_default());
            tally.warn(node, format!("the address within {value} is not read"));
        }
        strays.sort_unstable_by_key(|node| node.offset());
        strays.into_iter().try_for_each(|node| tally.fault(node, stray(node)))
    }

    fn with_column(&mut self, depth: usize, key: &str, change: impl FnOnce(&mut Column<'a>)) {
        match self.columns[depth].get_mut(key) {
            Some(column) => change(column),
            None => change(self.columns[depth].entry(key.to_owned()).or_default()),
        }
    }

    /// A list or an object within another.
    fn inner(&mut self, node: Node<'a>, path: Path, tally: &mut Tally) -> Result<(), Error> {
        if path.depth == MAX_NESTING {
            let what = "lists and objects are within each other";
            return Err(refusal(node, format!("more {what} than the limit of {MAX_NESTING}")));
        }
        let path = Path { depth: path.depth + 1, ..path };
        match node.is_list() {
            true => self.list(node, path, tally),
            false => self.object(node, &node.members(), path, tally),
        }
    }

    fn list(&mut self, node: Node<'a>, path: Path, tally: &mut Tally) -> Result<(), Error> {
        self.has_empty_list |= node.text[1..].trim_start() == "]";
        if path.key.eq_ignore_ascii_case("range")
            && let Some([first, last]) = row(node).as_deref()
            && let Some((first, last)) = first.bare().zip(last.bare())
        {
            return tally.take_all(node, scan::range(first, last).map(Some), path.stance);
        }
        let items = node.items();
        let rows: Vec<_> = items.clone().take(SAMPLED_ROWS).filter_map(row).collect();
        let neighbour = Neighbour::of(rows.iter().map(Vec::as_slice));
        let (mut strays, mut is_of_entries) = (Vec::new(), false);
        for (item, index) in items.zip(1..) {
            if index % PROGRESS_INTERVAL == 0 {
                (self.progress)(item.offset(), item.file.len());
            }
            let Some(value) = item.scalar() else {
                let stance = stance_of_row(item).unwrap_or(path.stance);
                match row(item).and_then(|row| row_entry(item, &row, neighbour)) {
                    Some(entry) => tally.take_all(item, entry.map(Some), stance)?,
                    None => self.inner(item, Path { is_item: true, stance, ..path }, tally)?,
                }
                continue;
            };
            let value = content(&value);
            let own = record::scan(path.key, value);
            let is_meant = |it: &Token| it.is_entry() || names::role(path.key) == Role::Address;
            if fields::is_entries(value, &own) && is_meant(&own[0]) {
                is_of_entries = true;
                tally.take_all(item, fields::entries(value, &own), path.stance)?;
            } else if !own.is_empty() {
                strays.push(item);
            }
        }
        // A list within a list is a row, and has columns of other things.
        if is_of_entries && path.is_item {
            return Ok(());
        }
        let role = names::role(path.key);
        for item in strays {
            let is_meant = || {
                let first = tokens(item.text).next();
                first.is_some_and(|it| it.is_entry() || short_prefix::is_distinct(it.text))
                    || (role == Role::Address && has_entry(item))
            };
            if is_of_entries || (role < Role::Beside && is_meant()) {
                tally.fault(item, stray(item))?;
            } else if role < Role::Beside && has_entry(item) {
                self.mentions.push(item);
            }
        }
        Ok(())
    }

    fn object(
        &mut self,
        node: Node<'a>,
        members: &[Member<'a>],
        path: Path,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        let (mut own, mut children) = (Vec::new(), Vec::new());
        for &(ref key, node) in members {
            let named = if key.contains(['.', ':']) { fields::scan(key) } else { Vec::new() };
            match node.scalar() {
                _ if has_left(key, node, tally)? => {}
                // A map from addresses to what is known about them.
                value if fields::is_entries(key, &named) && named[0].is_entry() => {
                    let stance = stance_of_detail(node, value.as_deref());
                    tally.take_all(
                        node,
                        fields::entries(key, &named),
                        stance.unwrap_or(path.stance),
                    )?;
                }
                Some(value) => own.push(Field { key, node, value }),
                None => children.push((&**key, node)),
            }
        }
        if let Some((flag, stance)) =
            own.iter().find_map(|it| Some((it, names::withdrawal(it.key, &it.value)?)))
            && has_entry(node)
        {
            let (key, value) = (quoted(flag.key), quoted(&flag.value));
            return leave_out(node, &format!("whose {key} is {value}"), stance, tally);
        }
        let stance = own.iter().find_map(|it| names::stance_of_value(&it.value));
        let path = Path { stance: stance.unwrap_or(path.stance), is_item: false, ..path };
        if let Some(entries) = stix::entries(&own) {
            return tally.take_all(node, entries, path.stance);
        }
        let candidates = record::candidates(&own);
        if let Some(field) = record::overlooked(&own, &candidates) {
            return tally.fault(field, stray(field));
        }
        match (candidates.first(), self.children(&children, candidates.first(), path, tally)?) {
            (Some(best), Some(inner)) if best.role < Role::Beside => {
                Err(refusal(node, record::rivals(best.key, inner)))
            }
            (Some(_), None) => self.take(node, candidates, path, tally),
            // A document without an entry is reported whole.
            (None, None) if path.depth > 0 => {
                for field in
                    own.iter().filter(|it| it.node.text.starts_with('"') && !it.value.is_empty())
                {
                    self.with_column(path.depth, field.key, |it| it.strays.push(field.node));
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Reads an object's lists and objects, but not those that only describe its own entry, `best`.
    /// Returns the key of one that had entries.
    fn children<'k>(
        &mut self,
        children: &[(&'k str, Node<'a>)],
        best: Option<&Candidate>,
        path: Path,
        tally: &mut Tally,
    ) -> Result<Option<&'k str>, Error> {
        let mut giver = None;
        for &(key, child) in children {
            let is_detail =
                |best: &Candidate| best.key == "cidr" || names::role(key) >= Role::Beside;
            let is_envelope = key == "versions" || (!child.is_list() && ENVELOPES.contains(&key));
            let (stance, before) = (names::stance_of_name(key), tally.count());
            if stance.is_some() || !(is_envelope || best.is_some_and(is_detail)) {
                self.inner(
                    child,
                    Path { key, stance: stance.unwrap_or(path.stance), ..path },
                    tally,
                )?;
            }
            if tally.count() > before && names::is_edge(key) {
                let cause = format!("the addresses under {} may be ends of ranges", quoted(key));
                return Err(refusal(child, cause + "; write each range in one piece"));
            }
            giver = giver.or((tally.count() > before).then_some(key));
        }
        Ok(giver)
    }

    fn take(
        &mut self,
        node: Node,
        candidates: Vec<Candidate>,
        path: Path,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        let chosen = match record::choose(candidates) {
            Ok(chosen) => chosen,
            Err(fault) => return tally.fault(node, fault),
        };
        chosen.into_iter().try_for_each(|Candidate { key, entries, .. }| {
            self.with_column(path.depth, key, |column| column.has_entries = true);
            tally.take_all(node, entries, names::stance_of_name(key).unwrap_or(path.stance))
        })
    }
}

fn has_entry(node: Node) -> bool {
    let text = node.scalar().unwrap_or(node.text.into());
    text.contains(['.', ':']) && tokens(&text).any(|it| it.is_entry())
}

/// Whether a member holds addresses that are not in the list, as `"deleted": [...]` does.
fn has_left(key: &str, value: Node, tally: &mut Tally) -> Result<bool, Error> {
    let stance = value.text.contains(['.', ':']).then(|| names::withdrawal_by_name(key)).flatten();
    let Some(stance) = stance.filter(|_| has_entry(value)) else { return Ok(false) };
    leave_out(value, &format!("under {}", quoted(key)), stance, tally).map(|()| true)
}

fn leave_out(node: Node, which: &str, stance: Stance, tally: &mut Tally) -> Result<(), Error> {
    if stance == Stance::Removes {
        let cause = format!("the addresses {which} are exceptions, which a set cannot hold");
        return tally.fault(node, Fault::Unclear(cause));
    }
    tally.warn(node, format!("the addresses {which} are not read"));
    Ok(())
}

/// What the value says about an address that is its key.
fn stance_of_detail(node: Node, scalar: Option<&str>) -> Option<Stance> {
    let members = if scalar.is_none() { node.members() } else { Vec::new() };
    let inner = members.iter().filter_map(|(key, value)| Some((&**key, value.scalar()?)));
    let inner: Vec<_> = inner.collect();
    names::stance_of_fields(
        inner.iter().map(|(key, it)| (*key, &**it)).chain(scalar.map(|it| ("", it))),
    )
}

/// What a list such as `["192.0.2.1", "expired"]` says about its entries.
fn stance_of_row(node: Node) -> Option<Stance> {
    let cells: Vec<_> = node.is_list().then(|| node.items())?.filter_map(Node::scalar).collect();
    names::stance_of_fields(cells.iter().map(|it| ("", &**it)))
}

/// An error that refuses the file even if bad lines are skipped.
fn refusal(node: Node, cause: String) -> Error {
    Error::Unclear(BadLine { line: node.line(), cause })
}

/// What is wrong with a value that stands where others are entries.
fn stray(node: Node) -> Fault {
    let value = node.scalar().unwrap_or_default();
    match &fields::scan(&value)[..] {
        own if own.iter().any(Token::is_entry) => {
            Fault::Unclear(format!("{} is more than an entry", quoted(&value)))
        }
        [only] => only.read().err().unwrap_or_else(|| scan::no_entry(&value)),
        _ => scan::no_entry(&value),
    }
}

/// A flat list's first address and the two tokens behind it, if that is a string of its own.
fn row<'a>(node: Node<'a>) -> Option<Vec<Token<'a>>> {
    let inside = node.text.strip_prefix('[')?;
    let flat = tokens(inside).take_while(|it| !it.gap.contains(['[', '{']));
    let row: Vec<_> = flat.skip_while(Token::is_word).take(3).collect();
    (row.len() > 1 && row[0].bare().is_some() && row[0].gap.ends_with('"')).then_some(row)
}

/// The entry of a row such as `["192.0.2.0", "192.0.2.255"]`. `None` for a list of entries.
fn row_entry(node: Node, row: &[Token], neighbour: Neighbour) -> Option<Result<Entry, Fault>> {
    let first = row[0].bare().filter(|_| !row.get(2).is_some_and(Token::is_entry))?;
    let is_unclear = row[1].bare().is_some_and(|last| extents::could_be_range(first, last));
    neighbour
        .join(first, &row[1])
        .or_else(|| is_unclear.then(|| Err(statement::several(node.text))))
}
