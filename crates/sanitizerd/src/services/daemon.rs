//! `DaemonService`.

use sanitizer_abi::limits::{MAX_ADDED, MAX_BANS, MAX_LISTED_ENTRIES, MAX_RULES, MAX_SETS};
use sanitizer_api::Failure;
use sanitizer_api::parts::PART_BYTES;
use sanitizer_api::v1::daemon_service_server::DaemonService;
use sanitizer_api::v1::*;
use tonic::Request;

use super::streams::Stream;
use super::{
    MAX_BACKUPS, MAX_MESSAGE_BYTES, MAX_PAGE_SIZE, MAX_STREAMS, MAX_UPLOAD_BYTES, Reply, Services,
    reply,
};
use crate::access::Caller;
use crate::blocking::blocking;
use crate::engine::{
    Engine, InterfaceStatus, Kernel, MAX_HISTORY_BYTES, MAX_HISTORY_ENTRIES, MAX_OWNERS,
};
use crate::store::messages::{mode_from_api, mode_to_api};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[tonic::async_trait]
impl DaemonService for Services {
    type CreateBackupStream = Stream<CreateBackupResponse>;

    async fn get_info(&self, _: Request<GetInfoRequest>) -> Reply<GetInfoResponse> {
        let limits = Limits {
            rules: MAX_RULES as u32,
            owners: MAX_OWNERS as u32,
            message_bytes: MAX_MESSAGE_BYTES as u32,
            upload_bytes: MAX_UPLOAD_BYTES as u32,
            history_entries: MAX_HISTORY_ENTRIES as u32,
            history_bytes: MAX_HISTORY_BYTES as u32,
            request_ids: crate::store::MAX_RECEIPTS,
            page_size: MAX_PAGE_SIZE as u32,
            streams: MAX_STREAMS as u32,
            sets: MAX_SETS as u32,
            listed_entries: MAX_LISTED_ENTRIES as u32,
            added_entries: MAX_ADDED as u32,
            bans: MAX_BANS as u32,
        };
        reply(GetInfoResponse { version: VERSION.into(), limits: Some(limits) })
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        let (caller, _) = Caller::of(request);
        let read = |kernel: &Kernel| {
            let pinned = kernel.dataplane.pins().is_some();
            Ok((
                kernel.enforced.clone().unwrap_or_default(),
                kernel.interfaces.describe_all(),
                pinned,
            ))
        };
        let (enforced, interfaces, pinned) = self.daemon.read_kernel(read).await?;
        let deadlines = self.daemon.engine_handle().waiting_loads.deadlines().into_iter();
        let waiting_loads = deadlines
            .filter(|(set, _)| caller.sees(&set.owner))
            .map(|(set, deadline)| WaitingLoad {
                owner: set.owner,
                set: set.name,
                confirm_deadline: Some(deadline.into()),
            })
            .collect();
        self.daemon.update_losses().await;
        // Problems may quote the policy file, which is the default owner's.
        let (daemon, sees_problems) =
            (self.daemon.clone(), caller.sees(sanitizer_policy::DEFAULT_OWNER));
        let problems =
            if sees_problems { blocking(move || Ok(daemon.problems())).await? } else { Vec::new() };
        let mut signature_warnings = self.daemon.signature_findings().warnings;
        signature_warnings.retain(|_| sees_problems);
        reply(GetStatusResponse {
            version: VERSION.into(),
            start_time: Some(self.daemon.start_time.into()),
            revision: enforced.revision,
            rule_count: enforced.ruleset.rules.len() as u32,
            enforced_rule_count: enforced.ruleset.enforced().count() as u32,
            audited_rule_count: enforced.ruleset.audited().count() as u32,
            settings_audited: enforced.ruleset.audits_settings,
            table_bytes: enforced.table_bytes as u64,
            pinned,
            interfaces: interfaces.into_iter().map(Into::into).collect(),
            owners: self.last_commits(&caller),
            waiting_loads,
            problems,
            signature_warnings,
            store_failed: self.daemon.store.problem().is_some(),
        })
    }

    async fn attach_interface(
        &self,
        request: Request<AttachInterfaceRequest>,
    ) -> Reply<AttachInterfaceResponse> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        XdpMode::try_from(request.mode)
            .map_err(|_| Failure::invalid("mode", "this daemon does not know that mode"))?;
        let attach = move |engine: &mut Engine, caller: &Caller| {
            engine.attach(
                caller.name(),
                &request.name,
                mode_from_api(request.mode),
                request.validate_only,
            )
        };
        let interface = self.write_as(caller, attach).await?;
        reply(AttachInterfaceResponse { interface: Some(interface.into()) })
    }

    async fn detach_interface(
        &self,
        request: Request<DetachInterfaceRequest>,
    ) -> Reply<DetachInterfaceResponse> {
        let (caller, request) = Caller::of(request);
        caller.require_unlimited()?;
        self.write_as(caller, move |engine, caller| {
            engine.detach(caller.name(), &request.name, request.validate_only)
        })
        .await?;
        reply(DetachInterfaceResponse {})
    }

    async fn create_backup(
        &self,
        request: Request<CreateBackupRequest>,
    ) -> Reply<Self::CreateBackupStream> {
        let ((caller, _), store) = (Caller::of(request), self.daemon.store.clone());
        caller.require_unlimited()?;
        let place = self.backups.try_take(true).ok_or_else(|| {
            let cause = format!("{MAX_BACKUPS} backups are being read, which is the limit");
            Failure::new(ErrorReason::LimitExceeded, cause)
        })?;
        let (file, place) = blocking(move || Ok((store.backup()?, place))).await?;
        let size_bytes = file.len() as u64;
        tracing::info!(author = caller.name(), size_bytes, "back up");
        self.stream(caller, |outlet| async move {
            let _place = place;
            for part in file.chunks(PART_BYTES) {
                outlet.send(CreateBackupResponse { content: part.to_vec(), size_bytes }).await?;
            }
            Ok(())
        })
    }
}

impl From<InterfaceStatus> for Interface {
    fn from(InterfaceStatus { name, mode, note, hooks, problems }: InterfaceStatus) -> Self {
        let hook = |(device, mode)| Hook { device, mode: mode_to_api(Some(mode)) };
        let hooks = hooks.into_iter().map(hook).collect();
        Self { name, mode: mode_to_api(mode), note, hooks, problems }
    }
}
