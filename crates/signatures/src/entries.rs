//! Where each rule is written, and a choice among them that includes those that are commented out.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::dialect::Dialect;
use crate::limits::{STATEMENT_BYTES, STATEMENTS};
use crate::load::{Loader, Place};
use crate::statements::{Statement, commented_rules, statements};
use crate::values::unquoted;
use crate::{Action, Loaded, Registry, Signature, Source, Variables, header, keywords, options};

/// A rule that loads, or one that is commented out and so has only been skimmed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The index of its [`Source`].
    pub source: usize,
    pub line: usize,
    offset: usize,
    pub commented: bool,
    pub gid: u32,
    pub sid: u32,
    pub rev: u32,
    pub action: Action,
    pub message: String,
    /// In lower case.
    pub classtype: Option<String>,
}

impl Entry {
    /// The rule with its lines joined, and without the `#` that comments it out.
    pub fn text<'a>(&self, source: &'a Source) -> Cow<'a, str> {
        statements(&source.text[self.offset..]).next().map(|rule| rule.text).unwrap_or_default()
    }

    fn of(signature: &Signature, Place { source, line, offset, .. }: Place) -> Self {
        let &Signature { gid, sid, rev, action, .. } = signature;
        let message = signature.message.clone();
        let classtype = signature.class.as_ref().map(|class| class.name.clone());
        Self { source, line, offset, commented: false, gid, sid, rev, action, message, classtype }
    }

    /// `None` if the comment is not a rule after all.
    fn skim(source: usize, comment: &Statement) -> Option<Self> {
        let (header, body) = comment.text.split_once('(')?;
        let options = options::split(body).ok()?;
        let value = |name| {
            Some(options.iter().find(|option| option.name.eq_ignore_ascii_case(name))?.value)
        };
        let number = |name| unquoted(value(name)?).parse().ok();
        Some(Self {
            source,
            line: comment.line,
            offset: comment.offset,
            commented: true,
            gid: number("gid").unwrap_or(1),
            sid: number("sid")?,
            rev: number("rev").unwrap_or(0),
            action: header::action(header)?,
            message: value("msg").and_then(|text| keywords::text(text).ok()).unwrap_or_default(),
            classtype: value("classtype").map(str::to_ascii_lowercase),
        })
    }
}

/// Like [`load`](crate::load), but gives the signatures for which `is_chosen` holds.
///
/// The entries are of all rules that were not refused, chosen or not. No two have the same gid and
/// sid: a comment gives way to a rule, and to an earlier comment.
pub fn load_chosen(
    sources: &[&Source],
    variables: &Variables,
    registry: Arc<Registry>,
    is_chosen: impl Fn(&Entry) -> bool,
) -> (Loaded, Vec<Entry>) {
    let mut loader = Loader::read_all(sources, variables, registry);
    let signatures = &mut loader.loaded.signatures;
    let place = |signature: &Signature| loader.origins[&(signature.gid, signature.sid)].1;
    let mut entries: Vec<_> = signatures.iter().map(|one| Entry::of(one, place(one))).collect();
    let mut choices = entries.iter().map(&is_chosen);
    signatures.retain(|_| choices.next() == Some(true));

    let mut taken: FxHashSet<_> = loader.origins.keys().copied().collect();
    for (index, source) in sources.iter().enumerate().filter(|(_, source)| source.holds_rules()) {
        if loader.parser.lists.has_file(source) {
            continue;
        }
        let dialect = LazyCell::new(|| Dialect::of_file(&source.text));
        for comment in commented_rules(&source.text) {
            let fits = comment.text.len() <= STATEMENT_BYTES && taken.len() < STATEMENTS;
            let entry = fits.then(|| Entry::skim(index, &comment)).flatten();
            let Some(entry) = entry.filter(|entry| taken.insert((entry.gid, entry.sid))) else {
                continue;
            };
            if is_chosen(&entry) {
                match loader.parser.parse(&comment.text, source, || *dialect) {
                    Ok(signature) => loader.loaded.signatures.push(signature),
                    Err(reason) => {
                        loader.refuse(Place::of(index, source, &comment), Some(entry.sid), reason);
                        continue;
                    }
                }
            }
            entries.push(entry);
        }
    }
    loader.loaded.signatures.shrink_to_fit();
    loader.loaded.lists = loader.parser.lists.all();
    (loader.loaded, entries)
}
