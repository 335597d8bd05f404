//! Creates, updates and deletes rules in a copy of a policy.

use std::collections::HashMap;
use std::sync::Arc;

use sanitizer_api::etag::rule_etag;
use sanitizer_api::{ErrorReason, Failure, convert};
use sanitizer_policy::{Policy, Rule};
use sanitizer_text::quoted;

/// A write's rule is made only in its turn, so that a batch fails at its first fault, and a stale
/// etag is reported before a bad field.
pub enum RuleWrite {
    Create(Box<dyn FnOnce() -> Result<Rule, Failure> + Send>, Place),
    /// `etag` is the one that the rule must have, unless it is empty.
    Update {
        name: String,
        etag: String,
        edit: RuleEdit,
    },
    Delete {
        name: String,
        etag: String,
    },
}

/// Where a new rule goes among its owner's.
pub enum Place {
    Last,
    First,
    Before(String),
}

/// Makes the new rule from the old one.
type RuleEdit = Box<dyn FnOnce(&Rule) -> Result<Rule, Failure> + Send>;

pub struct Draft<'a> {
    base: &'a Policy,
    /// A deleted rule leaves a hole, so that the positions stay true.
    rules: Vec<Option<Arc<Rule>>>,
    positions: HashMap<String, usize>,
    /// Those positions, in the order in which the rules are to stand.
    order: Vec<usize>,
}

impl<'a> Draft<'a> {
    pub fn of(base: &'a Policy) -> Self {
        let positions = base.rules.iter().map(|rule| rule.name.clone()).zip(0..).collect();
        let rules = Vec::from_iter(base.rules.iter().cloned().map(Some));
        Self { base, order: (0..rules.len()).collect(), rules, positions }
    }

    pub fn finish(mut self) -> Policy {
        let rules = self.order.iter().filter_map(|&position| self.rules[position].take()).collect();
        let mut policy = Policy { rules, ..self.base.head() };
        policy.name_rules();
        policy
    }

    /// Makes one write. Returns the position of the rule that it leaves, if it is the only write.
    pub fn write(&mut self, write: RuleWrite) -> Result<Option<usize>, Failure> {
        match write {
            RuleWrite::Create(make, place) => self.create(make()?, place).map(Some),
            RuleWrite::Update { name, etag, edit } => {
                let (position, old) = self.find("rule.name", &name, &etag)?;
                self.rules[position] = Some(self.validated(edit(old)?)?);
                Ok(Some(position))
            }
            RuleWrite::Delete { name, etag } => {
                let (position, _) = self.find("name", &name, &etag)?;
                self.rules[position] = None;
                self.positions.remove(&name);
                Ok(None)
            }
        }
    }

    pub fn write_all(&mut self, writes: Vec<Result<RuleWrite, Failure>>) -> Result<(), Failure> {
        for (index, write) in writes.into_iter().enumerate() {
            let write = write?;
            let kind = match write {
                RuleWrite::Create(..) => "create",
                RuleWrite::Update { .. } => "update",
                RuleWrite::Delete { .. } => "delete",
            };
            self.write(write)
                .map_err(|failure| failure.within(&format!("writes[{index}].{kind}")))?;
        }
        Ok(())
    }

    fn create(&mut self, mut rule: Rule, place: Place) -> Result<usize, Failure> {
        let (index, priority) = match place {
            Place::Last => (self.order.len(), None),
            Place::First => {
                (0, self.rules.iter().flatten().map(|it| it.effective_priority()).min())
            }
            Place::Before(name) => {
                let (position, next) = self.find("place.before", &name, "")?;
                (
                    self.order.iter().take_while(|&&it| it != position).count(),
                    Some(next.effective_priority()),
                )
            }
        };
        match (rule.priority, priority) {
            (None, Some(next)) if next != rule.effective_priority() => rule.priority = priority,
            (Some(own), Some(next)) if own > next => {
                let cause =
                    format!("with {own} it would come behind a rule with {next}; leave it out");
                return Err(Failure::invalid("rule.priority", cause));
            }
            _ => {}
        }
        let rule = self.validated(rule)?;
        let position = self.rules.len();
        if !rule.name.is_empty() && self.positions.insert(rule.name.clone(), position).is_some() {
            let cause = format!("there is already a rule {}", quoted(&rule.name));
            return Err(Failure::of_field(ErrorReason::RuleExists, "rule.name", cause));
        }
        self.rules.push(Some(rule));
        self.order.insert(index, position);
        Ok(index)
    }

    fn validated(&self, rule: Rule) -> Result<Arc<Rule>, Failure> {
        self.base
            .validate_sets_of(&rule)
            .map_err(|invalid| convert::failure(invalid).within("rule"))?;
        Ok(Arc::new(rule))
    }

    fn find(&self, field: &str, name: &str, wanted_etag: &str) -> Result<(usize, &Rule), Failure> {
        let found = self
            .positions
            .get(name)
            .and_then(|&position| Some((position, self.rules[position].as_ref()?)));
        let (position, rule) = found.ok_or_else(|| no_such_rule(field, &self.base.owner, name))?;

        if !wanted_etag.is_empty() && wanted_etag != rule_etag(rule) {
            let cause =
                format!("the rule {} has changed since it was read; read it again", quoted(name));
            return Err(Failure::of_field(ErrorReason::EtagMismatch, "etag", cause));
        }
        Ok((position, rule))
    }
}

pub fn no_such_rule(field: &str, owner: &str, name: &str) -> Failure {
    Failure::of_field(
        ErrorReason::RuleNotFound,
        field,
        format!("the owner \"{owner}\" has no rule {}", quoted(name)),
    )
}
