//! `mitigation`.

use anyhow::Result;
use sanitizer_api::{convert, v1};
use sanitizer_policy::json;
use sanitizer_text::printable;
use serde_json::Value;

use crate::Context;
use crate::output::{sections, time, to_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the rules against the floods that are going on, with their evidence
    List,
    /// Enforce suggested rules, until their flood ends
    Accept(Choice),
    /// Withdraw rules, and leave their traffic alone
    Dismiss(Choice),
}

#[derive(clap::Args)]
pub struct Choice {
    /// [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Check, but change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut service = context.connection.open().await?.floods();
        match self {
            Self::List => list(
                context,
                service.list_mitigations(v1::ListMitigationsRequest {}).await?.into_inner(),
            ),
            Self::Accept(Choice { names, dry_run }) => {
                let request = v1::AcceptMitigationsRequest { names, validate_only: dry_run };
                let response = service.accept_mitigations(request).await?;
                context
                    .output
                    .show(response.get_ref(), |it| outcome("accepted", &it.names, dry_run))
            }
            Self::Dismiss(Choice { names, dry_run }) => {
                let request = v1::DismissMitigationsRequest { names, validate_only: dry_run };
                let response = service.dismiss_mitigations(request).await?;
                context
                    .output
                    .show(response.get_ref(), |it| outcome("dismissed", &it.names, dry_run))
            }
        }
    }
}

fn outcome(done: &str, names: &[String], dry_run: bool) -> String {
    let names = if names.is_empty() { "nothing".into() } else { printable(&names.join(", ")) };
    format!("{}{done} {names}", if dry_run { "dry run: " } else { "" })
}

/// Rules are shown as a policy has them, so that they can be pasted into one.
fn list(context: &Context, response: v1::ListMitigationsResponse) -> Result<()> {
    if response.mode() == v1::MitigationMode::Unspecified {
        eprintln!("the policy has no \"mitigation\"");
    } else if response.learning {
        eprintln!("it is still learning what is usual");
    } else if response.mitigations.is_empty() {
        eprintln!("there is no flood");
    }
    let mut listed = to_json(&response);
    for (index, record) in response.mitigations.iter().enumerate() {
        let rule = convert::rule_from_api(record.rule.clone().unwrap_or_default())?;
        listed["mitigations"][index]["rule"] = json::rule_value(&rule);
    }
    let records =
        response.mitigations.iter().zip(listed["mitigations"].as_array().into_iter().flatten());
    context.output.show_value(
        || listed.clone(),
        || sections(records.map(|(record, shown)| for_people(record, shown))),
    )
}

fn for_people(record: &v1::MitigationRecord, shown: &Value) -> String {
    let v1::Rule { name, description, .. } = record.rule.clone().unwrap_or_default();
    let mut rule = shown["rule"].as_object().cloned().unwrap_or_default();
    rule.retain(|key, _| !["name", "description"].contains(&key.as_str()));
    let usual =
        record.usual_share.map(|share| format!(", and {:.1}% of usual traffic", 100.0 * share));
    let lines = [
        format!(
            "{name}  {} since {}",
            shown["state"].as_str().unwrap_or("unknown"),
            time(record.start_time)
        ),
        format!("  rule      {}", json::one_line(&rule.into())),
        format!("  evidence  {description}"),
        format!(
            "  hits      {} packets a second{}",
            record.packets_per_second,
            usual.unwrap_or_default()
        ),
    ];
    lines.map(|line| printable(&line)).join("\n")
}
