//! Opens a frame: its IP packet, the datagram that a fragment completes, and what a tunnel carries.

use std::net::IpAddr;

use super::Tracker;
use crate::decode::{Datagram, Layer, Vlans, be16};
use crate::defrag::Defragmenter;
use crate::events::{self, Events, event};
use crate::key::FlowKey;
use crate::{FlowState, FlowVerdict, NextStage, Outcome, Packet};

/// The most tunnels and fragmentations around a packet.
const MOST_LAYERS: u8 = 6;

/// The addresses of the innermost packet of a frame, the lower first, and whether that is in a
/// tunnel. Packets that agree in them must go to one tracker.
pub fn innermost_addresses(frame: &[u8]) -> Option<([IpAddr; 2], bool)> {
    let outermost = Layer::frame(frame).decode().ok()??;
    let layers = std::iter::successors(Some(outermost), |it| it.tunnelled()?.decode().ok()?);
    let innermost = layers.take(usize::from(MOST_LAYERS) + 1).last()?;
    let mut addresses = [innermost.source.ip(), innermost.destination.ip()];
    addresses.sort_unstable();
    Some((addresses, innermost.context.depth > 0))
}

pub fn is_fragment(frame: &[u8]) -> bool {
    matches!(Layer::frame(frame).decode(), Ok(Some(datagram)) if datagram.is_fragment())
}

/// The tags that tell a packet's flow from others.
fn vlans_of(packet: &Packet<'_>, datagram: &Datagram<'_>) -> Vlans {
    if packet.separate_vlans { datagram.context.vlans } else { Vlans::default() }
}

impl<S: FlowState> Tracker<S> {
    /// Tracks a packet, and then the one that it carries or completes.
    pub(super) fn layer<N: NextStage<State = S>>(
        &mut self,
        packet: &Packet<'_>,
        layer: Layer<'_>,
        layers: u8,
        next_stage: &mut N,
    ) -> Outcome<N::Bypass> {
        if layers > MOST_LAYERS {
            self.counters.tunnel_depth_hits += 1;
            let packet = Packet { events: &[event!("too_many_layers")], ..*packet };
            let drop = next_stage.lone_packet(&packet, &Datagram::absent(layer));
            return Outcome { drop, ..Outcome::default() };
        }
        let decoded = layer.decode();
        let datagram = decoded.as_ref().ok().and_then(Option::as_ref);
        let is_malformed = decoded.is_err() || datagram.is_some_and(|it| it.is_malformed);
        self.counters.malformed_packets += u64::from(is_malformed && !packet.is_discarded);
        let events = self.events_of(packet, layer, datagram);
        let with_events;
        let packet = if events.is_empty() {
            packet
        } else {
            with_events = Packet { events: &events, ..*packet };
            &with_events
        };
        let Some(&datagram) = datagram else {
            let drop =
                !events.is_empty() && next_stage.lone_packet(packet, &Datagram::absent(layer));
            return Outcome { drop, ..Outcome::default() };
        };
        next_stage.datagram(&datagram);
        if packet.is_discarded {
            return Outcome {
                drop: next_stage.lone_packet(packet, &datagram),
                ..Outcome::default()
            };
        }

        let vlans = vlans_of(packet, &datagram);
        let outcome = match datagram.belongs_to_flow() {
            true => self.flow_packet(packet, &datagram, vlans, next_stage),
            false => Outcome {
                drop: self.lone_packet(packet, &datagram, vlans, next_stage),
                ..Outcome::default()
            },
        };
        // What the kernel knows of this packet's flow says nothing of the one inside.
        let inner_packet = Packet { progress: None, events: &[], missing_bytes: 0, ..*packet };
        let inner = if datagram.is_fragment() {
            self.counters.fragments += 1;
            self.catch_up_at_fragment(packet, &datagram, vlans, next_stage);
            // The rest of a datagram that had been forgotten would pass uninspected.
            let needed = self.fragments.memory() + Defragmenter::cost_of(&datagram);
            if self.settings.fail_closed && packet.inline && needed > self.most_fragment_memory() {
                self.counters.fragment_cap_hits += 1;
                return Outcome { drop: true, ..Outcome::default() };
            }
            let whole = self.fragments.add(&datagram, (vlans, 0), packet.time, &mut self.counters);
            whole.map_or_else(Outcome::default, |whole| {
                // It counts as one packet on the link, and so without IPv6's fragment header.
                let link_header = datagram.ip_header.as_ptr().addr() - layer.bytes.as_ptr().addr();
                let fragment_header = if datagram.source.is_ipv6() { 8 } else { 0 };
                let missing_bytes = packet.missing_bytes + link_header as i32 - fragment_header;
                let inner_packet = Packet { missing_bytes, ..inner_packet };
                let inner = self.layer(&inner_packet, whole.layer(), layers + 1, next_stage);
                Outcome { drop: inner.drop || whole.traits.has_conflict, ..inner }
            })
        } else if let Some(inner) = datagram.tunnelled() {
            self.counters.tunnel_packets += 1;
            self.layer(&inner_packet, inner, layers + 1, next_stage)
        } else {
            return outcome;
        };
        let ruling = outcome.ruling.or(inner.ruling);
        Outcome { drop: outcome.drop || inner.drop, bypass: None, ruling }
    }

