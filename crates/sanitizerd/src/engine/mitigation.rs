//! The commits of the rules that the daemon makes against floods.

use sanitizer_api::{ErrorReason, Failure};
use sanitizer_dataplane::Mode;
use sanitizer_dataplane::host::Kind;
use sanitizer_floods::Circumstances;
use sanitizer_policy::{
    DEFAULT_OWNER, MITIGATION_OWNER, Mitigation, MitigationMode, Policy, Tracking,
};

use super::commit::current_host;
use super::{Change, Engine, Problem, Write};
use crate::failure::kernel_failure;
use crate::floods::Floods;

impl Engine {
    /// Tells the mitigation of the policy's settings and of the host.
    pub fn configure_mitigation(&self, floods: &Floods) -> Result<(), Failure> {
        let state = self.state();
        let default = state.owner(DEFAULT_OWNER).policy.clone();
        let wanted = |given: Mitigation| {
            let mode =
                if default.audit == Some(true) { MitigationMode::Suggest } else { given.mode };
            Ok::<_, Failure>((Mitigation { mode, ..given }, self.circumstances(&default)?))
        };
        floods.configure(
            default.settings.mitigation.map(wanted).transpose()?,
            &state.owner(MITIGATION_OWNER).policy,
        );
        Ok(())
    }

    /// The SYN proxy has to see both directions, and a veth may lose what XDP sends back.
    fn circumstances(&self, default: &Policy) -> Result<Circumstances, Failure> {
        let hooked = self.handle.kernel().dataplane.hooks().hooked();
        let loses_answers =
            hooked.iter().any(|it| it.device.kind == Kind::Veth && it.mode == Mode::Native);
        Ok(Circumstances {
            addresses: current_host()?.addresses.iter().map(|it| it.addr()).collect(),
            gateways: sanitizer_dataplane::gateways().map_err(kernel_failure)?,
            // A kernel without the modules that list sockets leaves the ports that were learned.
            open_ports: sanitizer_dataplane::open_ports().unwrap_or_default(),
            can_challenge: !loses_answers && default.settings.tracking != Some(Tracking::Loose),
        })
    }

    /// Puts the mitigation's rules in force, or withdraws them.
    pub fn mitigate(&mut self, floods: &Floods) -> Result<(), Failure> {
        let (wanted, before) = (floods.policy(), self.state().owner(MITIGATION_OWNER));
        let is_on = floods.mitigator().is_some();
        let outcome = if before.policy.automatic || before.is_empty() {
            self.replace_measures(wanted, &before.policy)
        } else if is_on {
            let cause = format!(
                "the owner \"{MITIGATION_OWNER}\" has a policy that the daemon has not made; give that another owner"
            );
            Err(Failure::new(ErrorReason::OwnerIsAutomatic, cause))
        } else {
            Ok(())
        };
        let problem = match &outcome {
            Err(failure) => Some(format!("the rules against floods cannot be changed: {failure}")),
            Ok(()) => limits_of(&self.state().owner(MITIGATION_OWNER).policy),
        };
        self.report(Problem::Mitigation, problem.as_deref());
        outcome
    }

    fn replace_measures(&mut self, wanted: Policy, before: &Policy) -> Result<(), Failure> {
        if wanted == *before {
            return Ok(());
        }
        let new = wanted.rules.iter().filter(|rule| !before.rules.contains(rule));
        let news = Vec::from_iter(new.map(|it| format!("{}: {}", it.name, it.description)));
        self.write(Write::new(MITIGATION_OWNER, MITIGATION_OWNER, Change::Mitigate(wanted)))?;
        news.iter().for_each(|rule| tracing::warn!("a flood is met with the rule {rule}"));
        Ok(())
    }
}

/// Under a limit good packets are lost too.
fn limits_of(policy: &Policy) -> Option<String> {
    let limits = policy.rules.iter().filter(|rule| policy.automatic && rule.limit.is_some());
    let all = Vec::from_iter(limits.map(|rule| format!("{}: {}", rule.name, rule.description)));
    (!all.is_empty())
        .then(|| format!("a flood is only limited, by the rule {}", all.join("; and by ")))
}

/// Only the daemon writes an automatic policy, or over one.
pub(super) fn check_not_automatic(before: &Policy, after: &Policy) -> Result<(), Failure> {
    if !before.automatic && !after.automatic {
        return Ok(());
    }
    let cause = "automatic rules are the daemon's own, against a flood; withdraw them with `sanctl mitigation dismiss`, and give your own rules another owner";
    Err(Failure::new(ErrorReason::OwnerIsAutomatic, cause))
}
