//! What a line or a block says about its entries, as `enabled: false` does in YAML or TOML.
//!
//! A mark may follow the entry that it is about, so the blocks are found before the lines are read.

use std::iter::Peekable;
use std::sync::LazyLock;
use std::vec;

use aho_corasick::AhoCorasick;

use crate::comments::{content, lines};
use crate::names;
use crate::scan::{Token, tokens};
use crate::stance::Stance;

const VERDICT_KEYS: [&str; 2] = ["action", "verdict"];

/// Finds the words that a mark needs. A list without any, as most are, is not searched for blocks.
static MARK_WORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let words = names::withdrawal_words().chain(VERDICT_KEYS).chain([" X ", " XD ", " XI "]);
    AhoCorasick::builder().ascii_case_insensitive(true).build(words).expect("the words are few")
});

/// The mark that a line has for its own entries, as in `192.0.2.1 expired` or `disabled=yes`.
pub fn in_line(text: &str, own: &[Token]) -> Option<Stance> {
    let word = |at: usize| own[at].text.trim_end_matches(':');
    (0..own.len()).filter(|&at| own[at].is_word()).find_map(|at| {
        let is_keyed = at > 0 && (own[at].gap.contains('=') || own[at - 1].text.ends_with(':'));
        let is_alone = is_cell(own, at) || (at == 0 && own.get(1).is_some_and(Token::is_entry));
        let is_key = own[at].text.ends_with(':')
            || own.get(at + 1).map_or(text.ends_with('='), |next| next.gap.contains('='));
        match is_keyed {
            true => names::withdrawal(word(at - 1), word(at)),
            // A verb such as "remove" counts only if it is the line's one word beside the entry.
            false if is_alone && !is_key => names::withdrawal("", word(at))
                .filter(|&it| it == Stance::Withdraws || own.len() == 2),
            false => None,
        }
    })
}

/// Whether a token stands by itself behind an entry, and not in a sentence.
pub fn is_cell(own: &[Token], at: usize) -> bool {
    let is_apart = |it: &Token| !it.gap.trim_matches(' ').is_empty();
    let follows_entry = at > 0 && !own[at - 1].is_word();
    (follows_entry || is_apart(&own[at])) && own.get(at + 1).is_none_or(is_apart)
}

/// A block that has a mark.
struct Span {
    first: usize,
    /// The line behind it.
    end: usize,
    stance: Stance,
}

/// The marks of a text's blocks.
pub struct Marks {
    /// By their first lines, the outer ones first.
    ahead: Peekable<vec::IntoIter<Span>>,
    open: Vec<Span>,
}

impl Marks {
    pub fn of(text: &str) -> Self {
        let mut outline = Outline::default();
        if MARK_WORDS.is_match(text) {
            lines(text).for_each(|(raw, line)| outline.add(raw, line));
        }
        outline.close(Level::default(), usize::MAX);
        outline.spans.sort_by_key(|it| (it.first, usize::MAX - it.end));
        Self { ahead: outline.spans.into_iter().peekable(), open: Vec::new() }
    }

    /// The lines must be asked for in order.
    pub fn at(&mut self, line: usize) -> Option<Stance> {
        while self.open.pop_if(|it| it.end <= line).is_some() {}
        while let Some(span) = self.ahead.next_if(|it| it.first <= line) {
            // Nothing brings an entry back whose outer block is withdrawn.
            let outer = self.open.last().map(|it| it.stance).filter(|it| it.is_out());
            self.open.push(Span { stance: outer.unwrap_or(span.stance), ..span });
        }
        self.open.last().map(|it| it.stance)
    }
}

/// How deep a line lies. The default is that of a `[section]` or a paragraph.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Level {
    brackets: usize,
    column: usize,
    /// YAML's items, and bare entries, may stand in the column of their key.
    is_item: bool,
}

/// A line, and those behind it that lie deeper.
struct Block {
    level: Level,
    first: usize,
    stance: Option<Stance>,
}

#[derive(Default)]
struct Outline {
    open: Vec<Block>,
    spans: Vec<Span>,
    brackets: usize,
    has_sections: bool,
    follows_blank: bool,
    /// Only bare entries have come since a name and a colon.
    follows_label: bool,
}