    /// The decoder events and the checksums of a layer, as far as they are asked for.
    fn events_of(
        &self,
        packet: &Packet<'_>,
        layer: Layer<'_>,
        datagram: Option<&Datagram<'_>>,
    ) -> Events {
        let mut found = Events::new();
        if self.checks.decoder_events {
            events::of_layer(layer, datagram, &mut found);
            if let Some(fragment) = datagram.filter(|it| it.is_fragment()) {
                found.extend(self.fragments.event_of(fragment, vlans_of(packet, fragment)));
            }
        }
        if let Some(datagram) = datagram.filter(|_| self.checks.checksums) {
            let is_partial = packet.has_partial_checksum || packet.is_discarded;
            events::of_checksums(datagram, is_partial, &mut found);
        }
        found
    }

    /// What the kernel knows of a flow comes with the first fragment, and the whole will need it.
    fn catch_up_at_fragment(
        &mut self,
        packet: &Packet<'_>,
        first: &Datagram<'_>,
        vlans: Vlans,
        next_stage: &mut impl NextStage<State = S>,
    ) {
        let ports = be16(first.rest, 0).zip(be16(first.rest, 2));
        let Some((progress, ports)) = packet.progress.zip(ports) else { return };
        let mut whole = *first;
        whole.source.set_port(ports.0);
        whole.destination.set_port(ports.1);
        let (key, sender) = FlowKey::of(&whole, vlans);
        if let Some(mut entry) = self.take_for(packet, (&key, sender), next_stage) {
            self.reassembly(&mut entry, next_stage).catch_up(sender, &progress);
            self.put_back(entry);
        }
    }

    /// Returns whether to drop the packet. An ICMP error shares the verdict of the flow that it is about.
    fn lone_packet(
        &mut self,
        packet: &Packet<'_>,
        datagram: &Datagram<'_>,
        vlans: Vlans,
        next_stage: &mut impl NextStage<State = S>,
    ) -> bool {
        let related = FlowKey::reported_by(datagram, vlans);
        let Some((mut entry, sender)) = related
            .and_then(|(key, end)| Some((self.take_for(packet, (&key, end), next_stage)?, end)))
        else {
            return next_stage.lone_packet(packet, datagram);
        };
        // Only for records is the kernel sure to punt it.
        if self.checks.records {
            entry.flow.tally.add(sender, packet, datagram);
        }
        let drop = match entry.flow.is_inspected() {
            true => {
                next_stage.related_packet(&entry.flow, &mut entry.state, sender, (packet, datagram))
            }
            false => entry.flow.verdict == FlowVerdict::Drop,
        };
        self.put_back(entry);
        drop
    }
}
