//! `trace`.

use std::net::IpAddr;

use anyhow::Result;
use etherparse::{SlicedPacket, TransportSlice};
use sanitizer_api::convert::Twin;
use sanitizer_api::counters::{Named, PacketVerdict};
use sanitizer_api::v1::{self, trace_packet_request::Packet};
use sanitizer_policy::names::{PROTOCOLS, TCP_FLAGS, look_up, variant};
use sanitizer_policy::{Direction, State};
use sanitizer_text::{printable, quoted};

use crate::Context;
use crate::output::to_json;

#[derive(clap::Args)]
pub struct Trace {
    /// The source address
    #[arg(long, required_unless_present = "frame")]
    src: Option<IpAddr>,
    /// The destination address
    #[arg(long, required_unless_present = "frame")]
    dst: Option<IpAddr>,
    /// A name or a number
    #[arg(long, default_value = "tcp", value_parser = protocol)]
    protocol: u32,
    #[arg(long, value_name = "PORT", default_value_t = 40_000)]
    src_port: u32,
    #[arg(long, value_name = "PORT", default_value_t = 80)]
    dst_port: u32,
    /// in or out
    #[arg(long, default_value = "in", value_parser = |name: &str| variant::<Direction>("direction", name))]
    direction: Direction,
    /// [default: the interface's own at this host's end]
    #[arg(long, value_name = "MAC")]
    src_mac: Option<String>,
    #[arg(long, value_name = "MAC")]
    dst_mac: Option<String>,
    /// The interface that it comes or leaves by [default: the daemon's first]
    #[arg(long, value_name = "IF")]
    interface: Option<String>,
    #[arg(long, value_name = "ID")]
    vlan: Option<u32>,
    /// [default: 64]
    #[arg(long)]
    ttl: Option<u32>,
    #[arg(long, default_value_t = 0)]
    dscp: u32,
    /// Names with commas between them; "" for none [default: syn]
    #[arg(long, value_name = "FLAGS", value_parser = flags)]
    tcp_flags: Option<u32>,
    /// [default: 65535]
    #[arg(long)]
    window: Option<u32>,
    /// Give it an MSS option
    #[arg(long)]
    mss: Option<u32>,
    /// Give it a window-scale option
    #[arg(long, value_name = "SCALE")]
    window_scale: Option<u32>,
    #[arg(long, value_name = "TYPE", default_value_t = 8)]
    icmp_type: u32,
    #[arg(long, value_name = "CODE", default_value_t = 0)]
    icmp_code: u32,
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    payload_bytes: u32,
    /// The start of the payload
    #[arg(long, value_name = "HEX", value_parser = bytes)]
    payload: Option<Bytes>,
    /// new, established, related or invalid [default: as of no known connection]
    #[arg(long, value_parser = |name: &str| variant::<State>("state", name))]
    state: Option<State>,
    /// A whole Ethernet frame, in place of a description
    #[arg(long, value_name = "HEX", value_parser = bytes, conflicts_with_all = ["src", "dst"])]
    frame: Option<Bytes>,
}

#[derive(Clone)]
struct Bytes(Vec<u8>);

fn bytes(text: &str) -> Result<Bytes, hex::FromHexError> {
    hex::decode(text.split_whitespace().collect::<String>()).map(Bytes)
}

pub fn protocol(text: &str) -> Result<u32, String> {
    text.parse().or_else(|_| look_up("protocol", text, PROTOCOLS))
}

fn flags(text: &str) -> Result<u32, String> {
    text.split(',')
        .filter(|name| !name.is_empty())
        .try_fold(0, |bits, name| Ok(bits | look_up("flag", name, TCP_FLAGS)?))
}

impl Trace {
    pub async fn run(self, context: &Context) -> Result<()> {
        let [src, dst] = [self.src, self.dst]
            .map(|address| address.map(|address| address.to_string()).unwrap_or_default());
        let description = v1::PacketDescription {
            src,
            dst,
            protocol: self.protocol,
            src_port: self.src_port,
            dst_port: self.dst_port,
            vlan: self.vlan,
            ttl: self.ttl,
            dscp: self.dscp,
            tcp_flags: self.tcp_flags,
            window: self.window,
            mss: self.mss,
            window_scale: self.window_scale,
            icmp_type: self.icmp_type,
            icmp_code: self.icmp_code,
            payload_bytes: self.payload_bytes,
            payload: self.payload.map(|it| it.0).unwrap_or_default(),
            src_mac: self.src_mac.unwrap_or_default(),
            dst_mac: self.dst_mac.unwrap_or_default(),
        };
        let packet =
            self.frame.map_or(Packet::Description(description), |frame| Packet::Frame(frame.0));
        let request = v1::TracePacketRequest {
            interface: self.interface.unwrap_or_default(),
            packet: Some(packet),
            direction: self.direction.number(),
            state: self.state.map_or(0, Twin::number),
        };
        let response = context.connection.open().await?.trace().trace_packet(request).await?;
        context.output.show(response.get_ref(), for_people)
    }
}

fn answer_in_words(frame: &[u8]) -> &'static str {
    match SlicedPacket::from_ethernet(frame).ok().and_then(|packet| packet.transport) {
        Some(TransportSlice::Tcp(tcp)) if tcp.rst() => "TCP reset",
        Some(TransportSlice::Tcp(_)) => "SYN-ACK with a cookie",
        _ => "ICMP port unreachable",
    }
}

fn for_people(trace: &v1::TracePacketResponse) -> String {
    let mut lines = vec![match trace.rule.as_str() {
        "" => "rule      none".into(),
        name => format!("rule      {} of the owner {}", quoted(name), quoted(&trace.owner)),
    }];
    let named = to_json(trace);
    lines.extend(
        named["operators"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|name| format!("operator  {}", name.as_str().unwrap_or("unknown"))),
    );
    lines.extend(trace.rewrites.iter().map(|rewrite| {
        format!("rewrite   {}: {} -> {}", rewrite.field, rewrite.before, rewrite.after)
    }));
    let audit = trace.audit.clone().unwrap_or_default();
    let audited = named["audit"]["operators"].as_array().into_iter().flatten();
    if trace.state() != v1::ConnectionState::Unspecified {
        lines.insert(0, format!("state     {}", named["state"].as_str().unwrap_or("unknown")));
    }
    lines.extend(audit.rules.iter().map(|rule| {
        format!("audit     rule {} of the owner {}", quoted(&rule.name), quoted(&rule.owner))
    }));
    lines.extend(
        audited.map(|name| format!("audit     would run {}", name.as_str().unwrap_or("unknown"))),
    );
    if !audit.drop_reason.is_empty() {
        lines.push(format!("audit     would drop ({})", audit.drop_reason));
    }
    if !trace.answer.is_empty() {
        lines.push(format!("answer    {}", answer_in_words(&trace.answer)));
    }
    let verdict = PacketVerdict::ALL.iter().find(|verdict| verdict.number() == trace.verdict);
    lines.push(match verdict.unwrap_or(&PacketVerdict::Pass) {
        PacketVerdict::Drop => format!("verdict   drop ({})", trace.drop_reason),
        verdict => format!("verdict   {verdict}"),
    });
    lines.iter().map(|line| printable(line) + "\n").collect()
}
