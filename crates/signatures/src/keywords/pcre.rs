//! `pcre` and `pcrexform`.

use sanitizer_text::printable;

use super::Keyword::{Inspect, Valued};
use super::Table;
use crate::draft::Draft;
use crate::values::{Parsed, arguments, expected, find, negation, set_once, unquoted};
use crate::{AppProtocol, Buffer, Capture, Keeper, Operation, Regex, Transform};

pub const KEYWORDS: Table = &[("pcre", Inspect(pcre)), ("pcrexform", Valued(capture))];

fn pcre(draft: &mut Draft, value: &str) -> Parsed {
    let (negated, value) = negation(value);
    let parts = unquoted(value)
        .trim_start_matches([' ', 'm'])
        .strip_prefix('/')
        .and_then(|rest| rest.rsplit_once('/'));
    let (pattern, suffix) = parts.ok_or_else(|| expected("\"/EXPRESSION/FLAGS\"", value))?;
    let mut suffix = arguments(suffix);
    let mut regex = Regex { pattern: pattern.into(), negated, ..Regex::default() };
    let buffer = apply_flags(&mut regex, suffix.next().unwrap_or_default())?;
    regex.captures = suffix.map(named_capture).collect::<Parsed<_>>()?;
    if check(&regex)?.captures_len() <= regex.captures.len() {
        return Err("it has more names than capturing groups".into());
    }
    match buffer {
        Some(buffer) => draft.inspections.push_to(buffer, Operation::Regex(regex)),
        None if regex.relative && draft.inspections.cursor_is_elsewhere() => {
            return Err("with R it needs the flag of the buffer that it follows, such as U".into());
        }
        None => draft.inspections.push(Operation::Regex(regex)),
    }
    Ok(())
}

fn named_capture(text: &str) -> Parsed<Capture> {
    let keepers = [("flow", Keeper::Flow), ("pkt", Keeper::Packet), ("alert", Keeper::Alert)];
    let named = text.split_once([':', '_']).and_then(|(keeper, name)| {
        Some(Capture { keeper: find(keeper, &keepers)?, name: name.trim().into() })
    });
    named.ok_or_else(|| expected("flow:NAME, pkt:NAME or alert:NAME", text))
}

/// Returns the buffer that a flag names.
fn apply_flags(regex: &mut Regex, letters: &str) -> Parsed<Option<Buffer>> {
    let mut buffer = None;
    for letter in letters.chars() {
        match letter {
            'i' => regex.flags.caseless = true,
            's' => regex.flags.dot_all = true,
            'm' => regex.flags.multi_line = true,
            'x' => regex.flags.extended = true,
            'A' => regex.flags.anchored = true,
            'G' => regex.flags.ungreedy = true,
            'O' => regex.flags.raised_limit = true,
            'R' => regex.relative = true,
            'E' => {}
            _ => set_once(&mut buffer, buffer_of(letter)?)
                .map_err(|_| "its flags name more than one buffer")?,
        }
    }
    if letters.contains('E') && !regex.flags.multi_line {
        regex.pattern = dollar_at_end_only(&regex.pattern);
    }
    Ok(buffer)
}

fn buffer_of(letter: char) -> Parsed<Buffer> {
    let of_protocols = AppProtocol::all().flat_map(|it| it.descriptor().regex_flags);
    let named = [('B', Buffer::PAYLOAD)].iter().chain(of_protocols).find(|it| it.0 == letter);
    named.map(|it| it.1).ok_or_else(|| format!("the flag {letter:?} is not supported"))
}

/// The flag `E`, which the library has no setter for: each `$` that is an anchor becomes `\z`.
fn dollar_at_end_only(pattern: &str) -> String {
    let mut rewritten = String::new();
    let mut in_class = false;
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |index| index + end.len());
        let length = match first {
            '\\' if rest.starts_with(r"\Q") => through(r"\E"),
            '\\' => rest.chars().take(2).map(char::len_utf8).sum(),
            '[' if in_class && rest.starts_with("[:") => through("]"),
            // A bracket that comes first in a class is a member.
            '[' if !in_class && (rest.starts_with("[]") || rest.starts_with("[^]")) => through("]"),
            _ => first.len_utf8(),
        };
        rewritten += if first == '$' && !in_class { r"\z" } else { &rest[..length] };
        in_class = first == '[' || (in_class && first != ']');
        rest = &rest[length..];
    }
    rewritten
}

fn capture(draft: &mut Draft, value: &str) -> Parsed {
    let regex = Regex { pattern: unquoted(value).into(), ..Regex::default() };
    if check(&regex)?.captures_len() != 2 {
        return Err("the expression must have exactly one capturing group".into());
    }
    draft.inspections.transform(Transform::Capture(regex))
}

fn check(regex: &Regex) -> Parsed<pcre2::bytes::Regex> {
    // Such a setting comes after that of `Regex::compile`, and would replace it.
    if regex.pattern.contains("(*LIMIT_") {
        return Err("an expression may not set its own limits; the flag O raises them".into());
    }
    regex.compile(false).map_err(|error| {
        // The offset before the last colon counts in text that the user did not write.
        printable(error.to_string().splitn(3, ": ").last().unwrap_or_default())
    })
}
