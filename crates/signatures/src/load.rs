//! Loads a set of files: every statement ends up in the result, or among the refused.

use std::cell::LazyCell;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sanitizer_indicators::{List, Registry};

use crate::dialect::Dialect;
use crate::indicators::Lists;
use crate::limits::{NAME_CHARACTERS, STATEMENT_BYTES, STATEMENTS};
use crate::options::find_sid;
use crate::rule::Parser;
use crate::statements::{Statement, statements};
use crate::{Reason, Refused, Signature, ThresholdConfig, Variables, thresholds};

pub(crate) const CLASSIFICATION_FILE: &str = "classification.config";
pub(crate) const REFERENCE_FILE: &str = "reference.config";

/// What a file holds, going by its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Content {
    Rules,
    Classes,
    References,
    Thresholds,
    Variables,
}

impl Content {
    pub fn of(file_name: &str) -> Self {
        match file_name.to_ascii_lowercase().as_str() {
            CLASSIFICATION_FILE => Self::Classes,
            REFERENCE_FILE => Self::References,
            // Suricata's name, and Snort's.
            "threshold.config" | "threshold.conf" => Self::Thresholds,
            name if name.ends_with(".yaml") || name.ends_with(".yml") => Self::Variables,
            _ => Self::Rules,
        }
    }

    pub fn of_path(path: &str) -> Self {
        Self::of(path.rsplit(['/', '\\']).next().unwrap_or_default())
    }
}

/// The text of a file. It holds rules, unless its name is, or is a path that ends in,
/// `classification.config`, `reference.config`, `threshold.config` or `threshold.conf`, in any case;
/// or it is [YAML](Variables::with_sources); or a rule beside it names it as a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    pub text: Arc<str>,
}

impl Source {
    fn shown_name(&self) -> &str {
        let start = self.name.char_indices().nth_back(NAME_CHARACTERS - 1);
        &self.name[start.map_or(0, |(index, _)| index)..]
    }

    fn content(&self) -> Content {
        Content::of_path(&self.name)
    }

    pub(crate) fn holds_rules(&self) -> bool {
        self.content() == Content::Rules
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loaded {
    /// In the order written. No two have the same gid and sid.
    pub signatures: Vec<Signature>,
    pub refused: Vec<Refused>,
    pub thresholds: ThresholdConfig,
    /// Those that the rules name, in the order of their names.
    pub lists: Vec<Arc<List>>,
}

/// Reads all that can be read. Classes and schemes apply to every rule, wherever their source is.
pub fn load(sources: &[Source], variables: &Variables) -> Loaded {
    let mut loader = Loader::read_all(&Vec::from_iter(sources), variables, Arc::default());
    loader.loaded.lists = loader.parser.lists.all();
    loader.loaded.signatures.shrink_to_fit();
    loader.loaded
}

/// Reads one rule, with the default variables and classes.
pub fn parse(rule: &str) -> Result<Signature, Reason> {
    check_length(rule)?;
    let source = Source { name: String::new(), text: rule.trim().into() };
    Parser::new(&Variables::default()).parse(&source.text, &source, || Dialect::Suricata)
}

fn check_length(statement: &str) -> Result<(), Reason> {
    match statement.len() {
        ..=STATEMENT_BYTES => Ok(()),
        _ => Err(Reason::Limit { what: "bytes in a rule", limit: STATEMENT_BYTES }),
    }
}

pub(crate) struct Loader<'a> {
    pub parser: Parser<'a>,
    pub loaded: Loaded,
    /// By gid and sid: the signature's index, and where it was written.
    pub origins: FxHashMap<(u32, u32), (usize, Place<'a>)>,
    statements: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    /// The index of the source.
    pub source: usize,
    pub file: &'a str,
    pub line: usize,
    pub offset: usize,
}

impl<'a> Place<'a> {
    pub fn of(index: usize, source: &'a Source, statement: &Statement) -> Self {
        Self {
            source: index,
            file: source.shown_name(),
            line: statement.line,
            offset: statement.offset,
        }
    }

    fn refusal(self, sid: Option<u32>, reason: Reason) -> Refused {
        Refused { file: self.file.into(), line: self.line, sid, reason, is_threshold: false }
    }
}

impl<'a> Loader<'a> {
    pub fn read_all(
        sources: &[&'a Source],
        variables: &'a Variables,
        registry: Arc<Registry>,
    ) -> Self {
        let mut loader = Self {
            parser: Parser::new(variables),
            loaded: Loaded::default(),
            origins: FxHashMap::default(),
            statements: 0,
        };
        loader.parser.lists = Lists::new(sources, registry);
        let numbered = sources.iter().enumerate().filter(|(_, source)| {
            source.content() != Content::Variables && !loader.parser.lists.has_file(source)
        });
        let (classes, others): (Vec<_>, Vec<_>) = numbered.partition(|(_, source)| {
            matches!(source.content(), Content::Classes | Content::References)
        });
        for (index, source) in classes.into_iter().chain(others) {
            loader.read(index, source);
        }
        loader
    }

    fn read(&mut self, index: usize, source: &'a Source) {
        let dialect = LazyCell::new(|| Dialect::of_file(&source.text));
        let of_file = source.content();
        for statement in statements(&source.text) {
            let place = Place::of(index, source, &statement);
            let text = &*statement.text;
            if self.statements == STATEMENTS {
                let what = "rules; the rest of the file is not read";
                return self.refuse(place, None, Reason::Limit { what, limit: STATEMENTS });
            }
            self.statements += 1;
            let content =
                if thresholds::is_directive(text) { Content::Thresholds } else { of_file };
            let outcome = check_length(text).and_then(|()| match content {
                Content::Classes => {
                    self.parser.classes.define(text).map_err(Reason::invalid("classification"))
                }
                Content::References => Arc::make_mut(&mut self.parser.schemes)
                    .define(text)
                    .map_err(Reason::invalid("reference")),
                Content::Thresholds => {
                    let addresses = &mut self.parser.headers.addresses;
                    thresholds::configure(&mut self.loaded.thresholds, text, addresses)
                }
                Content::Rules | Content::Variables => {
                    self.parser.parse(text, source, || *dialect).map(|it| self.keep(it, place))
                }
            });
            if let Err(reason) = outcome {
                let is_threshold = content == Content::Thresholds;
                let refused = Refused { is_threshold, ..place.refusal(find_sid(text), reason) };
                self.loaded.refused.push(refused);
            }
        }
    }

    /// Of two signatures with one identity the higher revision stays, or else the first.
    fn keep(&mut self, signature: Signature, mut place: Place<'a>) {
        let signatures = &mut self.loaded.signatures;
        let sid = signature.sid;
        let (index, kept) = match self.origins.entry((signature.gid, sid)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert((signatures.len(), place));
                return signatures.push(signature);
            }
        };
        if signature.rev > signatures[*index].rev {
            signatures[*index] = signature;
            std::mem::swap(kept, &mut place);
        }
        let rev = signatures[*index].rev;
        let reason = Reason::Duplicate { file: kept.file.into(), line: kept.line, rev };
        self.refuse(place, Some(sid), reason);
    }

    pub fn refuse(&mut self, place: Place, sid: Option<u32>, reason: Reason) {
        self.loaded.refused.push(place.refusal(sid, reason));
    }
}
