//! `sanitizerd doctor`: judges a survey of the host, and prints what it finds.

mod finding;
mod host;
mod interface;
mod layers;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sanitizer_dataplane::host::{Framing, Interface, Snapshot, pppoe_carriers};
use sanitizer_dataplane::layout::{Layout, Uses};
use sanitizer_dataplane::survey::Survey;
use sanitizer_policy::json;
use sanitizer_text::printable;

use crate::arguments::{DEFAULT_PIN_DIR, XdpMode};
use finding::{Finding, Level};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: sanitizer_cli::Config,
    /// An interface to check; may be repeated [default: every port that is up]
    #[arg(long = "interface", value_name = "IF")]
    interfaces: Vec<String>,
    /// The daemon's --xdp-mode
    #[arg(long, value_name = "MODE", default_value = "auto")]
    xdp_mode: XdpMode,
    /// The daemon's --pin-dir [default: /sys/fs/bpf/sanitizer]
    #[arg(long, value_name = "DIR")]
    pin_dir: Option<PathBuf>,
    /// The daemon runs with --ephemeral
    #[arg(long)]
    ephemeral: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn pin_directory(&self) -> &Path {
        self.pin_dir.as_deref().unwrap_or(Path::new(DEFAULT_PIN_DIR))
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let findings = judge(&Survey::take(arguments.pin_directory())?, arguments);
    let failures = findings.iter().filter(|finding| finding.level == Level::Failure).count();
    let report = if arguments.json {
        json::one_line(&serde_json::json!({"can_filter": failures == 0, "findings": findings}))
    } else {
        for_people(&findings)
    };
    writeln!(std::io::stdout(), "{report}")?;
    ensure!(failures == 0, "{failures} of these findings would stop filtering");
    Ok(())
}

/// The failures around an attached interface that its hooks know nothing of, by their checks.
pub fn problems(host: &Snapshot, name: &str, named: &[String]) -> Vec<(String, String)> {
    let Ok(interface) = host.interface(name) else { return Vec::new() };
    let carriers = pppoe_carriers();
    let failures =
        layers::judge(host, interface, named, &carriers).filter(|it| it.level == Level::Failure);
    let problem = |Finding { check, message, fix, .. }| {
        (check.to_owned(), format!("{message}; {}", fix.unwrap_or_default()))
    };
    failures.map(problem).collect()
}

fn judge(survey: &Survey, arguments: &Arguments) -> Vec<Finding> {
    let mut named = arguments.interfaces.clone();
    if named.is_empty() {
        let is_port =
            |it: &&Interface| it.is_up && it.framing == Framing::Ethernet && interface::is_port(it);
        named.extend(survey.snapshot.interfaces().filter(is_port).map(|it| it.name.clone()));
    }
    named.sort();
    named.dedup();

    let mut findings = host::judge(survey, arguments);
    if named.is_empty() {
        let finding = Finding::warning("interface", "no Ethernet port is up");
        findings.push(finding.fix("name the interface to check with --interface"));
    }
    let layout = Layout::of(&survey.snapshot, named.iter(), &Uses::default());
    for name in &named {
        let own = interface::judge(survey, name, (&named, &layout), arguments);
        findings.extend(own.into_iter().map(|it| Finding { interface: Some(name.clone()), ..it }));
    }
    findings
}

fn for_people(findings: &[Finding]) -> String {
    let mut lines = Vec::new();
    for group in findings.chunk_by(|left, right| left.interface == right.interface) {
        lines.push(group[0].interface.clone().unwrap_or("this host".into()));
        for Finding { level, check, message, fix, .. } in group {
            lines.push(format!("  {level:8} {check:13} {message}"));
            lines.extend(fix.iter().map(|fix| format!("  {:22} fix: {fix}", "")));
        }
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}
