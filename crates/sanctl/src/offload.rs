//! `offload`.

use anyhow::Result;
use sanitizer_api::v1;
use sanitizer_text::printable;

use crate::Context;
use crate::output::{sections, table, time, to_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each interface's sockets, and what became of their packets
    Status,
    /// Take the packets of offload_af_xdp rules on an interface, or change how
    Start(Start),
    /// Stop that; those rules then drop
    Stop {
        interface: String,
        /// Check, but change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Print a line for each offloaded packet; as JSON, with its bytes
    Watch {
        /// Stop after this many packets
        #[arg(long)]
        count: Option<u64>,
    },
}

#[derive(clap::Args)]
pub struct Start {
    interface: String,
    /// Who gets the packets
    #[arg(long, default_value = "ids")]
    consumer: Consumer,
    /// Only the first so many receive queues [default: all]
    #[arg(long, value_name = "COUNT")]
    queues: Option<u32>,
    /// The buffers in each socket: a power of two [default: 4096]
    #[arg(long, value_name = "COUNT")]
    ring_size: Option<u32>,
    /// Pass the packets that the consumer cannot be asked about, instead of dropping them
    #[arg(long)]
    fail_open: bool,
    /// Where the file stops growing [default: 1 GiB]
    #[arg(long, value_name = "BYTES")]
    max_file_bytes: Option<u64>,
    /// Check, but change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Consumer {
    /// The IDS, whose drop signatures drop
    Ids,
    /// A new pcapng file in the daemon's state directory; the packets go on
    File,
    /// The gRPC client that calls ConsumePackets, and answers for each
    Stream,
    /// Only `offload watch` and its like; the packets go on
    Watch,
}

impl Start {
    fn request(self) -> v1::StartOffloadRequest {
        let consumer = match self.consumer {
            Consumer::Ids => v1::Consumer::Ids,
            Consumer::File => v1::Consumer::File,
            Consumer::Stream => v1::Consumer::Stream,
            Consumer::Watch => v1::Consumer::Watch,
        };
        let settings = v1::OffloadSettings {
            consumer: consumer.into(),
            queues: self.queues.unwrap_or(0),
            ring_size: self.ring_size.unwrap_or(0),
            fail_open: self.fail_open,
            max_file_bytes: self.max_file_bytes.unwrap_or(0),
        };
        v1::StartOffloadRequest {
            interface: self.interface,
            settings: Some(settings),
            validate_only: self.dry_run,
        }
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut service = context.connection.open().await?.offload();
        match self {
            Self::Status => {
                let status = service.get_offload_status(v1::GetOffloadStatusRequest {}).await?;
                context.output.show(status.get_ref(), |status| for_people(&status.interfaces))
            }
            Self::Start(start) => {
                let allowed = start
                    .dry_run
                    .then(|| format!("dry run: {} can offload", printable(&start.interface)));
                let status = service.start_offload(start.request()).await?.into_inner().status;
                let status = status.unwrap_or_default();
                context.output.show(&status, |it| {
                    allowed.unwrap_or_else(|| for_people(std::slice::from_ref(it)))
                })
            }
            Self::Stop { interface, dry_run } => {
                let prefix = if dry_run { "dry run: " } else { "" };
                let done = format!("{prefix}{} no longer offloads", printable(&interface));
                let request = v1::StopOffloadRequest { interface, validate_only: dry_run };
                context.output.show(service.stop_offload(request).await?.get_ref(), |_| done)
            }
            Self::Watch { count } => {
                let mut stream =
                    service.watch_packets(v1::WatchPacketsRequest {}).await?.into_inner();
                for _ in 0..count.unwrap_or(u64::MAX) {
                    let Some(copy) = stream.message().await? else { break };
                    if copy.packets_lost > 0 {
                        eprintln!("warning: {} packets were not read in time", copy.packets_lost);
                    }
                    context.output.show(&copy.packet.unwrap_or_default(), |packet| {
                        format!(
                            "{}  {}  {} bytes",
                            time(packet.time),
                            printable(&packet.interface),
                            packet.frame.len()
                        )
                    })?;
                }
                Ok(())
            }
        }
    }
}

fn for_people(all: &[v1::OffloadStatus]) -> String {
    let interfaces = all.iter().map(|status| {
        let json = to_json(status);
        let name =
            |pointer| json.pointer(pointer).and_then(|it| it.as_str()).unwrap_or("off").to_owned();
        let failing = status.settings.map_or("", |it| if it.fail_open { "open" } else { "closed" });
        let note = if status.problem.is_empty() { &status.file } else { &status.problem };
        [
            status.interface.clone(),
            name("/placement") + if status.ids_fails_closed { ", fails closed" } else { "" },
            name("/settings/consumer"),
            failing.into(),
            note.clone(),
        ]
    });
    let sockets = all.iter().flat_map(|status| {
        status.sockets.iter().map(|socket| {
            let v1::SocketStatus {
                receive_ring_full,
                fill_ring_empty,
                invalid_descriptors,
                other_drops,
                ..
            } = socket;
            [
                match socket.device.as_str() {
                    device if device.is_empty() || device == status.interface => {
                        status.interface.clone()
                    }
                    member => format!("{} ({member})", status.interface),
                },
                socket.queue.to_string(),
                socket.ring_size.to_string(),
                if socket.zero_copy { "zero-copy" } else { "copy" }.into(),
                socket.packets.to_string(),
                format!(
                    "{receive_ring_full}/{fill_ring_empty}/{invalid_descriptors}/{other_drops}"
                ),
            ]
        })
    });
    let fates = all.iter().flat_map(|status| {
        let counted = status.fates.iter().filter(|(_, count)| **count > 0);
        counted.map(|(fate, count)| [status.interface.clone(), fate.clone(), count.to_string()])
    });
    sections([
        table(["INTERFACE", "IDS", "CONSUMER", "FAILS", "NOTE"], interfaces),
        table(
            [
                "INTERFACE",
                "QUEUE",
                "RING",
                "MODE",
                "PACKETS",
                "DROPS: FULL/NO BUFFER/INVALID/OTHER",
            ],
            sockets,
        ),
        table(["INTERFACE", "FATE", "PACKETS"], fates),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_socket_names_the_member() {
        let status = |interface: &str, devices: &[&str]| {
            let socket =
                |&device: &&str| v1::SocketStatus { device: device.into(), ..Default::default() };
            let sockets = devices.iter().map(socket).collect();
            v1::OffloadStatus { interface: interface.into(), sockets, ..Default::default() }
        };
        // An older daemon names no device.
        let text = for_people(&[status("bond0", &["eth0", "eth1"]), status("eth2", &["eth2", ""])]);
        let sockets = text.lines().filter(|line| line.contains("copy"));
        let names: Vec<_> = sockets.filter_map(|line| line.split("  ").next()).collect();
        assert_eq!(names, ["bond0 (eth0)", "bond0 (eth1)", "eth2", "eth2"]);
    }
}
