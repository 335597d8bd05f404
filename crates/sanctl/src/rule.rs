//! `rule`.

use anyhow::{Context as _, Result, ensure};
use sanitizer_api::v1::rule_write::{Create, Delete, Write};
use sanitizer_api::{Client, convert, v1};
use sanitizer_policy::{Rule, json};
use sanitizer_text::quoted;
use serde_json::{Map, Value};

use crate::{Context, output, policy, write};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the rules by position
    List,
    /// Print a rule as JSON
    Get { name: String },
    /// Append rules, all or none
    Add {
        /// As in a policy: '{"name": "telnet", "dst_port": 23, "action": "drop"}'
        #[arg(required = true, value_name = "JSON")]
        rules: Vec<String>,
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
            Self::Add { rules, options } => {
                let create = |text: &String| {
                    Ok(Write::Create(Create {
                        rule: Some(convert::rule_to_api(&json::read_rule(text)?)),
                    }))
                };
                send(context, rules.iter().map(create).collect::<Result<_>>()?, &options).await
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
        eprintln!("the owner {} has no rules", quoted(&context.owner()));
    }
    let row = |rule: &Rule| {
        let mut rest = json::rule_value(rule).as_object().cloned().unwrap_or_default();
        rest.retain(|key, _| !["name", "priority", "action"].contains(&key.as_str()));
        [
            rule.name.clone(),
            rule.effective_priority().to_string(),
            rule.action.to_string(),
            json::one_line(&rest.into()),
        ]
    };
    context.output.show_value(
        || policy.rules.iter().map(|rule| json::rule_value(rule)).collect(),
        || {
            output::table(
                ["NAME", "PRIORITY", "ACTION", "RULE"],
                policy.rules.iter().map(|rule| row(rule)),
            )
        },
    )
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
        [Write::Create(Create { rule })] => {
            service
                .create_rule(v1::CreateRuleRequest { owner, rule: rule.clone(), options: for_api })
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
