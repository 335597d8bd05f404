//! `placement`.

use anyhow::Result;
use sanitizer_api::v1;
use sanitizer_text::printable;

use crate::Context;
use crate::output::{table, to_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List each interface's placement, and where it comes from
    List,
    /// Show one interface's
    Get { interface: String },
    /// Put a placement in force, also after a restart
    Set {
        interface: String,
        #[arg(ignore_case = true)]
        placement: Placement,
        /// Make a mirror of an interface that has an address, which cuts that address off
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Go back to what the daemon's --ids says
    Reset {
        interface: String,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// Fail unless the placement still has this etag
    #[arg(long)]
    etag: Option<String>,
    /// Check, but change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Placement {
    /// The IDS gets copies
    Host,
    /// Packets of interest wait for its verdict, so drop signatures drop
    Inline,
    /// For a SPAN or tap port: nothing goes on to the host
    Mirror,
    /// The IDS sees none of the interface's packets
    Off,
}

impl From<Placement> for v1::Placement {
    fn from(placement: Placement) -> Self {
        match placement {
            Placement::Host => Self::Host,
            Placement::Inline => Self::Inline,
            Placement::Mirror => Self::Mirror,
            Placement::Off => Self::Off,
        }
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut service = context.connection.open().await?.placements();
        let (placement, is_dry_run) = match self {
            Self::List => {
                let listed = service.list_placements(v1::ListPlacementsRequest {}).await?;
                return context.output.show(listed.get_ref(), |it| for_people(&it.placements));
            }
            Self::Get { interface } => {
                let request = v1::GetPlacementRequest { interface };
                (service.get_placement(request).await?.into_inner().placement, false)
            }
            Self::Set { interface, placement, force, options: Options { etag, dry_run } } => {
                let placement = Some(v1::InterfacePlacement {
                    interface,
                    placement: v1::Placement::from(placement).into(),
                    force,
                    etag: etag.unwrap_or_default(),
                    ..Default::default()
                });
                let request = v1::UpdatePlacementRequest { placement, validate_only: dry_run };
                (service.update_placement(request).await?.into_inner().placement, dry_run)
            }
            Self::Reset { interface, options: Options { etag, dry_run } } => {
                let etag = etag.unwrap_or_default();
                let request = v1::ResetPlacementRequest { interface, etag, validate_only: dry_run };
                (service.reset_placement(request).await?.into_inner().placement, dry_run)
            }
        };
        context.output.show(&placement.unwrap_or_default(), |it| match is_dry_run {
            true => {
                format!("dry run: the placement of {} can be changed", printable(&it.interface))
            }
            false => for_people(std::slice::from_ref(it)),
        })
    }
}

fn for_people(all: &[v1::InterfacePlacement]) -> String {
    let rows = all.iter().map(|placement| {
        let json = to_json(placement);
        let name = |key: &str| json[key].as_str().unwrap_or("unknown").to_owned();
        [
            placement.interface.clone(),
            name("placement") + if placement.force { ", forced" } else { "" },
            name("origin"),
            name("effective_placement"),
            placement.note.clone(),
        ]
    });
    table(["INTERFACE", "PLACEMENT", "SET BY", "IN EFFECT", "NOTE"], rows)
}
