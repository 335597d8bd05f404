//! Statements that a backslash continues on the next line, as in shell scripts and RouterOS's exports.

use std::borrow::Cow;

use crate::comments::{content, lines};
use crate::names;
use crate::scan::tokens;

/// The text with each statement joined into one line, and the line of a last statement that is
/// never finished. Blank lines are added so that line numbers stay right.
pub fn joined(text: &str) -> (Cow<'_, str>, Option<usize>) {
    if !text.contains('\\') {
        return (text.into(), None);
    }
    let (mut whole, mut unfinished) = (String::with_capacity(text.len()), None);
    let (mut rest, mut braces) = (lines(text).peekable(), 0_usize);
    let is_ended = text.ends_with(['\n', '\r']);
    while let Some((mut part, line)) = rest.next() {
        let (start, mut breaks, mut in_quotes) = (whole.len(), 0, false);
        let is_row = || tokens(part).next().is_some_and(|it| !it.is_word());
        let may_continue = part.trim_end().ends_with('\\') && !is_row();
        loop {
            let code = if in_quotes { part.trim_end() } else { content(part) };
            in_quotes ^= (code.matches('"').count() - code.matches("\\\"").count()) % 2 == 1;
            braces = (braces + code.matches('{').count()).saturating_sub(code.matches('}').count());
            let next = rest.peek().map_or("", |it| it.0);
            let head = part.trim_end().strip_suffix('\\').filter(|head| {
                let is_between_items = braces > 0 && !in_quotes && ends_an_item(head, next);
                may_continue
                    && code.ends_with('\\')
                    && !is_between_items
                    && (in_quotes || breaks > 0 || is_wrapped(head, next))
            });
            whole.push_str(head.unwrap_or(part));
            let Some(head) = head else { break };
            if rest.next().is_none() {
                unfinished = Some(line);
                break;
            }
            part = if splits_a_value(head, next) { next.trim_start() } else { next };
            breaks += 1;
        }
        // A last line without a line break must stay one.
        match is_ended || rest.peek().is_some() {
            true => whole.push_str(&"\n".repeat(breaks + 1)),
            false => whole.insert_str(start, &"\n".repeat(breaks)),
        }
    }
    (whole.into(), unfinished)
}

/// The items of a long enumeration keep their lines, so that a bad one is named and skipped alone.
fn ends_an_item(head: &str, next: &str) -> bool {
    let mut around = tokens(head).chain(tokens(next).take(1));
    head.trim_end().ends_with([',', ';', '{']) || around.all(|it| !it.is_word())
}

/// Whether a backslash continues a statement. A table's row may end in one too, as in `C:\`.
fn is_wrapped(head: &str, next: &str) -> bool {
    let has_command = || tokens(head).any(|it| names::is_command(&it) && !it.gap.contains(','));
    head.ends_with([' ', '='])
        || next.starts_with([' ', '\t'])
        || (head.contains(' ') && has_command())
}

/// RouterOS indents the rest of a `key=value`. To a shell, an indent parts words.
fn splits_a_value(head: &str, next: &str) -> bool {
    let last = head.rsplit([' ', '\t']).next().unwrap_or_default();
    let first = next.split_whitespace().next().unwrap_or_default();
    last.contains('=') && !last.contains('"') && !first.contains('=') && !first.starts_with('-')
}
