//! Reads the values of a policy's keys.

use sanitizer_abi::{Named, Operator};

use super::Error;
use super::node::Node;
use crate::names::{self, TCP_FLAGS};
use crate::{Fragment, NumberField, Numbers};

/// Reads one value, or a list of them.
pub fn any_of<'a, T>(
    node: Node<'a>,
    read: impl Fn(Node<'a>) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    node.items().into_iter().map(read).collect()
}

pub fn variant<T: Named>(what: &str, node: Node) -> Result<T, Error> {
    node.parse_string(|name| names::variant(what, name))
}

pub fn fragment(node: Node) -> Result<Fragment, Error> {
    let value = match node.is_string() {
        true => variant("fragment", node).map(Fragment::Only),
        false => node.boolean().map(Fragment::Is),
    };
    value.map_err(|_| node.expected(r#"true, false, "first" or "later""#))
}

pub fn operators(node: Node) -> Result<Vec<Operator>, Error> {
    not_empty(node, any_of(node, |item| variant("operator", item))?)
}

pub fn numbers(field: NumberField, node: Node) -> Result<Numbers, Error> {
    let wrong_form = || node.expected(field.forms());
    if node.is_object() && field.takes(Numbers::Masked { value: 0, mask: 0 }) {
        let by_name = node.get("value").or(node.get("mask")).is_none();
        return if field == NumberField::TcpFlags && by_name {
            named_flags(node)
        } else {
            masked(node)
        };
    }
    if !node.is_string() {
        return node.number().map(Numbers::One).map_err(|_| wrong_form());
    }
    let text = node.string()?;
    let number = |digits: &str| match digits.trim().to_lowercase().strip_prefix("0x") {
        Some(digits) if field == NumberField::EtherType => u32::from_str_radix(digits, 16),
        _ => digits.trim().parse::<u32>(),
    };
    let is_name = |text: &str| !text.trim().starts_with(|first: char| first.is_ascii_digit());
    match (number(&text), text.split_once('-')) {
        (Ok(one), _) => Ok(Numbers::One(one)),
        _ if field == NumberField::Protocol || (!field.names().is_empty() && is_name(&text)) => {
            let look_up = |name: &str| names::look_up(field.name(), name, field.names());
            node.parse_string(look_up).map(Numbers::One)
        }
        (_, Some((first, last))) => match (number(first), number(last)) {
            (Ok(first), Ok(last)) => Ok(Numbers::Range { first, last }),
            _ => Err(wrong_form()),
        },
        _ => Err(wrong_form()),
    }
}

fn masked(node: Node) -> Result<Numbers, Error> {
    match pair(node, ["value", "mask"], Node::number)? {
        [Some(value), Some(mask)] => Ok(Numbers::Masked { value, mask }),
        _ => Err(node.error(r#"needs both "value" and "mask""#)),
    }
}

fn named_flags(node: Node) -> Result<Numbers, Error> {
    let flags = |list: Node| {
        let flag = |item: Node| item.parse_string(|name| names::look_up("flag", name, TCP_FLAGS));
        Ok(not_empty(list, any_of(list, flag)?)?.into_iter().fold(0, |all, bit| all | bit))
    };
    let [set, clear] = pair(node, ["set", "clear"], flags)?.map(Option::unwrap_or_default);
    if let Some((name, _)) = TCP_FLAGS.iter().find(|(_, bit)| set & clear & bit != 0) {
        return Err(node.error(format!("\"{name}\" is both set and clear, so it can never match")));
    }
    match set | clear {
        0 => Err(node.error(r#"needs "set" or "clear""#)),
        mask => Ok(Numbers::Masked { value: set, mask }),
    }
}

/// Reads an object that has at most the two keys given.
fn pair<'a>(
    node: Node<'a>,
    keys: [&str; 2],
    read: impl Fn(Node<'a>) -> Result<u32, Error>,
) -> Result<[Option<u32>; 2], Error> {
    let mut values = [None; 2];
    for member in node.members()? {
        let index = keys.iter().position(|key| *key == member.name);
        values[index.ok_or_else(|| member.unknown(keys))?] = Some(read(member.value)?);
    }
    Ok(values)
}

pub fn not_empty<T>(node: Node, list: Vec<T>) -> Result<Vec<T>, Error> {
    if list.is_empty() {
        return Err(node.error("the list is empty; give a value, or leave the key out"));
    }
    Ok(list)
}
