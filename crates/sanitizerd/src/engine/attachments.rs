//! Keeps the program on the interfaces that are wanted, as they and the host change.

use sanitizer_api::{ErrorReason, Failure};
use sanitizer_dataplane::Mode;
use sanitizer_dataplane::host::Snapshot;
use sanitizer_policy::Ruleset;

use super::interfaces::{HookContext, Interfaces};
use super::{Engine, InterfaceStatus, Kernel, Problem};
use crate::failure::kernel_failure;
use crate::store::Edit;

impl Engine {
    /// Compiles again if names or addresses that the rules use have changed, then attaches again.
    pub fn follow_host(&mut self) -> Result<(), Failure> {
        let snapshot = Snapshot::take().map_err(kernel_failure)?;
        let (host, enforced) =
            (snapshot.host(), self.handle.kernel().enforced.clone().unwrap_or_default());
        let mut outcome = self.describe_host(&enforced.ruleset, &host);
        let translates_in_vain = self.handle.kernel().dataplane.translates_in_vain();
        if translates_in_vain || host.relevant_to(&enforced.ruleset) != enforced.host {
            outcome = self.enforce_unstored(enforced.ruleset.clone(), &host);
        }
        let problem = outcome.as_ref().err().map(|failure| {
            format!("the rules lag behind the host's interfaces or addresses: {failure}")
        });
        self.handle.set_problem(Problem::Host, problem);
        self.check_syn_cookies(&enforced.ruleset);
        let route_problem = self.handle.kernel().dataplane.route_problem();
        self.report(Problem::Routes, route_problem.as_deref());

        let followed = self.change_interfaces(&snapshot, Interfaces::follow);
        self.check_forwarding(&snapshot);
        outcome.and(followed.map_err(kernel_failure))
    }

    /// The kernel program asks the stack for its cookies, which refuses if they are turned off.
    fn check_syn_cookies(&self, ruleset: &Ruleset) {
        const PROBLEM: &str = "the syn_cookie rules only pass packets, since the host has SYN cookies \
            turned off; run `sysctl net.ipv4.tcp_syncookies=1`";
        let is_off = ruleset.has_syn_cookies() && is_set("ipv4/tcp_syncookies", "0");
        self.report(Problem::SynCookies, is_off.then_some(PROBLEM));
    }

    /// The kernel program asks for a packet's route, and gets none under `force_forwarding` alone.
    fn check_forwarding(&self, snapshot: &Snapshot) {
        const PROBLEM: &str = "forged neighbour discovery can pass the rules and be forwarded, since \
            only force_forwarding is on; run `sysctl net.ipv6.conf.all.forwarding=1`";
        let attached = self.handle.kernel().interfaces.attached(snapshot);
        let is_forced = |name: &str| {
            is_set(&format!("ipv6/conf/{name}/force_forwarding"), "1")
                && is_set(&format!("ipv6/conf/{name}/forwarding"), "0")
        };
        let mut filtered = attached.iter().flat_map(|it| snapshot.with_uppers(it));
        let is_blind =
            is_set("ipv6/conf/lo/forwarding", "0") && filtered.any(|it| is_forced(&it.name));
        self.report(Problem::Forwarding, is_blind.then_some(PROBLEM));
    }

    /// Logs a problem when it begins, and shows it for as long as it lasts.
    pub(super) fn report(&self, kind: Problem, problem: Option<&str>) {
        if let Some(problem) =
            problem.filter(|_| !self.handle.problems.borrow().contains_key(&kind))
        {
            tracing::warn!("{problem}");
        }
        self.handle.set_problem(kind, problem.map(String::from));
    }

    pub fn attach(
        &mut self,
        author: &str,
        name: &str,
        asked: Option<Mode>,
        validate_only: bool,
    ) -> Result<InterfaceStatus, Failure> {
        let snapshot = Snapshot::take().map_err(kernel_failure)?;
        let interface = snapshot.interface(name).map_err(kernel_failure)?;
        // Asking again without a mode keeps the stored one, if that is in force.
        let earlier = self.store.interfaces()?.into_iter().find(|(stored, _)| stored == name);
        let now = self.handle.kernel().interfaces.describe(name).unwrap_or_default();
        let mode =
            asked.or(earlier.and_then(|(_, mode)| mode).filter(|&mode| Some(mode) == now.mode));
        let was_wanted = !now.name.is_empty();
        {
            let Kernel { dataplane, interfaces, .. } = &mut *self.handle.kernel();
            let context =
                HookContext { dataplane, packet_io: &self.packet_io, snapshot: &snapshot };
            interfaces.check(&context, interface, asked)?;
        }
        if validate_only {
            return Ok(InterfaceStatus { name: name.to_owned(), ..now });
        }
        self.change_interfaces(&snapshot, |all, context| all.add(context, name, asked))
            .map_err(kernel_failure)?;
        let saved = self.store.save(&[Edit::Attach(name, mode)]);
        if saved.is_err() && !was_wanted {
            self.change_interfaces(&snapshot, |all, context| all.remove(context, name))
                .map_err(kernel_failure)?;
        }
        saved?;
        tracing::info!(author, interface = name, "attach");
        Ok(self.handle.kernel().interfaces.describe(name).unwrap_or_default())
    }

    pub fn detach(&mut self, author: &str, name: &str, validate_only: bool) -> Result<(), Failure> {
        if self.handle.kernel().interfaces.describe(name).is_none() {
            let cause =
                format!("{} is not one of the daemon's interfaces", sanitizer_text::quoted(name));
            return Err(Failure::of_field(ErrorReason::InterfaceNotFound, "name", cause));
        }
        if !validate_only {
            let snapshot = Snapshot::take().map_err(kernel_failure)?;
            self.store.save(&[Edit::Detach(name)])?;
            self.change_interfaces(&snapshot, |all, context| all.remove(context, name))
                .map_err(kernel_failure)?;
            tracing::info!(author, interface = name, "detach");
        }
        Ok(())
    }

    pub(super) fn change_interfaces<T>(
        &self,
        snapshot: &Snapshot,
        change: impl FnOnce(&mut Interfaces, &mut HookContext) -> T,
    ) -> T {
        let outcome = {
            let Kernel { dataplane, interfaces, .. } = &mut *self.handle.kernel();
            change(interfaces, &mut HookContext { dataplane, packet_io: &self.packet_io, snapshot })
        };
        self.follow_hooks();
        outcome
    }

    /// Brings the status and user space's part up to date, if the hooks have been arranged.
    pub(super) fn follow_hooks(&self) {
        let mut kernel = self.handle.kernel();
        let Kernel { dataplane, interfaces, .. } = &mut *kernel;
        if !dataplane.hooks_mut().take_news() {
            return;
        }
        interfaces.refresh(dataplane);
        *self.handle.interface_problems.lock() = interfaces.problems();
        let (suspicion, hooked) =
            (interfaces.suspected_misspelling(dataplane), dataplane.hooks().hooked());
        drop(kernel);

        let is_new = self.handle.problems.borrow().get(&Problem::Misspelling) != suspicion.as_ref();
        if is_new {
            suspicion.iter().for_each(|suspicion| tracing::error!("{suspicion}"));
            self.handle.set_problem(Problem::Misspelling, suspicion);
        }
        self.packet_io.follow(hooked);
    }
}

/// Whether a sysctl under `net` has this value.
pub(super) fn is_set(name: &str, value: &str) -> bool {
    std::fs::read_to_string(format!("/proc/sys/net/{name}")).is_ok_and(|it| it.trim() == value)
}
