//! Turns conditions into terms.

use sanitizer_abi::ReprC;
use sanitizer_abi::contents::{TEST_DNS, TEST_DNS_EXCEPT, TEST_DNS_NAME, TEST_PAYLOAD};
use sanitizer_abi::key::Field;
use sanitizer_abi::sets::{TEST_DESTINATION, TEST_NEGATED, TEST_SET};
use sanitizer_abi::tables::{Span, Term};

use crate::contents::Content;
use crate::entry::Conditions;
use crate::values::{SetTest, Values};

/// One clause for each constraint and each test, with each term's spans. A term does not yet say
/// where those are. `place_of` gives the offset of a set by its index.
pub fn terms(conditions: &Conditions, place_of: impl Fn(usize) -> u32) -> Vec<(Term, Vec<Span>)> {
    let of_key =
        conditions.constraints.iter().map(|(field, values)| clause(*field, values, &place_of));
    let mut terms = Vec::new();
    for clause in of_key.chain(conditions.contents.iter().map(|it| vec![content_term(it)])) {
        terms.extend(clause);
        terms.last_mut().into_iter().for_each(|(term, _)| term.ends_clause = 1);
    }
    terms.last_mut().into_iter().for_each(|(term, _)| term.ends_conditions = 1);
    terms
}

fn clause(
    field: Field,
    values: &Values,
    place_of: impl Fn(usize) -> u32,
) -> Vec<(Term, Vec<Span>)> {
    let place = field.place();
    let words = if place.bits > 64 { [place.word, place.word + 1] } else { [place.word; 2] };
    let masked = |mask: u128, spans: &[(u128, u128)]| {
        let offsets = words.map(|word| (word * u64::SIZE) as u16);
        let term = Term { offsets, masks: halves(mask << place.shift), ..Term::default() };
        (term, spans_at(place.shift, spans))
    };
    let of_set = |&SetTest { index, negated }: &SetTest| {
        let is_destination = matches!(field, Field::Dst4 | Field::Dst6);
        let test = TEST_SET
            | sanitizer_abi::bits([(is_destination, TEST_DESTINATION), (negated, TEST_NEGATED)]);
        (Term { test, spans: place_of(index), ..Term::default() }, Vec::new())
    };
    let of_spans = (!values.spans.is_empty()).then(|| masked(field.highest(), &values.spans));
    let of_patterns = values.patterns.iter().map(|it| masked(it.mask, &[(it.value, it.value)]));
    of_spans.into_iter().chain(of_patterns).chain(values.sets.iter().map(of_set)).collect()
}

fn content_term(content: &Content) -> (Term, Vec<Span>) {
    let with = |test| Term { test, ..Term::default() };
    let term = match *content {
        Content::Payload { end, mask, value } => {
            Term { spans: end, masks: [mask, value], ..with(TEST_PAYLOAD) }
        }
        Content::Dns(_) => with(TEST_DNS),
        Content::DnsName(_) => with(TEST_DNS_NAME),
        Content::DnsExcept(_) => with(TEST_DNS_EXCEPT),
    };
    (term, content.values().map(|values| spans_at(0, &values.spans)).unwrap_or_default())
}

/// As a term sees them: in their place in the key.
fn spans_at(shift: u32, spans: &[(u128, u128)]) -> Vec<Span> {
    let span = |&(first, last): &(u128, u128)| Span {
        first: halves(first << shift),
        last: halves(last << shift),
    };
    spans.iter().map(span).collect()
}

fn halves(value: u128) -> [u64; 2] {
    [(value >> 64) as u64, value as u64]
}
