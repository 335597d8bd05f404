//! Creates, updates and deletes rules in a copy of a policy.

use std::collections::HashMap;
use std::sync::Arc;

use prost_reflect::{DynamicMessage, ReflectMessage};
use sanitizer_api::etag::etag;
use sanitizer_api::v1::rule_write::{self, Write};
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_api::{Failure, convert, schema};
use sanitizer_policy::{Policy, Rule};
use sanitizer_text::quoted;

/// A rule with its etag.
pub fn record(rule: &Rule) -> v1::RuleRecord {
    let rule = convert::rule_to_api(rule);
    v1::RuleRecord { etag: etag(&rule), rule: Some(rule) }
}

pub struct Draft<'a> {
    base: &'a Policy,
    /// A deleted rule leaves a hole, so that the positions stay true.
    rules: Vec<Option<Arc<Rule>>>,
    positions: HashMap<String, usize>,
}

impl<'a> Draft<'a> {
    pub fn of(base: &'a Policy) -> Self {
        let positions = base.rules.iter().map(|rule| rule.name.clone()).zip(0..).collect();
        Self { base, rules: base.rules.iter().cloned().map(Some).collect(), positions }
    }

    pub fn finish(self) -> Policy {
        let Policy { owner, metadata, audit, settings, sets, alert_bans, .. } = self.base;
        let rules = self.rules.into_iter().flatten().collect();
        let mut policy = Policy {
            owner: owner.clone(),
            metadata: metadata.clone(),
            audit: *audit,
            settings: settings.clone(),
            sets: sets.clone(),
            alert_bans: alert_bans.clone(),
            rules,
        };
        policy.name_rules();
        policy
    }

    /// Makes one write. Returns the position of the rule that it leaves, if no rule was deleted before.
    pub fn write(&mut self, write: Write) -> Result<Option<usize>, Failure> {
        match write {
            Write::Create(create) => self.create(create).map(Some),
            Write::Update(update) => self.update(update).map(Some),
            Write::Delete(rule_write::Delete { name, etag }) => {
                let (position, _) = self.find("name", &name, &etag)?;
                self.rules[position] = None;
                self.positions.remove(&name);
                Ok(None)
            }
        }
    }

    pub fn write_all(&mut self, writes: Vec<v1::RuleWrite>) -> Result<(), Failure> {
        for (index, v1::RuleWrite { write }) in writes.into_iter().enumerate() {
            let place = format!("writes[{index}]");
            let write = write.ok_or_else(|| {
                Failure::invalid(&place, "it needs one of create, update and delete")
            })?;
            let kind = match write {
                Write::Create(_) => "create",
                Write::Update(_) => "update",
                Write::Delete(_) => "delete",
            };
            self.write(write).map_err(|failure| failure.within(kind).within(&place))?;
        }
        Ok(())
    }

    fn create(&mut self, create: rule_write::Create) -> Result<usize, Failure> {
        let rule = self.validated(create.rule.unwrap_or_default())?;
        let position = self.rules.len();
        if !rule.name.is_empty() && self.positions.insert(rule.name.clone(), position).is_some() {
            let cause = format!("there is already a rule {}", quoted(&rule.name));
            return Err(Failure::of_field(ErrorReason::RuleExists, "rule.name", cause));
        }
        self.rules.push(Some(rule));
        Ok(position)
    }

    fn update(&mut self, update: rule_write::Update) -> Result<usize, Failure> {
        let given = update.rule.unwrap_or_default();
        let (position, old) = self.find("rule.name", &given.name, &update.etag)?;
        let paths = update.update_mask.unwrap_or_default().paths;
        let new = match paths.as_slice() {
            [] => {
                return Err(Failure::invalid(
                    "update_mask",
                    "name the fields to change, or \"*\" for all",
                ));
            }
            [all] if all == "*" => given,
            _ => {
                let (mut merged, given) = (schema::reflect(&old), schema::reflect(&given));
                for (index, path) in paths.iter().enumerate() {
                    copy_field(&given, &mut merged, path).map_err(|cause| {
                        Failure::invalid(format!("update_mask.paths[{index}]"), cause)
                    })?;
                }
                merged.transcode_to().expect("it is a rule")
            }
        };
        self.rules[position] = Some(self.validated(new)?);
        Ok(position)
    }

    fn validated(&self, rule: v1::Rule) -> Result<Arc<Rule>, Failure> {
        let checked = convert::rule_from_api(rule).and_then(|rule| {
            self.base.validate_sets_of(&rule).map_err(convert::failure)?;
            Ok(Arc::new(rule))
        });
        checked.map_err(|failure| failure.within("rule"))
    }

    fn find(
        &self,
        field: &str,
        name: &str,
        wanted_etag: &str,
    ) -> Result<(usize, v1::Rule), Failure> {
        let found = self
            .positions
            .get(name)
            .and_then(|&position| Some((position, self.rules[position].as_ref()?)));
        let (position, rule) = found.ok_or_else(|| no_such_rule(field, &self.base.owner, name))?;
        let record = record(rule);
        if !wanted_etag.is_empty() && wanted_etag != record.etag {
            let cause =
                format!("the rule {} has changed since it was read; read it again", quoted(name));
            return Err(Failure::of_field(ErrorReason::EtagMismatch, "etag", cause));
        }
        Ok((position, record.rule.unwrap_or_default()))
    }
}

pub fn no_such_rule(field: &str, owner: &str, name: &str) -> Failure {
    Failure::of_field(
        ErrorReason::RuleNotFound,
        field,
        format!("the owner \"{owner}\" has no rule {}", quoted(name)),
    )
}

/// Makes the field at a dotted path in `to` what it is in `from`, set or unset.
fn copy_field(from: &DynamicMessage, to: &mut DynamicMessage, path: &str) -> Result<(), String> {
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let descriptor = from.descriptor();
    let Some(field) = descriptor.get_field_by_name(name) else {
        let known: Vec<_> = descriptor.fields().collect();
        return Err(sanitizer_text::unknown("field", name, known.iter().map(|field| field.name())));
    };
    match rest {
        None if from.has_field(&field) => to.set_field(&field, from.get_field(&field).into_owned()),
        None => to.clear_field(&field),
        Some(rest) => {
            match (from.get_field(&field).as_message(), to.get_field_mut(&field).as_message_mut()) {
                (Some(from), Some(to)) => copy_field(from, to, rest)?,
                _ => return Err(format!("\"{name}\" has no fields of its own")),
            }
        }
    }
    Ok(())
}
