//! Cuts the part of a rule between its parentheses into options.

use crate::Reason;
use crate::keywords::{Keyword, look_up};
use crate::limits::OPTIONS;
use crate::values::closing_quote;

/// `name;` or `name:value;`, trimmed and otherwise as written.
#[derive(Clone, Copy)]
pub struct RuleOption<'a> {
    pub name: &'a str,
    /// What the name stands for, with its spelling in the table.
    pub keyword: Option<(&'static str, &'static Keyword)>,
    /// Empty if there is none.
    pub value: &'a str,
}

/// Splits what follows the opening parenthesis.
pub fn split(mut body: &str) -> Result<Vec<RuleOption<'_>>, Reason> {
    let mut options = Vec::with_capacity(32);
    loop {
        body = skip_comments(body);
        if let Some(after) = body.strip_prefix(')') {
            return match skip_comments(after.trim_start_matches(')')) {
                "" => Ok(options),
                _ => Err(Reason::Syntax("text follows the rule's closing \")\"")),
            };
        }
        let (text, rest) = body.split_at(option_length(body)?);
        body = rest.strip_prefix(';').unwrap_or(rest);
        let (name, value) = text.split_once(':').unwrap_or((text, ""));
        if options.len() == OPTIONS {
            return Err(Reason::Limit { what: "options in a rule", limit: OPTIONS });
        } else if !text.is_empty() {
            let name = name.trim_end();
            options.push(RuleOption { name, keyword: look_up(name), value: value.trim() });
        }
    }
}

/// The sid of a rule that may be too broken to split.
pub fn find_sid(rule: &str) -> Option<u32> {
    rule.rsplit([';', '(', ')']).find_map(|option| {
        let (name, value) = option.split_once(':')?;
        name.trim().eq_ignore_ascii_case("sid").then(|| value.trim().parse().ok())?
    })
}

fn skip_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        text = match text.as_bytes() {
            [b'#', ..] => text.split_once('\n').map_or("", |(_, rest)| rest),
            [b'/', b'*', ..] => text.split_once("*/").map_or(&text[1..], |(_, rest)| rest),
            _ => return text,
        };
    }
}

/// How far it is to the `;` or, for a last option without one, to the `)`.
fn option_length(body: &str) -> Result<usize, Reason> {
    let Some(end) = semicolon(body, 0) else {
        return body.rfind(')').ok_or(Reason::Syntax("the rule does not end with \")\""));
    };
    let Some((_, value)) = body[..end].split_once(':') else { return Ok(end) };
    let value = value.trim_start_matches([' ', '\t', '!']);
    if !value.starts_with('"') || closing_quote(value).is_some() {
        return Ok(end);
    }
    // Snort 3 allows a bare `;` between quotes. A quote that was only left open must not swallow
    // the next options, so what looks like its end has to end the value too.
    let start = end - value.len();
    let after = closing_quote(&body[start..]).map(|quote| start + quote + 1);
    after
        .filter(|&after| body[after..].trim_start().starts_with([';', ',']))
        .and_then(|after| semicolon(body, after))
        .ok_or(Reason::Syntax("a quoted value lacks its closing quote"))
}

fn semicolon(text: &str, mut from: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    loop {
        from += memchr::memchr2(b';', b'\\', bytes.get(from..)?)?;
        if bytes[from] == b';' {
            return Some(from);
        }
        from += 2;
    }
}
