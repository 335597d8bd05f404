//! `PlacementService`.

use sanitizer_abi::steering;
use sanitizer_api::Failure;
use sanitizer_api::v1::placement_service_server::PlacementService;
use sanitizer_api::v1::*;
use tonic::Request;

use super::{Reply, Services, reply};
use crate::access::Caller;
use crate::engine::{self, Kernel, PlacementStatus, PlacementWrite};

const PLACEMENTS: [(steering::Placement, Placement); 4] = [
    (steering::Placement::Off, Placement::Off),
    (steering::Placement::Host, Placement::Host),
    (steering::Placement::Inline, Placement::Inline),
    (steering::Placement::Mirror, Placement::Mirror),
];

#[tonic::async_trait]
impl PlacementService for Services {
    async fn get_placement(
        &self,
        request: Request<GetPlacementRequest>,
    ) -> Reply<GetPlacementResponse> {
        let ((caller, request), io) = (Caller::of(request), self.daemon.packet_io.clone());
        caller.require_unlimited()?;
        let read = move |kernel: &Kernel| {
            PlacementStatus::find(kernel, &io.status(), &request.interface, "interface")
        };
        reply(GetPlacementResponse { placement: Some(self.daemon.read_kernel(read).await?.into()) })
    }

    async fn list_placements(
        &self,
        request: Request<ListPlacementsRequest>,
    ) -> Reply<ListPlacementsResponse> {
        Caller::of(request).0.require_unlimited()?;
        let io = self.daemon.packet_io.clone();
        let read = move |kernel: &Kernel| Ok(PlacementStatus::all(kernel, &io.status()));
        let all = self.daemon.read_kernel(read).await?;
        reply(ListPlacementsResponse { placements: all.into_iter().map(Into::into).collect() })
    }

    async fn update_placement(
        &self,
        request: Request<UpdatePlacementRequest>,
    ) -> Reply<UpdatePlacementResponse> {
        let (caller, UpdatePlacementRequest { placement, validate_only }) = Caller::of(request);
        caller.require_unlimited()?;
        let update = async {
            let write = write_from_api(placement.unwrap_or_default(), validate_only)?;
            self.place(caller, write).await
        };
        let placement = update.await.map_err(|failure| failure.within("placement"))?;
        reply(UpdatePlacementResponse { placement: Some(placement) })
    }

    async fn reset_placement(
        &self,
        request: Request<ResetPlacementRequest>,
    ) -> Reply<ResetPlacementResponse> {
        let (caller, ResetPlacementRequest { interface, etag, validate_only }) =
            Caller::of(request);
        caller.require_unlimited()?;
        let etag = Some(etag).filter(|etag| !etag.is_empty());
        let write =
            PlacementWrite { interface, placement: None, force: false, etag, validate_only };
        reply(ResetPlacementResponse { placement: Some(self.place(caller, write).await?) })
    }
}

impl Services {
    async fn place(
        &self,
        caller: Caller,
        write: PlacementWrite,
    ) -> Result<InterfacePlacement, Failure> {
        let placed = self.write_as(caller, |engine, caller| engine.place(caller.name(), write));
        Ok(placed.await?.into())
    }
}

fn write_from_api(
    message: InterfacePlacement,
    validate_only: bool,
) -> Result<PlacementWrite, Failure> {
    let known = PLACEMENTS.into_iter().find(|(_, known)| *known == message.placement());
    let (placement, _) = known
        .ok_or_else(|| Failure::invalid("placement", "one that this daemon knows is required"))?;
    let InterfacePlacement { interface, force, etag, .. } = message;
    if force && placement != steering::Placement::Mirror {
        return Err(Failure::invalid("force", "only a mirror can be forced"));
    }
    let etag = Some(etag).filter(|etag| !etag.is_empty());
    Ok(PlacementWrite { interface, placement: Some(placement), force, etag, validate_only })
}

impl From<PlacementStatus> for InterfacePlacement {
    fn from(status: PlacementStatus) -> Self {
        let to_api = |placement| {
            PLACEMENTS
                .into_iter()
                .find(|(known, _)| *known == placement)
                .map_or(0, |it| it.1.into())
        };
        let origin = match status.origin {
            engine::PlacementOrigin::Default => PlacementOrigin::Default,
            engine::PlacementOrigin::Flag => PlacementOrigin::Flag,
            engine::PlacementOrigin::Api => PlacementOrigin::Api,
        };
        Self {
            etag: status.etag(),
            interface: status.interface,
            placement: to_api(status.placement),
            force: status.force,
            origin: origin.into(),
            effective_placement: to_api(status.effective),
            note: status.note,
        }
    }
}
