//! `check`, which needs no daemon.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use sanitizer_signatures::{Loaded, Reason, Refused, Variables, files};
use serde_json::{Map, Value, json};

use crate::Context;
use crate::output::{sections, table};
use crate::policy::{File, check_files_are_whole, try_out};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true).multiple(true))]
pub struct Check {
    /// A policy; - for standard input
    #[arg(short, long, value_name = "FILE", group = "input")]
    file: Option<PathBuf>,
    /// Snort or Suricata rules: files, folders' *.rules, or .tar.gz; or a suricata.yaml for its vars
    #[arg(long, value_name = "FILE_OR_DIR", num_args = 1.., group = "input")]
    signatures: Vec<PathBuf>,
    /// Set a variable of the rules, as for the daemon; may be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", requires = "signatures")]
    variables: Vec<String>,
    /// Fail if any signature is refused, and not only if none loads
    #[arg(long, requires = "signatures")]
    strict: bool,
}

/// What a check found, for programs and for people.
struct Findings {
    json: Value,
    text: String,
}

impl Check {
    pub fn run(self, context: &Context) -> Result<()> {
        let policy = self.file.as_deref().map(|file| check_policy(context, file)).transpose()?;
        let loaded = (!self.signatures.is_empty()).then(|| self.load()).transpose()?;

        let (mut members, mut texts) = (Map::new(), Vec::new());
        for Findings { json, text } in policy.into_iter().chain(loaded.as_ref().map(describe)) {
            if let Value::Object(object) = json {
                members.extend(object);
            }
            texts.push(text);
        }
        // The exit status is the answer, even if nobody reads the rest.
        let shown = context.output.show_value(|| members.into(), || sections(texts));
        if let Some(Loaded { signatures, refused, .. }) = &loaded {
            let faulty = refused.iter().filter(|it| !matches!(it.reason, Reason::Unmet(_))).count();
            ensure!(faulty == 0 || !self.strict, "{faulty} were refused");
            ensure!(!signatures.is_empty(), "no signature loads");
        }
        shown
    }

    fn load(&self) -> Result<Loaded> {
        let sources = files::read(&self.signatures)?;
        let variables = Variables::with_sources(&sources, &self.variables);
        let variables = variables.context(Variables::origin(&sources))?;
        variables.warnings().for_each(|warning| eprintln!("warning: --var: {warning}"));
        let loaded = sanitizer_signatures::load(&sources, &variables);
        loaded.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        Ok(loaded)
    }
}

fn check_policy(context: &Context, path: &Path) -> Result<Findings> {
    let policy = File { file: path.to_owned() }.read(context)?;
    check_files_are_whole(&policy, false)?;
    let (rules, (warnings, steps)) = (policy.rules.len(), try_out(&policy)?);
    let listed = warnings.iter().map(|warning| json!({"rule": warning.rule.clone().unwrap_or_default(), "message": warning.message}));
    Ok(Findings {
        json: json!({"owner": policy.owner, "rules": rules, "worst_steps": steps, "warnings": listed.collect::<Vec<_>>()}),
        text: format!(
            "valid: {rules} rules, {} warnings, at most {steps} steps a packet",
            warnings.len()
        ),
    })
}

fn describe(Loaded { signatures, refused, .. }: &Loaded) -> Findings {
    let listed = refused.iter().map(|Refused { file, line, sid, reason, .. }| {
        json!({"file": file, "line": line, "sid": sid, "reason": reason.to_string()})
    });
    let mut by_kind: BTreeMap<_, Vec<_>> = BTreeMap::new();
    refused.iter().for_each(|one| by_kind.entry(one.reason.kind()).or_default().push(one));
    let mut kinds: Vec<_> = by_kind.into_iter().collect();
    kinds.sort_by_key(|(_, all)| std::cmp::Reverse(all.len()));

    let each =
        kinds.iter().flat_map(|(_, all)| all).map(|Refused { file, line, sid, reason, .. }| {
            let sid = sid.map(|sid| sid.to_string()).unwrap_or_default();
            [format!("{file}:{line}"), sid, reason.to_string()]
        });
    let reasons = kinds.iter().map(|(kind, all)| json!({"reason": kind, "count": all.len()}));
    let counted = kinds.iter().map(|(kind, all)| [all.len().to_string(), kind.clone()]);
    Findings {
        json: json!({"loaded": signatures.len(), "refused": listed.collect::<Vec<_>>(), "reasons": reasons.collect::<Vec<_>>()}),
        text: sections([
            table(["PLACE", "SID", "REASON"], each),
            table(["REFUSED", "REASON"], counted),
            format!("{} signatures load, {} refused", signatures.len(), refused.len()),
        ]),
    }
}
