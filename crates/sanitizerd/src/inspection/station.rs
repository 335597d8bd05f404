//! What one interface has in user space: sockets with their workers, a way back, and a tc hook.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use sanitizer_abi::steering::{
    PORT_INLINE_FAILS_CLOSED, PORT_OFFLOAD_FAILS_OPEN, PORT_SEPARATES_VLANS, Placement, Port,
};
use sanitizer_api::v1::{self, Consumer};
use sanitizer_dataplane::host::Interface;
use sanitizer_dataplane::{Error, Hook, Mode, Socket, SocketMeter, SocketOptions, Steering, Tap};

use super::offload::{DEFAULT_RING_SIZE, Offload};
use super::pipeline::Pipeline;
use super::route::{Fates, Route};
use super::worker::Worker;

/// A mirror port's queues share this many buffers. Nothing waits for its verdicts, so a long queue
/// does no harm, and outlasts a burst of new flows.
const MIRROR_BUFFERS: u32 = 32_768;

/// What all stations use.
pub struct Site {
    pub steering: Arc<Steering>,
    pub pipeline: Arc<Pipeline>,
    /// Whether some interface holds packets.
    pub urgent: Arc<AtomicBool>,
}

/// What an interface should have.
pub struct Plan<'a> {
    pub interface: &'a Interface,
    pub mode: Mode,
    pub placement: Placement,
    pub fail_closed: bool,
    pub offload: Option<&'a Offload>,
}

impl Plan<'_> {
    pub fn holds_packets(&self) -> bool {
        self.placement == Placement::Inline
            || (self.offload.is_some() && self.placement != Placement::Mirror)
    }

    pub fn queues(&self) -> u32 {
        match self.offload.map(|offload| offload.settings.queues) {
            _ if matches!(self.placement, Placement::Inline | Placement::Mirror) => {
                self.interface.queues()
            }
            Some(0) => self.interface.queues(),
            Some(first) => self.interface.queues().min(first),
            None => 0,
        }
    }

    fn ring_size(&self) -> u32 {
        let share = MIRROR_BUFFERS / self.queues().next_power_of_two();
        match self.offload {
            Some(offload) => offload.ring_size(),
            None if self.placement == Placement::Mirror => share.max(DEFAULT_RING_SIZE),
            None => DEFAULT_RING_SIZE,
        }
    }

    /// The port, as it is without sockets.
    pub fn port(&self) -> Port {
        let flags = [
            (
                self.offload.is_some_and(|offload| offload.settings.fail_open),
                PORT_OFFLOAD_FAILS_OPEN,
            ),
            (self.fail_closed, PORT_INLINE_FAILS_CLOSED),
            (self.placement == Placement::Mirror, PORT_SEPARATES_VLANS),
        ];
        Port {
            placement: self.placement as u32,
            flags: flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum(),
            ..Default::default()
        }
    }
}

/// Its parts are dropped in the order that they stand in.
#[derive(Default)]
pub struct Station {
    sockets: Vec<(SocketOptions, Arc<SocketMeter>, Worker)>,
    hook: Option<Hook>,
    tap: Option<(Mode, Arc<Tap>)>,
    pub placement: Option<Placement>,
    fates: Arc<Fates>,
}

impl Station {
    /// The lanes of its sockets.
    pub fn lanes(&self) -> Range<u32> {
        let first = self.sockets.first().map_or(0, |(options, ..)| options.lane);
        first..first + self.sockets.len() as u32
    }

    /// Changes what differs from the plan. After a failure the kernel does as it does without sockets.
    pub fn arrange(&mut self, site: &Site, plan: &Plan, lanes: Range<u32>) -> Result<(), Error> {
        let (steering, index) = (&site.steering, plan.interface.index);
        let ring_size = plan.ring_size();
        let options = |(queue, lane)| SocketOptions {
            interface: plan.interface.name.clone(),
            mode: plan.mode,
            queue,
            ring_size,
            lane,
        };
        let wanted: Vec<_> = (0..).zip(lanes).map(options).collect();
        let has_sockets = self.sockets.iter().map(|(options, ..)| options).eq(&wanted);
        if !has_sockets || wanted.is_empty() {
            steering.set_port(index, Some(plan.port()))?;
            self.sockets.clear();
        }
        self.placement = Some(plan.placement);

        self.tap.take_if(|(mode, _)| *mode != plan.mode || !plan.holds_packets());
        if self.tap.take_if(|(_, tap)| !tap.is_up()).is_some() {
            steering.set_port(index, Some(plan.port()))?;
            let interface = &plan.interface.name;
            tracing::warn!(
                interface,
                "the TAP device for its packets is down or gone; making another"
            );
        }
        self.set_route(site, plan);
        if self.tap.is_none() && plan.holds_packets() {
            self.tap = Some((plan.mode, Arc::new(Tap::open(steering, index, plan.mode)?)));
            self.set_route(site, plan);
        }
        if !has_sockets {
            let open = |options: SocketOptions| {
                let socket = Socket::open(steering, options.clone())?;
                Ok((
                    options,
                    socket.meter().clone(),
                    Worker::on_socket(socket, &site.pipeline, &site.urgent)?,
                ))
            };
            self.sockets = wanted.into_iter().map(open).collect::<Result<_, Error>>()?;
        }
        let max_buffers =
            self.sockets.iter().map(|(_, meter, _)| meter.max_buffers).min().unwrap_or(0);
        let (first_lane, lanes) = (self.lanes().start, self.sockets.len() as u32);
        steering.set_port(index, Some(Port { first_lane, lanes, max_buffers, ..plan.port() }))?;

        if !matches!(plan.placement, Placement::Host | Placement::Inline) {
            self.hook = None;
        } else if self.hook.is_none() {
            self.hook = Some(steering.watch_sent(plan.interface)?);
        }
        Ok(())
    }

    fn set_route(&self, site: &Site, plan: &Plan) {
        let route = Route {
            interface: plan.interface.name.clone(),
            placement: plan.placement,
            consumer: plan.offload.map_or(Consumer::Ids, |offload| offload.settings.consumer()),
            fail_open: plan.offload.is_some_and(|offload| offload.settings.fail_open),
            recording: plan.offload.and_then(|offload| offload.recording.clone()),
            tap: self.tap.as_ref().map(|(_, tap)| tap.clone()),
            fates: self.fates.clone(),
        };
        site.pipeline.set_route(plan.interface.index, Some(&Arc::new(route)));
    }

    /// The part of the status that it knows.
    pub fn describe(&self) -> v1::OffloadStatus {
        let socket = |(options, meter, _): &(SocketOptions, Arc<SocketMeter>, Worker)| {
            let drops = meter.drops();
            v1::SocketStatus {
                queue: options.queue,
                ring_size: options.ring_size,
                zero_copy: meter.zero_copy,
                packets: meter.packets(),
                receive_ring_full: drops.receive_ring_full,
                fill_ring_empty: drops.fill_ring_empty,
                invalid_descriptors: drops.invalid_descriptors,
                other_drops: drops.other,
                ring_used: meter.backlog() as u32,
                device: String::new(),
            }
        };
        let placement = match self.placement {
            None | Some(Placement::Off) => v1::Placement::Unspecified,
            Some(Placement::Host) => v1::Placement::Host,
            Some(Placement::Inline) => v1::Placement::Inline,
            Some(Placement::Mirror) => v1::Placement::Mirror,
        };
        v1::OffloadStatus {
            placement: placement.into(),
            sockets: self.sockets.iter().map(socket).collect(),
            fates: self.fates.by_name(),
            ..Default::default()
        }
    }
}
