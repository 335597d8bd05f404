//! Cuts a file into statements: comments are dropped and continued lines are joined.

use std::borrow::Cow;
use std::iter::Peekable;

use crate::header::begins_with_action;
use crate::limits::STATEMENT_BYTES;

/// A rule, or a line of configuration.
pub struct Statement<'a> {
    pub line: usize,
    /// Where it begins in the file, in bytes.
    pub offset: usize,
    /// If it is over the limit, its end may be missing.
    pub text: Cow<'a, str>,
}

pub fn statements(text: &str) -> impl Iterator<Item = Statement<'_>> {
    let mut lines = Lines { rest: text, number: 0, unclosed: Vec::new() }.peekable();
    std::iter::from_fn(move || {
        let (line, first) = lines.find(|(_, text)| !is_blank_or_comment(text))?;
        Some(Statement {
            line,
            offset: offset(first, text),
            text: join(first.trim_start(), &mut lines),
        })
    })
}

/// The comments that look like a whole rule, without their `#`.
pub fn commented_rules(text: &str) -> impl Iterator<Item = Statement<'_>> {
    Lines { rest: text, number: 0, unclosed: Vec::new() }.filter_map(|(line, whole)| {
        let rule = whole.trim_start().strip_prefix('#')?.trim_start_matches(['#', ' ', '\t']);
        let is_rule = begins_with_action(rule) && closes_rule(rule);
        is_rule.then(|| Statement { line, offset: offset(rule, text), text: rule.into() })
    })
}

fn offset(part: &str, whole: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

/// A line goes on after a backslash. As in Snort 3, a rule also goes on until its closing
/// parenthesis, but never into the next rule: a rule that lacks its end spoils only itself.
fn join<'a>(first: &'a str, lines: &mut Peekable<Lines<'a>>) -> Cow<'a, str> {
    let is_rule = begins_with_action(first);
    let mut text = Cow::Borrowed(first);
    let mut last = first;
    loop {
        let escaped = last.ends_with('\\');
        if !escaped && (!is_rule || closes_rule(last)) {
            return text;
        }
        if escaped && text.len() <= STATEMENT_BYTES {
            text.to_mut().pop();
        }
        while lines.next_if(|(_, line)| is_blank_or_comment(line)).is_some() {}
        let begins_rule = |line: &str| begins_with_action(line) && line.contains('(');
        let continues = |line| if escaped { !begins_rule(line) } else { !begins_with_action(line) };
        let Some((_, next)) = lines.next_if(|&(_, line)| continues(line)) else { return text };
        if text.len() <= STATEMENT_BYTES {
            text.to_mut().extend([if escaped { "" } else { "\n" }, next]);
        }
        last = next;
    }
}

fn is_blank_or_comment(line: &str) -> bool {
    matches!(line.trim_start().as_bytes(), [] | [b'#', ..])
}

fn closes_rule(line: &str) -> bool {
    line.rmatch_indices(')').any(|(index, _)| is_blank_or_comment(&line[index + 1..]))
}

/// Numbered lines without trailing space, and without Snort 3's block comments.
struct Lines<'a> {
    rest: &'a str,
    number: usize,
    /// Ends of comments that the rest is known to lack, so that it is searched only once.
    unclosed: Vec<&'static str>,
}

impl Lines<'_> {
    fn skip_block_comment(&mut self) -> bool {
        let start = self.rest.trim_start_matches([' ', '\t']);
        let end = match start.strip_prefix("#begin") {
            Some(after) if after.starts_with(['\r', '\n']) => "\n#end",
            _ if start.starts_with("/*") => "*/",
            _ => return false,
        };
        if self.unclosed.contains(&end) {
            return false;
        }
        let Some((comment, rest)) = start.split_once(end) else {
            self.unclosed.push(end);
            return false;
        };
        self.number += comment.matches('\n').count() + end.matches('\n').count();
        self.rest = rest;
        true
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = (usize, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        // Files that were joined with `cat` have byte-order marks in the middle.
        self.rest = self.rest.trim_start_matches('\u{feff}');
        while self.skip_block_comment() {}
        if self.rest.is_empty() {
            return None;
        }
        let end = memchr::memchr2(b'\n', b'\r', self.rest.as_bytes());
        let (line, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest.strip_prefix("\r\n").or(rest.get(1..)).unwrap_or_default();
        self.number += 1;
        Some((self.number, line.trim_end()))
    }
}
