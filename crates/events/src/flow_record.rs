//! The members that only a flow's record has, in Suricata 8's form.

use sanitizer_flows::{EndReason, Flow, FlowVerdict, TcpState, Transport};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::eve::timestamp;

const FLAGS: [(&str, u8); 8] = [
    ("syn", 0x02),
    ("fin", 0x01),
    ("rst", 0x04),
    ("psh", 0x08),
    ("ack", 0x10),
    ("urg", 0x20),
    ("ecn", 0x40),
    ("cwr", 0x80),
];

/// Writes ICMP's types, `spi`, `flow` and `tcp`. `transactions` is `flow.tx_cnt`, left out if 0.
pub(crate) fn write<M: SerializeMap>(
    record: &mut M,
    flow: &Flow,
    reason: EndReason,
    transactions: u64,
) -> Result<(), M::Error> {
    let keys = [["icmp_type", "icmp_code"], ["response_icmp_type", "response_icmp_code"]];
    for ([kind_key, code_key], message) in keys.into_iter().zip(flow.icmp_types()) {
        if let Some((kind, code)) = message {
            record.serialize_entry(kind_key, &kind)?;
            record.serialize_entry(code_key, &code)?;
        }
    }
    flow.spi().map_or(Ok(()), |spi| record.serialize_entry("spi", &spi))?;
    record.serialize_entry("flow", &Totals { flow, reason, transactions })?;
    if flow.parties.transport == Some(Transport::Tcp) {
        record.serialize_entry("tcp", &Tcp(flow))?;
    }
    Ok(())
}

struct Totals<'a> {
    flow: &'a Flow,
    reason: EndReason,
    transactions: u64,
}

impl Serialize for Totals<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { flow, reason, transactions } = *self;
        let (summary, mut object) =
            (flow.summary(flow.parties.client), serializer.serialize_map(None)?);
        object.serialize_entry("pkts_toserver", &summary.packets[0])?;
        object.serialize_entry("pkts_toclient", &summary.packets[1])?;
        object.serialize_entry("bytes_toserver", &summary.bytes[0])?;
        object.serialize_entry("bytes_toclient", &summary.bytes[1])?;
        object.serialize_entry("start", &timestamp(summary.start))?;
        object.serialize_entry("end", &timestamp(flow.end()))?;
        object.serialize_entry("age", &(flow.end().as_secs() - summary.start.as_secs()))?;
        object.serialize_entry("state", state_name(flow))?;
        if flow.is_bypassed {
            object.serialize_entry("bypass", "local")?;
        }
        object.serialize_entry("reason", reason_name(reason))?;
        object.serialize_entry("alerted", &flow.has_alerted)?;
        match flow.verdict {
            FlowVerdict::Drop | FlowVerdict::WouldDrop => {
                object.serialize_entry("action", "drop")?
            }
            FlowVerdict::Pass if !flow.is_bypassed => object.serialize_entry("action", "pass")?,
            FlowVerdict::Pass | FlowVerdict::Open => {}
        }
        if flow.connection.as_ref().is_some_and(|it| !it.saw_syn()) {
            object.serialize_entry("exception_policy", &[PickedUp])?;
        }
        if transactions > 0 {
            object.serialize_entry("tx_cnt", &transactions)?;
        }
        object.end()
    }
}

/// How Suricata marks a connection whose SYN it has not seen.
struct PickedUp;

impl Serialize for PickedUp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("target", "stream_midstream"), ("policy", "ignore")])
    }
}

struct Tcp<'a>(&'a Flow);

impl Serialize for Tcp<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (flow, mut object) = (self.0, serializer.serialize_map(None)?);
        let flags = flow.observer.as_ref().map_or([0; 2], |observer| observer.flags());
        let [client, server] = flow.parties.in_order(flags);
        for (key, flags) in
            [("tcp_flags", client | server), ("tcp_flags_ts", client), ("tcp_flags_tc", server)]
        {
            object.serialize_entry(key, &format_args!("{flags:02x}"))?;
        }
        for (key, _) in FLAGS.iter().filter(|(_, bit)| (client | server) & bit != 0) {
            object.serialize_entry(key, &true)?;
        }
        if let Some((state, connection)) = flow.tcp_state().zip(flow.connection.as_ref()) {
            object.serialize_entry("state", tcp_state_name(state))?;
            let [client, server] = flow.parties.in_order(connection.streams.each_ref());
            for (key, _) in
                [("tc_gap", server), ("ts_gap", client)].iter().filter(|it| it.1.has_gap)
            {
                object.serialize_entry(key, &true)?;
            }
            object.serialize_entry("ts_max_regions", &client.most_regions())?;
            object.serialize_entry("tc_max_regions", &server.most_regions())?;
        }
        object.end()
    }
}

fn state_name(flow: &Flow) -> &'static str {
    match flow.tcp_state() {
        _ if flow.is_bypassed => "bypassed",
        None if flow.parties.transport != Some(Transport::Tcp) && flow.is_answered() => {
            "established"
        }
        None | Some(TcpState::SynSent | TcpState::SynReceived) => "new",
        Some(TcpState::LastAck | TcpState::TimeWait | TcpState::Closed) => "closed",
        Some(_) => "established",
    }
}

fn tcp_state_name(state: TcpState) -> &'static str {
    match state {
        TcpState::SynSent => "syn_sent",
        TcpState::SynReceived => "syn_recv",
        TcpState::Established => "established",
        TcpState::FinWait1 => "fin_wait1",
        TcpState::FinWait2 => "fin_wait2",
        TcpState::Closing => "closing",
        TcpState::TimeWait => "time_wait",
        TcpState::CloseWait => "close_wait",
        TcpState::LastAck => "last_ack",
        TcpState::Closed => "closed",
    }
}

fn reason_name(reason: EndReason) -> &'static str {
    match reason {
        EndReason::Timeout => "timeout",
        EndReason::Reuse => "tcp_reuse",
        EndReason::Forced => "forced",
        EndReason::Shutdown => "shutdown",
    }
}
