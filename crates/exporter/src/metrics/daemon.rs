//! Whether a daemon answers, and what it has in force.

use std::time::SystemTime;

use sanitizer_api::v1::{GetStatusResponse, Limits, SetSummary, XdpMode};

use super::{Metric, Value, counter, gauge, info};
use crate::target::Reading;

pub(super) const SCRAPE: &[Metric<Reading>] = &[
    gauge("up", &[], "Whether the daemon has answered this scrape.", |reading, out| {
        out.set(reading.status.is_some())
    }),
    gauge("scrape_duration_seconds", &[], "How long the daemon took to answer.", |reading, out| {
        out.set(Value::Real(reading.duration.as_secs_f64()))
    }),
    gauge(
        "scrape_collector_success",
        &["collector"],
        "Whether a daemon that is up has given this part of its metrics.",
        |reading, out| reading.parts.iter().for_each(|&(part, came)| out.add(&[part], came)),
    ),
];

pub(super) const STATUS: &[Metric<GetStatusResponse>] = &[
    info("build", &["version"], "The daemon's version.", |status, out| {
        out.add(&[&status.version], true)
    }),
    gauge("start_time_seconds", &[], "When the daemon started, in Unix time.", |status, out| {
        status.start_time.inspect(|time| out.set(Value::Real(time.seconds as f64)));
    }),
    gauge("pinned", &[], "Whether filtering goes on when the daemon stops.", |status, out| {
        out.set(status.pinned)
    }),
    gauge(
        "store_failed",
        &[],
        "Whether the store is damaged, cannot be opened or does not answer.",
        |status, out| out.set(status.store_failed),
    ),
    gauge("problems", &[], "Problems that the daemon's status reports.", |status, out| {
        out.set(status.problems.len() as u64)
    }),
    gauge(
        "interface_attached",
        &["interface"],
        "Whether an interface that should be filtered is.",
        |status, out| {
            for interface in &status.interfaces {
                out.add(&[&interface.name], interface.mode != XdpMode::Unspecified as i32);
            }
        },
    ),
    info(
        "interface",
        &["interface", "mode"],
        "An attached interface's mode; a bond's or a bridge's is its slowest member's.",
        |status, out| {
            for interface in &status.interfaces {
                match interface.mode() {
                    XdpMode::Native => out.add(&[&interface.name, "native"], true),
                    XdpMode::Generic => out.add(&[&interface.name, "generic"], true),
                    XdpMode::Tc => out.add(&[&interface.name, "tc"], true),
                    XdpMode::Unspecified => {}
                }
            }
        },
    ),
    gauge(
        "interface_problem",
        &["interface", "check"],
        "1 while something keeps part of an interface's traffic from the policy; else absent.",
        |status, out| {
            for interface in &status.interfaces {
                interface
                    .problems
                    .keys()
                    .for_each(|check| out.add(&[&interface.name, check], true));
            }
        },
    ),
    gauge("rules", &["state"], "Rules of all owners.", |status, out| {
        let (enforced, audited) = (status.enforced_rule_count, status.audited_rule_count);
        out.add(&["enforced"], enforced);
        out.add(&["audited"], audited);
        out.add(&["disabled"], status.rule_count.saturating_sub(enforced).saturating_sub(audited));
    }),
    gauge(
        "settings_audited",
        &[],
        "Whether the default owner's policy is only counted, and not enforced.",
        |status, out| out.set(status.settings_audited),
    ),
    gauge("table_bytes", &[], "Kernel memory that rules and lists take.", |status, out| {
        out.set(status.table_bytes)
    }),
    counter("commits", &[], "Commits of all owners, which is the revision.", |status, out| {
        out.set(status.revision)
    }),
    gauge(
        "last_commit_timestamp_seconds",
        &["owner"],
        "When an owner's policy last changed, in Unix time.",
        |status, out| {
            for last in &status.owners {
                last.time.inspect(|it| out.add(&[&last.owner], Value::Real(it.seconds as f64)));
            }
        },
    ),
    gauge(
        "last_commit_unconfirmed",
        &["owner"],
        "Whether an owner's last commit waits to be confirmed.",
        |status, out| {
            for last in &status.owners {
                out.add(&[&last.owner], last.confirm_deadline.is_some());
            }
        },
    ),
];

pub(super) const LIMITS: &[Metric<Limits>] = &[
    gauge("rules_limit", &[], "The most rules that there can be.", |limits, out| {
        out.set(limits.rules)
    }),
    gauge(
        "set_entries_limit",
        &["kind"],
        "The most entries of all sets together.",
        |limits, out| {
            out.add(&["listed"], limits.listed_entries);
            out.add(&["added"], limits.added_entries);
            out.add(&["banned"], limits.bans);
        },
    ),
];

pub(super) const SETS: &[Metric<Vec<SetSummary>>] = &[
    gauge("set_entries", &["owner", "set", "kind"], "Entries in a set.", |sets, out| {
        for set in sets {
            out.add(&[&set.owner, &set.name, "listed"], set.listed_count);
            out.add(&[&set.owner, &set.name, "added"], set.added_count);
            out.add(&[&set.owner, &set.name, "banned"], set.banned_count);
        }
    }),
    gauge(
        "set_list_age_seconds",
        &["owner", "set", "source"],
        "The time since a set's list was last loaded or read from its files, changed or not.",
        |sets, out| {
            for set in sets {
                let Some(Ok(time)) = set.load_time.map(SystemTime::try_from) else { continue };
                let source = if set.from_policy { "files" } else { "load" };
                let age = time.elapsed().unwrap_or_default();
                out.add(&[&set.owner, &set.name, source], age.as_secs());
            }
        },
    ),
];
