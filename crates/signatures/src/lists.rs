//! Lists of addresses and of ports: `any`, `!x`, `[x,y,!z]` and `$NAME`.

use std::net::IpAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sanitizer_policy::mapped::unmap_range;
use sanitizer_text::quoted;

use crate::limits::{NESTING, RANGES};
use crate::values::{Parsed, expected, negation, number, without_last_comma};
use crate::variables::is_name;
use crate::{AddressSet, PortSet, Ranges, Reason, Variables};

/// What a list can stand for.
pub trait Set: Clone {
    /// For messages.
    const NAME: &str;
    fn any() -> Self;
    fn single(text: &str) -> Parsed<Self>;
    fn union(sets: &[Arc<Self>]) -> Self;
    fn without(&self, other: &Self) -> Self;
    fn range_count(&self) -> usize;
}

#[derive(Clone)]
pub struct List<S> {
    pub set: Arc<S>,
    /// Whether it took a `!` to write it.
    pub negates: bool,
}

/// Reads lists, and remembers them: rules that spell one alike share it.
pub struct Lists<'a, S> {
    variables: &'a Variables,
    known: FxHashMap<String, Result<List<S>, Reason>>,
    /// The variables that are being expanded, outermost first.
    expanding: Vec<String>,
    ranges_handled: usize,
}

impl<'a, S: Set> Lists<'a, S> {
    pub fn new(variables: &'a Variables) -> Self {
        Self { variables, known: FxHashMap::default(), expanding: Vec::new(), ranges_handled: 0 }
    }

    /// The list, whose set is not empty.
    pub fn get(&mut self, text: &str) -> Result<List<S>, Reason> {
        let list = self.known.get(text).cloned().unwrap_or_else(|| {
            let list = self.list(text, 0);
            self.known.insert(text.into(), list.clone());
            list
        })?;
        match list.set.range_count() {
            0 => Err(Reason::NeverMatches(format!("{} leaves no {}", quoted(text), S::NAME))),
            _ => Ok(list),
        }
    }

    /// What the plain members cover, or everything if there is none, less the negated members.
    fn list(&mut self, text: &str, depth: usize) -> Result<List<S>, Reason> {
        let (mut included, mut excluded) = (Vec::new(), Vec::new());
        let mut negates = false;
        for member in split_outside_brackets(without_last_comma(text), |character| character == ',')
        {
            let (negated, member) = negation(member.trim());
            let List { set, negates: within } = self.member(member, depth)?;
            negates |= negated || within;
            if negated { excluded.push(set) } else { included.push(set) }
        }
        if let ([only], []) = (&included[..], &excluded[..]) {
            return Ok(List { set: only.clone(), negates });
        }
        let ranges: usize = included.iter().chain(&excluded).map(|set| set.range_count()).sum();
        if self.ranges_handled + ranges > RANGES {
            return Err(Reason::Limit { what: "ranges in all lists", limit: RANGES });
        }
        self.ranges_handled += ranges;
        let all = if included.is_empty() { S::any() } else { S::union(&included) };
        let set = if excluded.is_empty() { all } else { all.without(&S::union(&excluded)) };
        Ok(List { set: Arc::new(set), negates })
    }

