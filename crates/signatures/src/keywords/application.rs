//! The keywords that ask which protocol a flow speaks.

use super::Keyword::Valued;
use super::Table;
use crate::AppCondition;
use crate::draft::Draft;
use crate::header::APPLICATIONS;
use crate::values::{Parsed, arguments, choice, expected, find, negation, unquoted};

pub const KEYWORDS: Table =
    &[("app-layer-protocol", Valued(protocol)), ("service", Valued(service))];

fn protocol(draft: &mut Draft, value: &str) -> Parsed {
    // A flow has one protocol at a time, so these all ask for the same.
    let modes =
        ["direction", "final", "either", "to_server", "to_client", "exact"].map(|it| (it, ()));
    let (negated, value) = negation(value);
    let mut arguments = arguments(unquoted(value));
    let any_of = arguments.next().unwrap_or_default().split('|').map(|name| match name.trim() {
        "failed" => Ok(None),
        name => choice(name, &APPLICATIONS).map(Some),
    });
    let any_of = any_of.collect::<Parsed<_>>()?;
    arguments.try_for_each(|mode| choice(mode, &modes))?;
    draft.signature.app_conditions.push(AppCondition::Protocol { any_of, negated });
    Ok(())
}

/// A service that is never recognised leaves the decision to the ports, as it does in Snort.
fn service(draft: &mut Draft, value: &str) -> Parsed {
    for name in arguments(value).map(unquoted) {
        if name.is_empty() {
            return Err(expected("names of services", value));
        }
        draft.signature.services.extend(find(name, &APPLICATIONS));
    }
    Ok(())
}
