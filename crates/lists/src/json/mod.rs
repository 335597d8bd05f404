//! Reads JSON of any shape: one document, several, or a record a line.

mod node;
mod record;
mod stix;
mod walk;

use sanitizer_text::quoted;
use serde_json::value::RawValue;

use self::node::{Member, Node};
use self::walk::Walk;
use crate::comments::{FENCE, comment, lines, trimmed};
use crate::error::{BadLine, Error, Fault};
use crate::limits::{MAX_LINE_BYTES, MAX_VALUES};
use crate::progress::Progress;
use crate::scan::tokens;
use crate::tally::{Place, Tally};

/// Whether a text begins as an object with a key.
pub fn is_record(text: &str) -> bool {
    let key = text.strip_prefix('{').and_then(|it| it.trim_start().strip_prefix('"'));
    // The cut may lie within the key.
    key.is_some_and(|key| {
        key.split_once('"')
            .is_none_or(|(_, it)| it.trim_start().chars().next().is_none_or(|it| it == ':'))
    })
}

/// The text from its first line that is no comment, if it begins as JSON there.
pub fn beginning(text: &str) -> Option<&str> {
    let (first, _) =
        lines(text).find(|(it, _)| !trimmed(it).is_empty() && comment(it).is_none())?;
    let rest = &text[trimmed(first).as_ptr().addr() - text.as_ptr().addr()..];
    let rest = rest.trim_end().strip_suffix(FENCE).unwrap_or(rest);
    let inner = rest.strip_prefix('[').map(str::trim_start);
    let is_list = inner.is_some_and(|it| {
        it.starts_with(['"', '{', ']'])
            || it.strip_prefix('[').is_some_and(|it| it.trim_start().starts_with('"'))
    });
    (is_list || is_record(rest) || rest.trim_end() == "{}").then_some(rest)
}

/// Whether its first lines are records of their own, among which a broken one can be skipped.
pub fn is_line_by_line(json: &str) -> bool {
    let is_whole = |line: &str| is_record(line) && serde_json::from_str::<&RawValue>(line).is_ok();
    let (mut own, is_short) = (lines(json).map(|it| it.0), |it: &str| it.len() <= MAX_LINE_BYTES);
    let (first, second) = (own.next().unwrap_or_default(), own.find(|it| !it.trim().is_empty()));
    // A document's first line is no more than its opening, or ends in a comma.
    let goes_on = !is_record(first) || first.trim_end().ends_with(['{', '[', ',']);
    second.is_some_and(|second| {
        is_short(first) && is_short(second) && (is_whole(first) || (!goes_on && is_whole(second)))
    })
}

/// Reads the documents in `json`, which is the end of `text`.
pub fn read(text: &str, json: &str, tally: &mut Tally, progress: Progress) -> Result<(), Error> {
    let mut records = Records::new(text, progress);
    for document in serde_json::Deserializer::from_str(json).into_iter::<&RawValue>() {
        let document = document.map_err(|error| syntax_error(records.node(json), &error))?;
        let document = records.node(document.get());
        if memchr::memchr_iter(b',', document.text.as_bytes()).count() > MAX_VALUES {
            return Err(Error::TooManyValues);
        }
        let members = document.members();
        check_success(&members)?;
        records.document(document, &members, tally)?;
    }
    records.finish(tally)
}

fn syntax_error(start: Node, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let cause = match error.is_eof() {
        true => "the JSON ends too early; was the download cut short?".into(),
        false => {
            format!("it is not JSON: {}", message.split(" at line ").next().unwrap_or_default())
        }
    };
    Error::Unclear(BadLine { line: start.line() + error.line().saturating_sub(1), cause })
}

/// Refuses a server's complaint, which may well name the client's address.
fn check_success(members: &[Member]) -> Result<(), Error> {
    let reports_failure = |(key, value): &&Member| match &**key {
        "error" | "errors" => {
            value.text.contains(char::is_alphanumeric)
                && !["null", "false", "0"].contains(&value.text)
        }
        "success" | "ok" => value.text == "false",
        "status" => ["\"error\"", "\"fail\"", "\"failed\""].contains(&value.text),
        _ => false,
    };
    let Some((key, value)) = members.iter().find(reports_failure) else {
        return Ok(());
    };
    let (key, shown) = (quoted(key), quoted(&value.scalar().unwrap_or(value.text.into())));
    let cause = format!("its {key} is {shown}; did the download fail?");
    Err(Error::Unclear(BadLine { line: value.line(), cause }))
}

/// The documents of one file.
pub struct Records<'a> {
    file: &'a str,
    walk: Walk<'a>,
    /// The records since the last closing record. Joined files have several closing records.
    count: u64,
    /// The last of those records that is Spamhaus's, whose lists must end in a closing record.
    unclosed: Option<Node<'a>>,
}

impl<'a> Records<'a> {
    pub fn new(file: &'a str, progress: Progress<'a>) -> Self {
        Self { file, walk: Walk::new(progress), count: 0, unclosed: None }
    }

    fn node(&self, text: &'a str) -> Node<'a> {
        Node { file: self.file, text }
    }

    /// Reads a line of the file that should be a record.
    pub fn line(&mut self, text: &'a str, line: usize, tally: &mut Tally) -> Result<(), Error> {
        // The records of a list may have lost only their brackets.
        let node = self.node(text.trim_end_matches(','));
        let members = node.members();
        if !members.is_empty() {
            return self.document(node, &members, tally);
        }
        self.count += 1;
        if self.file.ends_with(text) && !text.ends_with('}') {
            tally.cut_off = Some(format!("the record in line {line} is not closed"));
        }
        let cause = format!("{} is not a JSON record", quoted(text));
        let matters = text.contains("\"metadata\"") || tokens(text).any(|it| it.is_entry());
        tally.fault(line, if matters { Fault::Unclear(cause) } else { Fault::Junk(cause) })
    }

    fn document(
        &mut self,
        node: Node<'a>,
        members: &[Member<'a>],
        tally: &mut Tally,
    ) -> Result<(), Error> {
        let get = |name| members.iter().find(|(key, _)| key == name).map(|it| it.1.text);
        if get("type") == Some("\"metadata\"") && get("cidr").is_none() {
            return self.close(node, get("records").and_then(|it| it.parse().ok()), tally);
        }
        self.count += 1;
        self.unclosed = get("sblid").map(|_| node).or(self.unclosed);
        self.walk.document(node, members, tally)
    }

    fn close(&mut self, node: Node, stated: Option<u64>, tally: &mut Tally) -> Result<(), Error> {
        let found = std::mem::take(&mut self.count);
        self.unclosed = None;
        let Some(stated) = stated.filter(|&stated| stated != found) else { return Ok(()) };
        let cause =
            format!("it closes a list of {stated} records, but {found} came; is the file damaged?");
        tally.fault(node, Fault::Unclear(cause))
    }

    pub fn finish(self, tally: &mut Tally) -> Result<(), Error> {
        self.walk.finish(tally)?;
        let Some(node) = self.unclosed else { return Ok(()) };
        tally.cut_off = Some("no closing record follows its last one".into());
        let cause = "no closing record follows it; was the download cut short?";
        tally.fault(node, Fault::Unclear(cause.into()))
    }
}