    fn member(&mut self, text: &str, depth: usize) -> Result<List<S>, Reason> {
        let plain = |set| List { set: Arc::new(set), negates: false };
        if depth > NESTING {
            Err(Reason::Limit { what: "levels of nesting", limit: NESTING })
        } else if let Some(inner) = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            self.list(inner, depth + 1)
        } else if text.starts_with('!') {
            self.list(text, depth + 1)
        } else if text.strip_prefix('$').is_some_and(is_name) {
            self.variable(text, depth + 1)
        } else if text.eq_ignore_ascii_case("any") {
            Ok(plain(S::any()))
        } else {
            S::single(text).map(plain).map_err(Reason::invalid(S::NAME))
        }
    }

    fn variable(&mut self, reference: &str, depth: usize) -> Result<List<S>, Reason> {
        if let Some(Ok(list)) = self.known.get(reference) {
            return Ok(list.clone());
        }
        if let Some(start) = self.expanding.iter().position(|outer| outer == reference) {
            let circle = self.expanding[start..].join(" uses ");
            let problem = format!("{circle} uses {reference}, which is a circle");
            return Err(Reason::Invalid { part: S::NAME, problem });
        }
        let name = &reference[1..];
        let value = self.variables.value(name);
        let value = value.ok_or_else(|| Reason::UndefinedVariable(name.into()))?;
        self.expanding.push(reference.into());
        let list = self.list(value, depth);
        self.expanding.pop();
        // A failure is not remembered: it may come from how deep this one use is.
        list.inspect(|list| drop(self.known.insert(reference.into(), Ok(list.clone()))))
    }
}

pub fn split_outside_brackets(
    text: &str,
    is_separator: impl Fn(char) -> bool,
) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    text.split(move |character| {
        match character {
            '[' => depth += 1,
            ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && is_separator(character)
    })
}

impl Set for PortSet {
    const NAME: &str = "port";

    fn any() -> Self {
        Ranges::any()
    }

    fn single(text: &str) -> Parsed<Self> {
        let port = |text: &str| number(text.trim(), 0..=u16::MAX);
        let (first, last) = match text.split_once(':') {
            None => (port(text)?, port(text)?),
            Some(("", "")) => (0, u16::MAX),
            Some(("", last)) => (0, port(last)?),
            Some((first, "")) => (port(first)?, u16::MAX),
            Some((first, last)) => (port(first)?, port(last)?),
        };
        if first > last {
            return Err(expected("a range with its lower end first", text));
        }
        Ok(Self::from_iter([(first, last)]))
    }

    fn union(sets: &[Arc<Self>]) -> Self {
        sets.iter().flat_map(|set| set.ranges()).copied().collect()
    }

    fn without(&self, other: &Self) -> Self {
        Ranges::without(self, other)
    }

    fn range_count(&self) -> usize {
        self.ranges().len()
    }
}

impl Set for AddressSet {
    const NAME: &str = "address";

    fn any() -> Self {
        AddressSet::any()
    }

    fn single(text: &str) -> Parsed<Self> {
        let mut set = Self::default();
        match address_range(text).map(|(first, last)| unmap_range(first, last)) {
            Some((IpAddr::V4(first), IpAddr::V4(last))) if first <= last => {
                set.v4 = Ranges::from_iter([(first.to_bits(), last.to_bits())]);
            }
            Some((IpAddr::V6(first), IpAddr::V6(last))) if first <= last => {
                set.v6 = Ranges::from_iter([(first.to_bits(), last.to_bits())]);
            }
            _ => return Err(expected("an address, a network or a rising range", text)),
        }
        Ok(set)
    }

    fn union(sets: &[Arc<Self>]) -> Self {
        Self {
            v4: sets.iter().flat_map(|set| set.v4.ranges()).copied().collect(),
            v6: sets.iter().flat_map(|set| set.v6.ranges()).copied().collect(),
        }
    }

    fn without(&self, other: &Self) -> Self {
        Self { v4: self.v4.without(&other.v4), v6: self.v6.without(&other.v6) }
    }

    fn range_count(&self) -> usize {
        self.v4.ranges().len() + self.v6.ranges().len()
    }
}

fn address_range(text: &str) -> Option<(IpAddr, IpAddr)> {
    let Some((address, length)) = text.split_once('/') else {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        return Some((first.trim().parse().ok()?, last.trim().parse().ok()?));
    };
    let length =
        length.parse().ok().or_else(|| ipnet::ip_mask_to_prefix(length.parse().ok()?).ok());
    let network = ipnet::IpNet::new(address.parse().ok()?, length?).ok()?;
    Some((network.network(), network.broadcast()))
}
