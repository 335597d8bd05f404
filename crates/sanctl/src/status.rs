//! `status`, `info` and `interface`.

use anyhow::Result;
use sanitizer_api::v1::{self, XdpMode};
use sanitizer_text::printable;

use crate::Context;
use crate::output::{sections, table, time, to_json};

pub async fn status(context: &Context) -> Result<()> {
    let status = context
        .connection
        .open()
        .await?
        .daemon()
        .get_status(v1::GetStatusRequest {})
        .await?
        .into_inner();
    context.output.show(&status, |status| {
        let head = format!(
            "sanitizerd {}, running since {}\nrevision {}: {} rules in {:.1} MB of tables\nfiltering {} when the daemon stops",
            printable(&status.version),
            time(status.start_time),
            status.revision,
            status.rule_count,
            status.table_bytes as f64 / 1e6,
            if status.pinned { "goes on" } else { "ends" },
        );
        let owners = status.owners.iter().map(|last| {
            let waiting = last.confirm_deadline.map(|due| format!("rolls back at {} unless confirmed", time(Some(due))));
            [last.owner.clone(), last.rule_count.to_string(), last.revision.to_string(), last.policy_etag.clone(), waiting.unwrap_or_default()]
        });
        let loads = status.waiting_loads.iter().map(|load| {
            [load.owner.clone(), load.set.clone(), format!("its load rolls back at {} unless confirmed", time(load.confirm_deadline))]
        });
        let warnings = status.signature_warnings.iter().map(|warning| [warning.clone()]);
        let problems = status.problems.iter().map(|problem| [problem.clone()]);
        sections([head, audit_notice(status).unwrap_or_default().into(), interfaces(&status.interfaces), table(["OWNER", "RULES", "REVISION", "ETAG", "NOTE"], owners), table(["OWNER", "SET", "NOTE"], loads), table(["WARNING"], warnings), table(["PROBLEM"], problems)])
    })
}

/// Says so if the host is less protected than its rules suggest.
pub fn audit_notice(status: &v1::GetStatusResponse) -> Option<&'static str> {
    if status.settings_audited {
        return Some("The policy is audited, not enforced");
    }
    (status.audited_rule_count > 0 && status.enforced_rule_count == 0)
        .then_some("All rules are audited, and none is enforced")
}

pub fn mode(interface: &v1::Interface) -> &'static str {
    mode_name(interface.mode())
}

fn mode_name(mode: XdpMode) -> &'static str {
    match mode {
        XdpMode::Native => "native",
        XdpMode::Generic => "generic",
        XdpMode::Tc => "tc",
        XdpMode::Unspecified => "not attached",
    }
}

fn interfaces(interfaces: &[v1::Interface]) -> String {
    let row = |interface: &v1::Interface| {
        [interface.name.clone(), mode(interface).into(), interface.note.clone()]
    };
    // A plain interface's only hook would repeat its row.
    let layered = interfaces.iter().filter(|it| it.hooks.iter().any(|hook| hook.device != it.name));
    let hooks = layered.flat_map(|interface| {
        interface.hooks.iter().map(|hook| {
            [interface.name.clone(), hook.device.clone(), mode_name(hook.mode()).into()]
        })
    });
    sections([
        table(["INTERFACE", "MODE", "NOTE"], interfaces.iter().map(row)),
        table(["INTERFACE", "HOOK ON", "MODE"], hooks),
    ])
}

pub async fn info(context: &Context) -> Result<()> {
    let info = context
        .connection
        .open()
        .await?
        .daemon()
        .get_info(v1::GetInfoRequest {})
        .await?
        .into_inner();
    context.output.show(&info, |info| {
        let limits = to_json(&info.limits.unwrap_or_default());
        let rows = limits
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| [name.clone(), value.to_string()]);
        sections([
            format!("sanitizerd {}", printable(&info.version)),
            table(["LIMIT", "VALUE"], rows),
        ])
    })
}

#[derive(clap::Subcommand)]
pub enum Interface {
    /// List the interfaces and their modes
    List,
    /// Filter an interface from now on
    Attach {
        name: String,
        /// Where the program runs [default: as the daemon's --xdp-mode says]
        #[arg(long, value_name = "MODE", value_parser = ["native", "generic", "tc"])]
        xdp_mode: Option<String>,
        /// Check, but change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Stop filtering an interface
    Detach {
        name: String,
        /// Check, but change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

impl Interface {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut service = context.connection.open().await?.daemon();
        match self {
            Self::List => {
                let listed =
                    service.get_status(v1::GetStatusRequest {}).await?.into_inner().interfaces;
                context
                    .output
                    .show_value(|| listed.iter().map(to_json).collect(), || interfaces(&listed))
            }
            Self::Attach { name, xdp_mode, dry_run } => {
                let mode = xdp_mode.and_then(|mode| {
                    XdpMode::from_str_name(&format!("XDP_MODE_{}", mode.to_uppercase()))
                });
                let request = v1::AttachInterfaceRequest {
                    name,
                    mode: mode.unwrap_or_default().into(),
                    validate_only: dry_run,
                };
                let interface = service
                    .attach_interface(request)
                    .await?
                    .into_inner()
                    .interface
                    .unwrap_or_default();
                context.output.show(&interface, |interface| match dry_run {
                    true => format!("{} can be attached", printable(&interface.name)),
                    false => interfaces(std::slice::from_ref(interface)),
                })
            }
            Self::Detach { name, dry_run } => {
                let done = format!(
                    "{} {}",
                    printable(&name),
                    if dry_run { "can be detached" } else { "is detached" }
                );
                let response = service
                    .detach_interface(v1::DetachInterfaceRequest { name, validate_only: dry_run })
                    .await?;
                context.output.show(response.get_ref(), |_| done)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hooked(name: &str, mode: XdpMode, hooks: &[(&str, XdpMode)]) -> v1::Interface {
        let hook = |&(device, mode): &(&str, XdpMode)| v1::Hook {
            device: device.into(),
            mode: mode.into(),
        };
        let hooks = hooks.iter().map(hook).collect();
        v1::Interface { name: name.into(), mode: mode.into(), hooks, ..Default::default() }
    }

    #[test]
    fn only_an_interface_with_members_has_its_hooks_listed() {
        use XdpMode::{Native, Tc};
        let all = [
            hooked("tun0", Tc, &[("tun0", Tc)]),
            hooked("bond0", Native, &[("bond0", Tc), ("eth0", Native), ("eth1", Native)]),
        ];
        assert_eq!(interfaces(&all[..1]), "INTERFACE  MODE  NOTE\ntun0       tc");
        assert_eq!(
            Vec::from_iter(interfaces(&all).lines()),
            [
                "INTERFACE  MODE    NOTE",
                "tun0       tc",
                "bond0      native",
                "",
                "INTERFACE  HOOK ON  MODE",
                "bond0      bond0    tc",
                "bond0      eth0     native",
                "bond0      eth1     native",
            ]
        );
    }
}
