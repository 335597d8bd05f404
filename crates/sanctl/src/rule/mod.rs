//! `rule`.

mod flags;

use std::collections::HashMap;

use anyhow::{Context as _, Result, ensure};
use sanitizer_api::v1::rule_place::Place;
use sanitizer_api::v1::rule_write::{Create, Delete, Write};
use sanitizer_api::{Client, convert, v1};
use sanitizer_policy::{Rule, json};
use sanitizer_text::quoted;
use serde_json::{Map, Value};

use crate::{Context, output, policy, write};
use flags::Flags;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the rules by position, with their counters
    List,
    /// Print a rule as JSON
    Get { name: String },
    /// Add rules, all or none; behind the others unless told otherwise
    Add {
        /// As in a policy: '{"name": "telnet", "dst_port": 23, "action": "drop"}'
        #[arg(value_name = "JSON", required_unless_present = "action", conflicts_with = "rule")]
        rules: Vec<String>,
        /// Put them in front of the owner's other rules
        #[arg(long)]
        first: bool,
        /// Put them in front of this rule
        #[arg(long, value_name = "NAME", conflicts_with = "first")]
        before: Option<String>,
        #[command(flatten)]
        flags: Box<Flags>,
        #[command(flatten)]
        options: write::Options,
    },
    /// Change some keys of a rule
    Set {
        name: String,
        /// The new values; null removes a key: '{"dst_port": [23, 2323], "src": null}'
        #[arg(value_name = "JSON")]
        changes: String,
        #[command(flatten)]
        options: write::Options,
    },
    /// Delete rules, all or none
    Delete {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        options: write::Options,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::List => list(context).await,
            Self::Get { name } => output::print(&json::write_rule(
                &get(context, &context.connection.open().await?, name).await?.0,
            )),
            Self::Add { rules, first, before, flags, options } => {
                let given = rules.iter().map(|text| Ok(json::read_rule(text)?));
                let mut rules = given.chain(flags.rule()).collect::<Result<Vec<_>>>()?;
                // Each goes in front of the one before it.
                if first {
                    rules.reverse();
                }
                let place = before.map(Place::Before).or(first.then_some(Place::First(true)));
                let place = place.map(|place| v1::RulePlace { place: Some(place) });
                let create = |rule| {
                    Write::Create(Create {
                        rule: Some(convert::rule_to_api(rule)),
                        place: place.clone(),
                    })
                };
                send(context, rules.iter().map(create).collect(), &options).await
            }
            Self::Set { name, changes, options } => set(context, name, &changes, &options).await,
            Self::Delete { names, options } => {
                let delete = |name| Write::Delete(Delete { name, etag: String::new() });
                send(context, names.into_iter().map(delete).collect(), &options).await
            }
        }
    }
}

async fn list(context: &Context) -> Result<()> {
    let policy = policy::download(context, &context.owner(), 0).await?;
    if policy.rules.is_empty() {
        eprintln!("the owner {} has no rules", quoted(&policy.owner));
    }
    if context.output == output::Format::Json {
        return output::print(&json::one_line(
            &policy.rules.iter().map(|rule| json::rule_value(rule)).collect(),
        ));
    }
    let rules = Some(v1::RuleSelection { owner: policy.owner.clone(), limit: Some(u32::MAX) });
    let stats =
        context.connection.open().await?.stats().get_stats(v1::GetStatsRequest { rules }).await?;
    let counted = stats.get_ref().stats.iter().flat_map(|stats| &stats.rules);
    let counted = HashMap::<_, _>::from_iter(counted.map(|it| (&it.name, it)));
    let row = |rule: &Rule| {
        let count = |read: fn(&v1::RuleStats) -> Option<u64>| {
            counted
                .get(&rule.name)
                .and_then(|it| read(it))
                .map_or("-".into(), |count| count.to_string())
        };
        let mut rest = json::rule_value(rule).as_object().cloned().unwrap_or_default();
        rest.retain(|key, _| !["name", "priority", "action"].contains(&key.as_str()));
        [
            rule.name.clone(),
            rule.effective_priority().to_string(),
            rule.action.to_string(),
            count(|it| Some(it.packets)),
            count(|it| Some(it.bytes)),
            count(|it| it.limited_packets),
            json::one_line(&rest.into()),
        ]
    };
    let header = ["NAME", "PRIORITY", "ACTION", "PACKETS", "BYTES", "LIMITED", "RULE"];
    output::print(&output::table(header, policy.rules.iter().map(|rule| row(rule))))
}

/// A rule and its etag.
async fn get(context: &Context, client: &Client, name: String) -> Result<(Rule, String)> {
    let response =
        client.policy().get_rule(v1::GetRuleRequest { owner: context.owner(), name }).await?;
    let v1::RuleRecord { rule, etag } = response.into_inner().record.unwrap_or_default();
    let rule = rule.unwrap_or_default();
    sanitizer_api::etag::check_whole(&rule, &etag)?;
    Ok((convert::rule_from_api(rule)?, etag))
}

async fn set(
    context: &Context,
    name: String,
    changes: &str,
    options: &write::Options,
) -> Result<()> {
    let changes: Map<_, _> =
        serde_json::from_str(changes).context("the changes must be a JSON object")?;
    let client = context.connection.open().await?;
    let (old, etag) = get(context, &client, name).await?;
    let mut keys = json::rule_value(&old).as_object().cloned().unwrap_or_default();
    for (key, value) in changes {
        if value.is_null() {
            // When the command is retried, the key is already gone.
            let is_known =
                keys.shift_remove(&key).is_some() || !options.for_api().request_id.is_empty();
            ensure!(is_known, "the rule has no key {key:?} to remove");
        } else {
            keys.insert(key, value);
        }
    }
    // The place of an error in the merged text would mean nothing to the user.
    let new = json::read_rule(&Value::Object(keys).to_string())
        .map_err(|error| anyhow::anyhow!(error.cause))?;
    ensure!(
        new.name == old.name,
        "a rule cannot be renamed; add it under the new name and delete the old one"
    );

    let request = v1::UpdateRuleRequest {
        owner: context.owner(),
        rule: Some(convert::rule_to_api(&new)),
        update_mask: Some(prost_types::FieldMask { paths: vec!["*".into()] }),
        etag,
        options: Some(options.for_api()),
    };
    options.report(context, client.policy().update_rule(request).await?.into_inner().result)
}

/// A single write goes by its own call, so that the history names the rule.
async fn send(context: &Context, writes: Vec<Write>, options: &write::Options) -> Result<()> {
    let mut service = context.connection.open().await?.policy();
    let (owner, for_api) = (context.owner(), Some(options.for_api()));
    let result = match writes.as_slice() {
        [Write::Create(Create { rule, place })] => {
            service
                .create_rule(v1::CreateRuleRequest {
                    owner,
                    rule: rule.clone(),
                    place: place.clone(),
                    options: for_api,
                })
                .await?
                .into_inner()
                .result
        }
        [Write::Delete(Delete { name, etag })] => {
            let request = v1::DeleteRuleRequest {
                owner,
                name: name.clone(),
                etag: etag.clone(),
                options: for_api,
            };
            service.delete_rule(request).await?.into_inner().result
        }
        _ => {
            let writes =
                writes.into_iter().map(|write| v1::RuleWrite { write: Some(write) }).collect();
            service
                .batch_write_rules(v1::BatchWriteRulesRequest { owner, writes, options: for_api })
                .await?
                .into_inner()
                .result
        }
    };
    options.report(context, result)
}
