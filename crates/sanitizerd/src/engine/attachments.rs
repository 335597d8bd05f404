//! Keeps the program on the interfaces that are wanted, as they and the host change.

use sanitizer_api::Failure;
use sanitizer_api::v1::{self, ErrorReason};
use sanitizer_dataplane::host::Snapshot;

use super::{Engine, Kernel, Problem, kernel_failure};
use crate::store::Edit;

impl Engine {
    /// Compiles again if names or addresses that the rules use have changed, then attaches again.
    /// Returns whether every interface that exists is attached.
    pub fn follow_host(&mut self) -> Result<bool, Failure> {
        let snapshot = Snapshot::take().map_err(kernel_failure)?;
        let (host, enforced) =
            (snapshot.host(), self.shared.kernel().enforced.clone().unwrap_or_default());
        let mut outcome = self.describe_host(&enforced.ruleset, &host);
        if enforced.ruleset.relevant_part(&host) != enforced.host {
            outcome = self.enforce_unstored(enforced.ruleset.clone(), &host);
        }
        let problem = outcome.as_ref().err().map(|failure| {
            format!("the rules lag behind the host's interfaces or addresses: {failure}")
        });
        self.shared.set_problem(Problem::Host, problem);

        let all_attached = {
            let Kernel { dataplane, interfaces, .. } = &mut *self.shared.kernel();
            interfaces.follow(dataplane, &snapshot)
        };
        let all_inspected = self.follow_attachments(&snapshot);
        outcome.map(|()| all_attached && all_inspected)
    }

    pub fn attach(
        &mut self,
        author: &str,
        request: &v1::AttachInterfaceRequest,
    ) -> Result<v1::Interface, Failure> {
        let (name, snapshot) = (&request.name, Snapshot::take().map_err(kernel_failure)?);
        let interface = snapshot.interface(name).map_err(kernel_failure)?;
        // Asking again without a mode keeps the stored one, if that is in force.
        let earlier = self.store.interfaces()?.into_iter().find(|(stored, _)| stored == name);
        let now = self.shared.kernel().interfaces.describe(name).unwrap_or_default();
        let mode = match (request.mode(), earlier) {
            (v1::XdpMode::Unspecified, Some((_, earlier))) if earlier == now.mode() => earlier,
            (asked, _) => asked,
        };
        let was_wanted = {
            let Kernel { dataplane, interfaces, .. } = &mut *self.shared.kernel();
            let was_wanted = interfaces.describe(name).is_some();
            interfaces.check(dataplane, interface, request.mode())?;
            if request.validate_only {
                return Ok(interfaces
                    .describe(name)
                    .unwrap_or(v1::Interface { name: name.clone(), ..Default::default() }));
            }
            interfaces.add(dataplane, interface, request.mode()).map_err(kernel_failure)?;
            was_wanted
        };
        let saved = self.store.save(&[Edit::Attach(name, mode)]);
        if saved.is_err() && !was_wanted {
            let Kernel { dataplane, interfaces, .. } = &mut *self.shared.kernel();
            interfaces.remove(dataplane, name).map_err(kernel_failure)?;
        }
        saved?;
        tracing::info!(author, interface = name, "attach");
        self.follow_attachments(&snapshot);
        Ok(self.shared.kernel().interfaces.describe(name).unwrap_or_default())
    }

    pub fn detach(
        &mut self,
        author: &str,
        request: &v1::DetachInterfaceRequest,
    ) -> Result<(), Failure> {
        let name = &request.name;
        if self.shared.kernel().interfaces.describe(name).is_none() {
            let cause = format!(
                "{} is not one of the daemon's interfaces",
                sanitizer_policy::text::quoted(name)
            );
            return Err(Failure::of_field(ErrorReason::InterfaceNotFound, "name", cause));
        }
        if !request.validate_only {
            let snapshot = Snapshot::take().map_err(kernel_failure)?;
            self.store.save(&[Edit::Detach(name)])?;
            {
                let Kernel { dataplane, interfaces, .. } = &mut *self.shared.kernel();
                interfaces.remove(dataplane, name).map_err(kernel_failure)?;
            }
            self.follow_attachments(&snapshot);
            tracing::info!(author, interface = name, "detach");
        }
        Ok(())
    }

    /// Has user space take packets from the attached interfaces. Returns whether it can.
    pub(super) fn follow_attachments(&self, snapshot: &Snapshot) -> bool {
        let suspicion = self.shared.kernel().interfaces.suspected_misspelling(snapshot);
        let is_new = self.shared.problems.borrow().get(&Problem::Misspelling) != suspicion.as_ref();
        if is_new {
            suspicion.iter().for_each(|suspicion| tracing::error!("{suspicion}"));
            self.shared.set_problem(Problem::Misspelling, suspicion);
        }
        let attached = self.shared.kernel().interfaces.attached(snapshot);
        self.inspection.follow(attached)
    }
}
