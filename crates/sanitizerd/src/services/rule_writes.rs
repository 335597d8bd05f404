//! Reads the messages that create, update and delete a rule.

use prost_reflect::{DynamicMessage, ReflectMessage};
use sanitizer_api::v1::{self, rule_place, rule_write};
use sanitizer_api::{Failure, convert, schema};
use sanitizer_policy::Rule;

use crate::engine::{Place, RuleWrite};

pub fn create(rule_write::Create { rule, place }: rule_write::Create) -> RuleWrite {
    let place = match place.and_then(|it| it.place) {
        None | Some(rule_place::Place::First(false)) => Place::Last,
        Some(rule_place::Place::First(true)) => Place::First,
        Some(rule_place::Place::Before(name)) => Place::Before(name),
    };
    RuleWrite::Create(Box::new(|| rule_from_api(rule.unwrap_or_default())), place)
}

pub fn update(rule_write::Update { rule, update_mask, etag }: rule_write::Update) -> RuleWrite {
    let (given, paths) = (rule.unwrap_or_default(), update_mask.unwrap_or_default().paths);
    let name = given.name.clone();
    let edit = move |old: &Rule| rule_from_api(merge(old, given, &paths)?);
    RuleWrite::Update { name, etag, edit: Box::new(edit) }
}

pub fn batch(writes: Vec<v1::RuleWrite>) -> Vec<Result<RuleWrite, Failure>> {
    let read = |(index, v1::RuleWrite { write })| match write {
        Some(rule_write::Write::Create(message)) => Ok(create(message)),
        Some(rule_write::Write::Update(message)) => Ok(update(message)),
        Some(rule_write::Write::Delete(rule_write::Delete { name, etag })) => {
            Ok(RuleWrite::Delete { name, etag })
        }
        None => Err(Failure::invalid(
            format!("writes[{index}]"),
            "it needs one of create, update and delete",
        )),
    };
    writes.into_iter().enumerate().map(read).collect()
}

fn rule_from_api(message: v1::Rule) -> Result<Rule, Failure> {
    convert::rule_from_api(message).map_err(|failure| failure.within("rule"))
}

/// The old rule, with the fields of `given` that an update mask's `paths` name.
fn merge(old: &Rule, given: v1::Rule, paths: &[String]) -> Result<v1::Rule, Failure> {
    match paths {
        [] => Err(Failure::invalid("update_mask", "name the fields to change, or \"*\" for all")),
        [all] if all == "*" => Ok(given),
        _ => {
            let mut merged = schema::reflect(&convert::rule_to_api(old));
            let given = schema::reflect(&given);
            for (index, path) in paths.iter().enumerate() {
                copy_field(&given, &mut merged, path).map_err(|cause| {
                    Failure::invalid(format!("update_mask.paths[{index}]"), cause)
                })?;
            }
            Ok(merged.transcode_to().expect("it is a rule"))
        }
    }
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