impl Outline {
    fn add(&mut self, raw: &str, line: usize) {
        let text = content(raw);
        if text.is_empty() {
            self.follows_blank |= raw.trim().is_empty();
            return;
        }
        let column = 1 + raw.bytes().take_while(u8::is_ascii_whitespace).count();
        let (brackets, rest) = (self.follow_brackets(text), text.strip_prefix("- "));
        let is_bare = self.follows_label && tokens(text).next().is_some_and(|it| it.is_entry());
        let level = Level { brackets, column, is_item: rest.is_some() || is_bare };

        let is_section = brackets == 0 && text.starts_with('[') && text.ends_with(']');
        self.has_sections |= is_section;
        let is_paragraph = std::mem::take(&mut self.follows_blank)
            && !self.has_sections
            && !(is_bare && self.open.last().is_some_and(|it| !it.level.is_item))
            && (brackets, column, rest) == (0, 1, None);
        self.follows_label = is_bare || text.ends_with(':');
        if is_section || is_paragraph || text == "---" || self.open.is_empty() {
            self.begin(Level::default(), line);
        }
        if !is_section {
            self.begin(level, line);
        }
        let own = rest.map_or(text, str::trim_start);
        if rest.is_some() {
            let column = column + text.len() - own.len();
            self.begin(Level { brackets, column, is_item: false }, line);
        }
        if !MARK_WORDS.is_match(raw) {
            return;
        }
        match (&mut self.open[..], field_stance(own)) {
            ([.., outer, _], Some(stance)) => {
                outer.stance = outer.stance.filter(|it| it.is_out()).or(Some(stance));
            }
            ([.., block], _) if is_crossed_out(own) => block.stance = Some(Stance::Withdraws),
            ([.., block], _) => block.stance = heading(own).and_then(names::withdrawal_by_name),
            ([], _) => {}
        }
    }

    /// Returns how many brackets are open around the line.
    fn follow_brackets(&mut self, text: &str) -> usize {
        let around = self.brackets.saturating_sub(text.starts_with(['}', ']']).into());
        for byte in text.split('"').step_by(2).flat_map(str::bytes) {
            match byte {
                b'{' | b'[' => self.brackets += 1,
                b'}' | b']' => self.brackets = self.brackets.saturating_sub(1),
                _ => {}
            }
        }
        around
    }

    fn begin(&mut self, level: Level, first: usize) {
        self.close(level, first);
        self.open.push(Block { level, first, stance: None });
    }

    fn close(&mut self, level: Level, end: usize) {
        while let Some(Block { first, stance, .. }) = self.open.pop_if(|it| it.level >= level) {
            self.spans.extend(stance.map(|stance| Span { first, end, stance }));
        }
    }
}

/// What a line that is only a key and its value says about the block around it.
fn field_stance(text: &str) -> Option<Stance> {
    let text = text.strip_prefix("option ").unwrap_or(text);
    let (key, value) = text.split_once([':', '=']).or_else(|| text.split_once(' '))?;
    let [key, value] =
        [key, value].map(|it| it.trim_matches([' ', '\t', '"', '\'', ',', ';', '.']));
    if !key.bytes().all(|it| it.is_ascii_alphabetic() || b"_-".contains(&it)) {
        return None;
    }
    let is_verdict = VERDICT_KEYS.iter().any(|it| key.eq_ignore_ascii_case(it));
    names::withdrawal(key, value).or_else(|| names::stance_of_value(value).filter(|_| is_verdict))
}

/// The name in `name:`, `[name]`, `name = [` or `set name {`.
fn heading(text: &str) -> Option<&str> {
    let (lead, rest) = text.trim_start_matches('[').split_once([':', '=', '{', '[', ']'])?;
    // The colon may be that of an IPv6 address or of a labelled range.
    let is_parted = !text[lead.len()..].starts_with(':') || !rest.starts_with(|it| it != ' ');
    (is_parted && tokens(lead).all(|it| it.is_word()))
        .then(|| lead.split_whitespace().next_back())?
}

/// RouterOS prints a row's flags behind its number, and first an X if it is disabled.
fn is_crossed_out(text: &str) -> bool {
    let mut words = text.split_whitespace();
    words.next().is_some_and(|it| it.parse::<u32>().is_ok())
        && matches!(words.next(), Some("X" | "XD" | "XI"))
}
