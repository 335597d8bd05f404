//! `flow list` and `flow delete`.

use anyhow::Result;
use sanitizer_api::v1;

use crate::output::{end, protocol, table};
use crate::{Context, trace};

const PAGE_SIZE: u32 = 10_000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the connections that fit every option given
    List(Filter),
    /// End those connections: their packets are no longer established
    #[command(arg_required_else_help = true)]
    Delete {
        #[command(flatten)]
        filter: Filter,
        /// Every connection, your own to this host too
        #[arg(long, conflicts_with = "Filter")]
        all: bool,
        /// Count them, but change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    /// A name or a number
    #[arg(long, value_parser = trace::protocol)]
    protocol: Option<u32>,
    /// The address or prefix of the end that began it
    #[arg(long, value_name = "CIDR")]
    src: Option<String>,
    /// That of the other end
    #[arg(long, value_name = "CIDR")]
    dst: Option<String>,
    /// That of either end
    #[arg(long, value_name = "CIDR")]
    address: Option<String>,
    #[arg(long, value_name = "PORT")]
    src_port: Option<u32>,
    #[arg(long, value_name = "PORT")]
    dst_port: Option<u32>,
    /// The port of either end
    #[arg(long)]
    port: Option<u32>,
}

impl From<Filter> for v1::FlowFilter {
    fn from(Filter { protocol, src, dst, address, src_port, dst_port, port }: Filter) -> Self {
        Self { protocol, src, dst, src_port, dst_port, address, port }
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut service = context.connection.open().await?.flows();
        match self {
            Self::List(filter) => {
                let (filter, mut all) = (Some(filter.into()), v1::ListFlowsResponse::default());
                loop {
                    let request = v1::ListFlowsRequest {
                        filter: filter.clone(),
                        page_size: PAGE_SIZE,
                        page_token: all.next_page_token,
                    };
                    let page = service.list_flows(request).await?.into_inner();
                    all.flows.extend(page.flows);
                    all.next_page_token = page.next_page_token;
                    if all.next_page_token.is_empty() {
                        return context.output.show(&all, for_people);
                    }
                }
            }
            Self::Delete { filter, all, dry_run } => {
                let filter = Some(filter.into());
                let request = v1::DeleteFlowsRequest { filter, all, validate_only: dry_run };
                let prefix = if dry_run { "dry run: " } else { "" };
                context.output.show(service.delete_flows(request).await?.get_ref(), |response| {
                    format!("{prefix}flows deleted: {}", response.deleted)
                })
            }
        }
    }
}

fn for_people(list: &v1::ListFlowsResponse) -> String {
    let end = |address: &str, port| end(address, (port != 0).then_some(port));
    let row = |flow: &v1::Flow| {
        let phase = flow.phase().as_str_name().trim_start_matches("FLOW_PHASE_").to_lowercase();
        [
            protocol(flow.protocol),
            end(&flow.src, flow.src_port),
            end(&flow.dst, flow.dst_port),
            if flow.picked_up { format!("{phase}, picked up") } else { phase },
            format!("{}s", flow.age_seconds),
            format!("{}s", flow.expires_in_seconds),
        ]
    };
    table(["PROTOCOL", "FROM", "TO", "PHASE", "AGE", "EXPIRES IN"], list.flows.iter().map(row))
}
