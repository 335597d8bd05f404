//! A list's lines, and what is left of them without comments.

use std::borrow::Cow;

use crate::scan::tokens;

/// What Markdown puts around text that is pasted.
pub const FENCE: &str = "```";

/// Each line with its number, whatever ends it.
pub fn lines(text: &str) -> impl Iterator<Item = (&str, usize)> + Clone {
    text.lines().flat_map(|line| line.split('\r')).zip(1..)
}

/// A line without surrounding space, and without the byte-order mark that joining files leaves in
/// their middle.
pub fn trimmed(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim()
}

/// The text of a line that is all comment.
pub fn comment(line: &str) -> Option<&str> {
    let line = trimmed(line);
    // A router's comments begin with "!", and so do pf's exceptions.
    let is_routers = line.starts_with('!') && !tokens(line).next().is_some_and(|it| it.is_entry());
    (line.starts_with(['#', ';'])
        || line.starts_with("//")
        || line.starts_with(FENCE)
        || is_routers)
        .then(|| line.trim_start_matches(['#', ';', '/', '!']).trim_start())
}

/// A line or a cell without its comment.
pub fn content(line: &str) -> &str {
    if comment(line).is_some() {
        return "";
    }
    let (line, mut in_quotes, mut before) = (trimmed(line), false, b' ');
    let end = line.bytes().enumerate().position(|(at, byte)| {
        in_quotes ^= byte == b'"';
        // A semicolon right behind a word parts columns.
        let follows_space = std::mem::replace(&mut before, byte).is_ascii_whitespace();
        let is_mark = || byte == b';' || line.as_bytes()[at..].starts_with(b"//");
        !in_quotes && (byte == b'#' || (follows_space && is_mark()))
    });
    line[..end.unwrap_or(line.len())].trim_end()
}

/// The text without `/* comments */`, whose line breaks stay.
pub fn without_blocks(text: &str) -> Cow<'_, str> {
    let (mut kept, mut done, mut next) = (String::new(), 0, 0);
    for start in memchr::memmem::find_iter(text.as_bytes(), "/*") {
        if start < done.max(next) || text[..start].ends_with(|it: char| !it.is_whitespace()) {
            continue;
        }
        let line = text[done..start].rsplit(['\n', '\r']).next().unwrap_or_default();
        if content(line) != trimmed(line) || line.contains('"') {
            next = start + text[start..].find(['\n', '\r']).unwrap_or(text.len() - start);
            continue;
        }
        let Some(length) = text[start..].find("*/") else { break };
        kept.push_str(&text[done..start]);
        kept.extend(text[start..start + length].matches(['\n', '\r']));
        done = start + length + "*/".len();
    }
    if done == 0 { Cow::Borrowed(text) } else { Cow::Owned(kept + &text[done..]) }
}
