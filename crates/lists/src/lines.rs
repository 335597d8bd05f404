//! Reads a list line by line: an entry with a remark, a statement, or an enumeration.

use sanitizer_policy::sets::Entry;
use sanitizer_text::quoted;

use crate::comments::{content, lines, trimmed};
use crate::cut_off::LastLine;
use crate::error::{Error, Fault};
use crate::extents::{self, Neighbour};
use crate::habits::{Habits, OPENERS, opens};
use crate::json::{self, Records};
use crate::marks::{self, Marks};
use crate::names::{self, Extent};
use crate::progress::{PROGRESS_INTERVAL, Progress};
use crate::sample::{Sample, labelled_range};
use crate::scan::{self, Token, tokens};
use crate::stance::Stance;
use crate::tally::Tally;
use crate::{short_tokens, statement};

const CLOSERS: [char; 2] = ['}', ']'];

pub fn read(
    text: &str,
    sample: &Sample,
    tally: &mut Tally,
    progress: Progress,
) -> Result<(), Error> {
    let mut reader = Reader {
        habits: Habits::of(sample),
        records: Records::new(text, progress),
        open: Vec::new(),
        section: None,
        template: None,
    };
    let has_heading = sample.has_heading() && !reader.habits.is_worded;
    let mut preamble = sample.preamble.iter().filter(|_| has_heading).peekable();
    let (mut buffer, mut marks) = (Vec::new(), Marks::of(text));
    for (raw, line) in lines(text) {
        tally.mark = marks.at(line);
        if line % PROGRESS_INTERVAL == 0 {
            progress(raw.as_ptr().addr() - text.as_ptr().addr(), text.len());
        }
        if let Some(entry) = Entry::parse_plain(raw) {
            tally.take(line, entry, reader.stance().unwrap_or(Stance::Lists))?;
        } else if let Some((entry, stance)) = reader.template.as_ref().and_then(|it| it.fit(raw)) {
            tally.take(line, entry, stance)?;
        } else if let Some((text, _)) = preamble.next_if(|it| it.1 == line && !is_heading(it.0)) {
            tally.warn(line, format!("{} is taken for a banner or a header", quoted(text)));
        } else {
            preamble.next_if(|it| it.1 == line);
            tally.last = LastLine::Other;
            reader.line(raw, line, &mut buffer, tally)?;
        }
    }
    if let Some(line) = reader.open.first() {
        tally.cut_off = Some(format!("the bracket that line {line} opens is never closed"));
    }
    reader.records.finish(tally)
}

/// Whether a line without an entry begins a block, as `allow:` and `set bad {` do.
fn is_heading(text: &str) -> bool {
    let text = text.trim_end_matches(['\\', ' ']);
    let is_label = text.ends_with(':') && !text.contains(' ');
    (is_label || text.ends_with(['{', '[', '(']) || (text.starts_with('[') && text.ends_with(']')))
        && !names::is_prose(text)
}

/// A block whose heading has a verdict.
struct Section {
    stance: Stance,
    /// The brackets that are open within it.
    depth: usize,
    indent: usize,
}

/// The previous line without its entry. A long list repeats it, and is then read much faster.
struct Template<'a> {
    lead: &'a str,
    tail: &'a str,
    stance: Stance,
}

impl<'a> Template<'a> {
    /// `None` unless the line has one plain entry that nothing widens, and no bracket.
    fn of(raw: &'a str, own: &[Token<'a>], found: &[Entry], stance: Stance) -> Option<Self> {
        let mut entries = own.iter().filter(|it| !it.is_word());
        let (Some(token), None) = (entries.next(), entries.next()) else { return None };
        let (lead, rest) = raw.split_at(token.text.as_ptr().addr() - raw.as_ptr().addr());
        let tail = &rest[token.text.len()..];
        let has_extent = tail.contains(['.', '/']) || tail.to_ascii_lowercase().contains("mask");
        let is_plain = Entry::parse_plain(token.text).is_some_and(|entry| found == [entry]);
        (is_plain
            && !has_extent
            && !lead.ends_with(':')
            && !raw.contains(OPENERS)
            && !raw.contains(CLOSERS))
        .then_some(Self { lead, tail, stance })
    }

    fn fit(&self, raw: &str) -> Option<(Entry, Stance)> {
        let entry = Entry::parse_plain(raw.strip_prefix(self.lead)?.strip_suffix(self.tail)?)?;
        // The unspecified address has other meanings, such as "any".
        (!entry.first().is_unspecified()).then_some((entry, self.stance))
    }
}

