//! What one device has in user space: sockets with their workers, a way back, and a tc hook.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use sanitizer_abi::steering::{PORT_REASSEMBLES, PORT_TAKES_COPIES, Port};
use sanitizer_dataplane::host::Kind;
use sanitizer_dataplane::{Error, Hooked, Mode, Socket, SocketOptions, Steering, Tap, TcHook};

use super::pipeline::Pipeline;
use super::plan::{DevicePlan, InterfacePlan};
use super::route::{HeldVerdicts, Route};
use super::status::SocketIo;
use super::worker::Worker;
use crate::model::Consumer;

/// What all devices use.
pub struct Resources {
    pub steering: Arc<Steering>,
    pub pipeline: Arc<Pipeline>,
    /// Whether some interface holds packets.
    pub urgent: Arc<AtomicBool>,
    /// By the name of the interface.
    pub verdicts: BTreeMap<String, Arc<HeldVerdicts>>,
}

/// The fields are dropped in this order: the workers end before their way back goes.
#[derive(Default)]
pub struct DeviceIo {
    sockets: Vec<(SocketIo, Worker)>,
    hook: Option<TcHook>,
    tap: Option<(Mode, Arc<Tap>)>,
    routes: Vec<(u32, Arc<Route>)>,
}

impl DeviceIo {
    /// The lanes of its sockets.
    pub fn lanes(&self) -> Range<u32> {
        let first = self.sockets.first().map_or(0, |(socket, _)| socket.options.lane);
        first..first + self.sockets.len() as u32
    }

    /// Changes what differs from the plan. After a failure the kernel does as it does without sockets.
    pub fn arrange(
        &mut self,
        resources: &Resources,
        plan: &DevicePlan,
        lanes: Range<u32>,
    ) -> Result<(), Error> {
        let (steering, device, mode) = (&resources.steering, &plan.hooked.device, plan.hooked.mode);
        let (ring_size, mut idle) = (plan.ring_size(), plan.own.port());
        idle.flags |= if plan.reassembles() { PORT_REASSEMBLES } else { 0 };
        let options = |(queue, lane)| SocketOptions {
            interface: device.name.clone(),
            mode,
            queue,
            zero_copy: plan.zero_copy,
            ring_size,
            lane,
        };
        let wanted: Vec<_> = (0..).zip(lanes).map(options).collect();
        let has_sockets = self.sockets.iter().map(|(socket, _)| &socket.options).eq(&wanted);

        // Only generic mode wants a header in front of the frames that return.
        let fits =
            |old: Mode| plan.needs_tap() && (old == Mode::Generic) == (mode == Mode::Generic);
        let is_down = self.tap.as_ref().is_some_and(|(_, tap)| !tap.is_up());
        if is_down {
            let interface = plan.own.name;
            tracing::warn!(
                interface,
                "the TAP device for its packets is down or gone; making another"
            );
        }
        let old_tap = self.tap.take_if(|(old, _)| is_down || !fits(*old));
        if old_tap.is_some() || !has_sockets || (self.tap.is_none() && plan.needs_tap()) {
            // The rings serve while the sockets are replaced.
            steering.set_port(
                device.index,
                Some(self.port(idle, self.tap.is_some() && plan.takes_packets())),
            )?;
        }
        if !has_sockets {
            self.sockets.clear();
        }
        self.set_routes(resources, plan);
        drop(old_tap);
        if self.tap.is_none() && plan.needs_tap() {
            self.tap = Some((mode, Arc::new(Tap::open(steering, device.index, mode)?)));
            self.set_routes(resources, plan);
        }
        if !has_sockets {
            let open = |options: SocketOptions| {
                let socket = Socket::open(steering, options.clone())?;
                Ok((
                    SocketIo { options, meter: socket.meter().clone() },
                    Worker::on_socket(socket, &resources.pipeline, &resources.urgent)?,
                ))
            };
            self.sockets = wanted.into_iter().map(open).collect::<Result<_, Error>>()?;
        }
        let max_buffers =
            self.sockets.iter().map(|(socket, _)| socket.meter.max_buffers).min().unwrap_or(0);
        let (first_lane, lanes) = (self.lanes().start, self.sockets.len() as u32);
        let port = self.port(idle, plan.takes_packets() && lanes == 0);
        steering.set_port(device.index, Some(Port { first_lane, lanes, max_buffers, ..port }))?;

        if !plan.watches_sent() {
            self.hook = None;
            return Ok(());
        }
        let hook = match &mut self.hook {
            Some(hook) => hook,
            none => none.insert(steering.watch_sent(device)?),
        };
        hook.keep_first()
    }

    /// The `idle` port, with the TAP device by which packets return.
    fn port(&self, idle: Port, takes_copies: bool) -> Port {
        Port {
            flags: idle.flags | if takes_copies { PORT_TAKES_COPIES } else { 0 },
            returns_by: self.tap.as_ref().map_or(0, |(_, tap)| tap.index()),
            ..idle
        }
    }

    fn set_routes(&mut self, resources: &Resources, plan: &DevicePlan) {
        let Hooked { device, named, .. } = plan.hooked;
        let port = matches!(named.kind, Kind::Bridge { .. }).then_some(device.index);
        let route = |(index, interface): &(u32, InterfacePlan)| {
            let route = Route {
                interface: interface.name.to_owned(),
                link: port.filter(|_| *index == named.index).unwrap_or(*index),
                sends_by: plan.hooked.sends_by,
                mtu: device.mtu,
                has_consumer: interface.has_consumer(),
                placement: interface.placement,
                consumer: interface
                    .offload
                    .map_or(Consumer::Ids, |offload| offload.settings.consumer),
                fail_open: interface.offload.is_some_and(|offload| offload.settings.fail_open),
                recording: interface.offload.and_then(|offload| offload.recording.clone()),
                tap: self.tap.as_ref().map(|(_, tap)| tap.clone()),
                verdicts: resources.verdicts[interface.name].clone(),
            };
            (*index, Arc::new(route))
        };
        let routes: Vec<_> = plan.routes.iter().map(route).collect();
        // Telling the pipeline means waiting for each of its workers.
        if routes != self.routes {
            resources.pipeline.set_routes(plan.hooked.device.index, &routes);
            self.routes = routes;
        }
    }

    pub fn sockets(&self) -> impl Iterator<Item = SocketIo> {
        self.sockets.iter().map(|(socket, _)| socket.clone())
    }
}
