//! A line with words in front of its entries, as in a firewall's or a server's configuration.

use sanitizer_policy::sets::Entry;
use sanitizer_text::quoted;

use crate::error::Fault;
use crate::names;
use crate::scan::Token;
use crate::stance::Stance;

const REMOVALS: [&str; 7] = ["no", "del", "delete", "remove", "deactivate", "-D", "--delete"];

/// Takes out the words that are a rule's comment.
pub fn drop_comments(tokens: &mut Vec<Token>) {
    let mut at = 0;
    while at < tokens.len() {
        let rest = &tokens[at + 1..];
        let is_quoted = rest.first().is_some_and(|it| it.gap.ends_with('"'));
        let own = tokens[at].text.trim_matches([':', '-']);
        let is_named = |words: &[&str]| words.iter().any(|it| own.eq_ignore_ascii_case(it));
        let length = match is_named(&["comment", "remark", "description"]) {
            // In iptables, "-m comment" only announces one.
            true if at > 0 && tokens[at - 1].text == "-m" => 0,
            true if is_quoted => {
                1 + rest[1..].iter().take_while(|it| !closes_quote(it.gap)).count()
            }
            true if is_named(&["comment"]) && !tokens[at].text.ends_with(':') => rest.len().min(1),
            true => rest.len(),
            false => 0,
        };
        tokens.drain(at + 1..at + 1 + length);
        at += 1;
    }
}

fn closes_quote(gap: &str) -> bool {
    gap.matches('"').count() > gap.matches("\\\"").count()
}

/// Whether a line is `add NAME ENTRY`. The name carries no verdict, since all the sets of `ipset
/// save` are joined.
fn is_ipset(tokens: &[Token]) -> bool {
    matches!(tokens, [add, _, entry, ..] if add.text == "add" && !entry.is_word() && entry.gap.trim().is_empty())
}

/// Checks a line that declares an ipset, whose range is no entry. `None` for any other line.
pub fn declaration(text: &str, tokens: &[Token]) -> Option<Result<(), Fault>> {
    let is_type = |it: &Token| it.text.starts_with("hash:") || it.text.starts_with("bitmap:");
    let declares = match tokens {
        [first, ..] if first.text == "Header:" => true,
        [create, _, kind, ..] if create.text == "create" => is_type(kind),
        [ipset, rest @ ..] => {
            ipset.text == "ipset" && !text.contains([';', '&']) && rest.iter().any(is_type)
        }
        [] => false,
    };
    let widens = |pair: &[Token]| {
        pair[0].is_one_of(&["netmask", "bitmask"]) && !pair[1].is_one_of(&["32", "128"])
    };
    declares.then(|| match tokens.windows(2).any(widens) {
        true => Err(Fault::Unclear(format!(
            "{} makes a network of each address; write the entries as prefixes",
            quoted(text)
        ))),
        false => Ok(()),
    })
}

/// The verdicts among a statement's words, in their order.
pub fn verdicts<'a>(tokens: &'a [Token]) -> impl Iterator<Item = Stance> + 'a {
    // Apache denies with "Require not".
    let is_negated = tokens.iter().any(|it| it.is_one_of(&["not"]));
    let words = tokens.iter().filter(move |_| !is_ipset(tokens));
    words.filter_map(move |word| match word.is_one_of(&["require"]) && is_negated {
        true => Some(Stance::Denies),
        false => names::verb(word.text.trim_end_matches(':')),
    })
}

/// A statement's last verdict. A chain or a list in front of that may only be named like one.
pub fn stance(tokens: &[Token]) -> Option<Stance> {
    let names = tokens.iter().filter(|it| it.is_word() && !it.is_host_name() && !is_ipset(tokens));
    verdicts(tokens).last().or_else(|| names.filter_map(|it| names::stance_of_name(it.text)).next())
}

/// A row of a server's map, such as nginx's `geo`, spares its entry with `192.0.2.1 0;`.
pub fn stance_in_map(raw: &str) -> Option<Stance> {
    let (_, value) = raw.split_once(';')?.0.trim().split_once([' ', '\t'])?;
    let value = value.trim().trim_matches(['"', '\'']);
    (value.is_empty() || names::is_false(value)).then_some(Stance::Allows)
}

/// Refuses a line that takes addresses out of the list.
pub fn check_exception(text: &str, tokens: &[Token]) -> Result<(), Fault> {
    let last = tokens.iter().rposition(|it| !it.is_word()).unwrap_or_default();
    let requires = tokens.iter().any(|it| it.is_one_of(&["require"]));
    let negates = |it: &Token| {
        it.gap.contains('!')
            || it.is_one_of(&["except", "@@"])
            || (it.is_one_of(&["not"]) && !requires)
    };
    let removes = |it: &Token| REMOVALS.contains(&it.text);
    let is_exception = tokens[..=last].iter().any(negates)
        || tokens[..last].iter().any(removes)
        || tokens.iter().any(|it| it.text == "nomatch");
    match is_exception {
        true => Err(Fault::Unclear(format!(
            "{} is an exception, which a set cannot hold",
            quoted(text)
        ))),
        false => Ok(()),
    }
}

/// A statement's entries. Several must be an enumeration, and not a source and a destination.
pub fn entries(text: &str, tokens: &[Token], in_brackets: bool) -> Result<Vec<Entry>, Fault> {
    check_exception(text, tokens)?;
    let has_verdict = verdicts(tokens).next().is_some();
    let (mut found, mut previous, mut enumerates) = (Vec::new(), None, in_brackets);
    for (at, token) in tokens.iter().enumerate().filter(|(_, it)| !it.is_word()) {
        let entry = token.read().map_err(|fault| partial(token).unwrap_or(fault))?;
        let is_any = entry.as_prefix().is_some_and(|it| it.prefix_len() == 0);
        if (is_any && has_verdict) || (token.text == "::" && at > 0) {
            continue;
        }
        let before = tokens[..at].last().filter(|it| it.is_word());
        if before.is_some_and(|it| names::is_edge(it.text)) {
            return Err(split_entry(text));
        }
        let between = &tokens[previous.map_or(at, |previous| previous + 1)..=at];
        let is_next_item = between.iter().any(|it| it.gap.contains([',', ';']))
            && (in_brackets || !is_ipset(tokens));
        if previous.is_some() && !is_next_item && !(before.is_none() && enumerates) {
            return Err(several(text));
        }
        let is_apache =
            before.is_some_and(|it| it.is_one_of(&["from"])) || tokens[0].is_one_of(&["require"]);
        enumerates |= is_apache
            || token.gap.contains([':', '=', '{', '[', '('])
            || before.is_some_and(|it| it.text.ends_with(':'));
        previous = Some(at);
        found.push(entry);
    }
    Ok(found)
}

/// Refuses a part of an address. A server takes `192.0.2` for a network, but in a list it may be a
/// cut.
pub fn partial(token: &Token) -> Option<Fault> {
    let mut octets = token.text.trim_end_matches('.').split('.');
    (octets.clone().count() < 4 && octets.all(|it| it.parse::<u8>().is_ok())).then(|| {
        Fault::Unclear(format!("{} is only part of an address; write a prefix", quoted(token.text)))
    })
}

pub fn several(text: &str) -> Fault {
    Fault::Unclear(format!(
        "{} has several entries, which may be a range, or a source and a destination; put each \
         entry on a line, or head the columns, as with \"start,end\"",
        quoted(text)
    ))
}

pub fn split_entry(text: &str) -> Fault {
    Fault::Unclear(format!(
        "{} is part of a range or a prefix; write that in one piece, or save the file as JSON or CSV",
        quoted(text)
    ))
}