struct Reader<'a> {
    habits: Habits<'a>,
    records: Records<'a>,
    /// The line of each bracket that is open.
    open: Vec<usize>,
    section: Option<Section>,
    template: Option<Template<'a>>,
}

impl<'a> Reader<'a> {
    fn stance(&self) -> Option<Stance> {
        self.section.as_ref().map(|section| section.stance)
    }

    fn line(
        &mut self,
        raw: &'a str,
        line: usize,
        own: &mut Vec<Token<'a>>,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        self.template = None;
        if self.open.is_empty() && json::is_record(trimmed(raw)) {
            return self.records.line(trimmed(raw), line, tally);
        }
        if let Some(range) = labelled_range(raw, self.habits.has_labels) {
            return tally.take_all(line, range.read().map(Some), Stance::Lists);
        }
        let text = content(raw);
        own.clear();
        own.extend(tokens(text));
        let in_brackets = !self.open.is_empty();
        short_tokens::read_line(own, in_brackets);
        let leads = own.first().is_some_and(|it| !it.is_word() && !it.gap.contains(OPENERS));
        if leads && !in_brackets {
            extents::join_all(own, self.habits.neighbour);
            let stance = marks::in_line(text, own).or_else(|| remark_stance(own));
            let stance = stance.or_else(|| statement::stance_in_map(raw));
            let stance = stance.or(self.stance()).unwrap_or(Stance::Lists);
            let found = self.leading(text, own);
            self.keep_template(raw, own, &found, stance);
            return tally.take_all(line, found, stance);
        }

        if let Some(outcome) = statement::declaration(text, own) {
            return outcome.or_else(|fault| tally.fault(line, fault));
        }
        statement::drop_comments(own);
        let (depth, outer) = (self.open.len(), self.stance());
        self.follow_brackets(text, line);
        let stance = statement::stance(own);
        if self.open.len() > depth || (is_heading(text) && own.iter().all(Token::is_word)) {
            self.enter(stance, raw.len() - raw.trim_start().len(), self.open.len() == depth);
        }
        let Some(first) = own.iter().position(|it| !it.is_word()) else {
            return self.check_syntax(text, own).or_else(|fault| tally.fault(line, fault));
        };
        let in_brackets = in_brackets || opens(&own[..=first]);
        let lead = &own[..first];
        let is_labelled = lead.iter().any(|it| it.text.contains(char::is_alphabetic));
        let is_expected =
            self.habits.is_worded || in_brackets || lead.iter().any(names::is_command);
        if is_labelled
            && (!is_expected
                || (stance.is_none() && !self.habits.is_worded && names::is_prose(text)))
        {
            let cause = format!(
                "{} is text with an address in it, unlike the rows of a list",
                quoted(text)
            );
            return tally.fault(line, Fault::Unclear(cause));
        }
        let is_statement = is_labelled && !own[first].gap.contains(OPENERS);
        // In an enumeration, neighbours are not the ends of a range.
        extents::join_all(
            own,
            if depth > 0 { Neighbour::Unrelated } else { self.habits.neighbour },
        );
        if own.iter().filter(|it| it.is_entry()).count() > 1 {
            statement::verdicts(own).try_for_each(|stance| tally.note_stance(line, stance))?;
        }
        let neutral = if is_statement { Stance::Mentions } else { Stance::Lists };
        let found = statement::entries(text, own, in_brackets);
        let stance = stance.or_else(|| statement::stance_in_map(raw));
        let stance = marks::in_line(text, own).or(stance).or(outer).unwrap_or(neutral);
        self.keep_template(raw, own, &found, stance);
        tally.take_all(line, found, stance)
    }

