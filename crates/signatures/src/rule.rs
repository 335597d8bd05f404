//! Reads one rule.

use std::sync::Arc;

use crate::classes::Classes;
use crate::dialect::Dialect;
use crate::draft::Draft;
use crate::header::Headers;
use crate::indicators::Lists;
use crate::references::Schemes;
use crate::{Reason, RuleText, Signature, Source, Variables, coherence, keywords, options};

/// What the rules of one load share.
pub struct Parser<'a> {
    pub headers: Headers<'a>,
    pub classes: Classes,
    pub lists: Lists,
    pub schemes: Arc<Schemes>,
}

impl<'a> Parser<'a> {
    pub fn new(variables: &'a Variables) -> Self {
        Self {
            headers: Headers::new(variables),
            classes: Classes::built_in(),
            lists: Lists::default(),
            schemes: Arc::default(),
        }
    }

    /// `source` is the file that the rule stands in.
    pub fn parse(
        &mut self,
        rule: &str,
        source: &Source,
        file_dialect: impl FnOnce() -> Dialect,
    ) -> Result<Signature, Reason> {
        let (header, body) = rule
            .split_once('(')
            .ok_or(Reason::Syntax("this is not a rule: it has no options in parentheses"))?;
        let options = options::split(body)?;
        keywords::check_requirements(&options)?;
        let signature = self.headers.parse(header)?;
        let dialect = Dialect::of_rule(&options, file_dialect);
        let mut draft = Draft::new(signature, dialect, &mut self.classes, &mut self.lists, source);
        for &option in &options {
            keywords::apply(&mut draft, option)?;
        }
        let mut signature = draft.finish()?;
        coherence::settle(&mut signature)?;
        signature.tests_only_reputation = keywords::tests_only_reputation(&signature, &options);
        signature.text = RuleText::new(rule, &source.text, self.schemes.clone());
        Ok(signature)
    }
}