    fn keep_template(
        &mut self,
        raw: &'a str,
        own: &[Token<'a>],
        found: &Result<Vec<Entry>, Fault>,
        stance: Stance,
    ) {
        let found = found.as_ref().ok().filter(|_| self.habits.neighbour == Neighbour::Unrelated);
        self.template = found.and_then(|found| Template::of(raw, own, found, stance));
    }

    /// The entries that a line begins with. Any further on are part of a remark.
    fn leading(&self, text: &str, own: &[Token]) -> Result<Vec<Entry>, Fault> {
        let (run, remark) = own.split_at(own.iter().take_while(|it| !it.is_word()).count());
        if own[0].gap.contains('!')
            || remark.first().is_some_and(|it| it.is_one_of(&["except", "nomatch"]))
        {
            statement::check_exception(text, own)?;
        }
        let first = own[0].read()?;
        let is_sink = own[0].bare().is_some_and(|it| it.is_unspecified());
        if is_sink && remark.first().is_some_and(Token::is_host_name) {
            return Err(Fault::Junk(format!("{} is a line of a hosts file", quoted(text))));
        }
        if self.habits.enumerates && remark.is_empty() {
            return run.iter().map(Token::read).collect();
        }
        match &run[..run.iter().take_while(|it| it.is_entry()).count()] {
            [_] => Ok(vec![first]),
            [one, other] => extents::prefix_between(one, other)
                .map(|it| vec![it])
                .ok_or_else(|| statement::several(text)),
            _ => Err(statement::several(text)),
        }
    }

    /// Checks that a line without an entry needs none.
    fn check_syntax(&self, text: &str, own: &[Token]) -> Result<(), Fault> {
        if let [name, value] = own
            && value.text.trim_start_matches('/').parse::<u8>().is_ok()
            && names::extent("", name.text, false) == Some(Extent::Length)
        {
            return Err(statement::split_entry(text));
        }
        let befores = std::iter::once("").chain(own.iter().map(|it| it.text));
        let is_dotted = |it: &Token| {
            it.is_host_name()
                || it.text.starts_with(|it: char| it.is_ascii_digit()) && it.text.contains('.')
        };
        let mut stand_ins =
            own.iter().zip(befores).filter(|(_, it)| self.habits.keywords.contains(it));
        if let Some((stand_in, keyword)) = stand_ins.find(|(it, _)| is_dotted(it)) {
            let partial = statement::partial(stand_in).filter(|_| !keyword.is_empty());
            return Err(partial.unwrap_or_else(|| scan::no_entry(stand_in.text)));
        }
        let is_ipsets = own.first().is_some_and(|it| ["create", "flush"].contains(&it.text));
        let is_field = self.habits.has_fields && text.contains(": ") && !names::is_prose(text);
        let is_syntax = self.habits.is_worded
            || !self.open.is_empty()
            || is_ipsets
            || is_field
            || is_heading(text);
        match is_syntax || !text.contains(char::is_alphanumeric) {
            true => Ok(()),
            false => Err(scan::no_entry(text)),
        }
    }

    fn follow_brackets(&mut self, text: &str, line: usize) {
        let mut in_quotes = false;
        for character in text.chars() {
            in_quotes ^= character == '"';
            if !in_quotes && OPENERS.contains(&character) {
                self.open.push(line);
            } else if !in_quotes && CLOSERS.contains(&character) {
                self.open.pop();
            }
        }
        self.section.take_if(|section| self.open.len() < section.depth);
    }

    /// Begins a block. A label ends the block of one that is indented as far.
    fn enter(&mut self, stance: Option<Stance>, indent: usize, is_label: bool) {
        let depth = self.open.len();
        self.section.take_if(|it| is_label && it.depth == depth && indent <= it.indent);
        if let Some(stance) = stance {
            self.section = Some(Section { stance, depth, indent });
        }
    }
}

/// The verdict that follows an entry, as in `192.0.2.1 REJECT spam`.
fn remark_stance(own: &[Token]) -> Option<Stance> {
    // eMule gives each range a level, and lets those above 127 in.
    if let [range, level, ..] = own
        && range.text.contains(" - ")
        && level.gap == " , "
    {
        let allows = level.text.parse::<u8>().ok()? > 127;
        return Some(if allows { Stance::Approves } else { Stance::Denies });
    }
    let is_keyword = |at: usize| at == 1 && !own[at].text.contains(char::is_lowercase);
    let mut words = (1..own.len()).filter(|&at| marks::is_cell(own, at) || is_keyword(at));
    words.find_map(|at| names::stance_of_value(own[at].text))
}
