//! The hooks and the settings of one device.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use sanitizer_abi::Named;
use sanitizer_abi::inlets::{
    INLET_FILTERS_SENT, INLET_RUNS_AT_TC, INLET_RUNS_GENERIC, INLET_TAKES_DATAGRAMS,
};

use super::alterations::Alteration;
use super::choice::{self, Choice, SetUp};
use super::layout::Post;
use super::link::{Link, is_sanitizer};
use super::tc::{Seat, TcHook};
use super::{Mode, Needs, Wish};
use crate::error::{Doing, Error};
use crate::host::{Driver, Interface, Kind, SINGLE_BUFFER_MTU};
use crate::pins::{self, DevicePins};
use crate::steering::Steering;
use crate::tc_programs::TcProgram;

const TAG_OFFLOADS: [Alteration; 2] = [Alteration::TagsKept, Alteration::ServiceTagsKept];
const MERGING_OFFLOADS: [Alteration; 2] = [Alteration::LroOff, Alteration::HardwareGroOff];

/// What all sites use.
pub struct Kit {
    pub xdp: OwnedFd,
    pub steering: Arc<Steering>,
}

/// What a device is to have.
pub struct Order<'a> {
    pub post: &'a Post,
    pub wish: Wish,
    pub needs: &'a Needs,
}

impl Order<'_> {
    /// The program for what the device sends.
    fn sender(&self) -> Option<TcProgram> {
        match self.needs {
            _ if !self.post.sends => None,
            needs if needs.filters_sent || self.wish.is_inline => Some(TcProgram::Out),
            needs => needs.tracks.then_some(TcProgram::Track),
        }
    }

    /// The program at tc for what XDP has passed.
    fn follower(&self) -> Option<TcProgram> {
        match self.needs.reassembles && !self.wish.is_mirror {
            true => Some(TcProgram::BehindXdp),
            false => self.post.is_below_others.then_some(TcProgram::Mark),
        }
    }
}

struct XdpHook {
    link: Link,
    mode: Mode,
    /// The MTU at which the driver took the program. `None` while that is an earlier daemon's.
    mtu: Option<u32>,
}

/// A driver's refusal of a mode. It is asked again once the MTU or the queues have changed.
struct Refusal {
    circumstances: (u32, u32),
    cause: String,
}

/// Unless it is pinned, dropping this takes all hooks off and undoes the settings.
pub struct Site {
    pub name: String,
    index: u32,
    steering: Arc<Steering>,
    pins: Option<DevicePins>,
    xdp: Option<XdpHook>,
    /// The engine, or behind XDP its follower.
    receiving: Option<TcHook>,
    tracking: Option<TcHook>,
    /// Whether an earlier daemon's tc programs may still be there.
    is_fresh: bool,
    driver: OnceCell<Driver>,
    refusals: BTreeMap<Mode, Refusal>,
    /// The id of another's XDP program. The hook stays its own, even while it restarts.
    pub yielded_to: Option<u32>,
    /// Its driver has refused to leave tags in the frames.
    hides_tags: bool,
    set_up: SetUp,
    /// An earlier daemon had hooked it.
    pub is_inherited: bool,
    /// Why it is not in native mode, if that was not asked for.
    pub note: Option<String>,
    /// By the name of the check.
    pub problems: BTreeMap<&'static str, Error>,
}

impl Site {
    pub fn new(kit: &Kit, order: &Order, pins: Option<DevicePins>) -> Self {
        let device = &order.post.device;
        let pinned = pins.as_ref().and_then(|pins| Link::open(&pins.xdp));
        let xdp = pinned.filter(|link| link.is_on(device.index)).zip(device.xdp_program);
        Self {
            name: device.name.clone(),
            index: device.index,
            steering: kit.steering.clone(),
            is_inherited: pins.as_ref().is_some_and(|it| it.xdp.exists() || it.receiving.exists()),
            pins,
            xdp: xdp.map(|(link, (_, mode))| XdpHook { link, mode, mtu: None }),
            receiving: None,
            tracking: None,
            is_fresh: true,
            driver: OnceCell::new(),
            refusals: BTreeMap::new(),
            yielded_to: None,
            hides_tags: false,
            set_up: SetUp::of(order),
            note: None,
            problems: BTreeMap::new(),
        }
    }

    /// Where its packets meet this daemon's policy, if they do.
    pub fn mode(&self) -> Option<Mode> {
        let at_tc = self.receiving.as_ref().is_some_and(|it| it.program() == TcProgram::Engine);
        let at_xdp = self.xdp.as_ref().filter(|xdp| xdp.mtu.is_some());
        at_xdp.map(|xdp| xdp.mode).or(at_tc.then_some(Mode::Tc))
    }

    pub fn filters_sent(&self) -> bool {
        self.tracking.as_ref().is_some_and(|hook| hook.program() == TcProgram::Out)
    }

    pub fn takes_datagrams(&self) -> bool {
        let program = self.receiving.as_ref().map(TcHook::program);
        matches!(program, Some(TcProgram::Engine | TcProgram::BehindXdp))
    }

    /// What its inlets say of the hooks that it has, and is to keep.
    pub fn flags(&self, order: &Order) -> u16 {
        let flags = [
            (self.mode() == Some(Mode::Tc), INLET_RUNS_AT_TC),
            (self.mode() == Some(Mode::Generic), INLET_RUNS_GENERIC),
            (self.filters_sent() && order.sender() == Some(TcProgram::Out), INLET_FILTERS_SENT),
            (self.takes_datagrams() && order.needs.reassembles, INLET_TAKES_DATAGRAMS),
        ];
        sanitizer_abi::bits(flags)
    }

    pub fn can_redirect(&self) -> bool {
        match self.mode() {
            Some(Mode::Native) => self.driver.get().is_none_or(|driver| !driver.lacks_redirect),
            mode => mode == Some(Mode::Generic),
        }
    }

    /// Changes what differs from the order. The device is never without a hook in between.
    pub fn arrange(&mut self, kit: &Kit, order: &Order) {
        self.problems.clear();
        // Replies must find their connections from the first packet that is filtered on.
        let outcome = self.fill(order, Seat::Tracking, order.sender());
        self.report("tracking", outcome);
        let outcome = self.set_promiscuous(order);
        self.report("promiscuous", outcome);
        let outcome = self.hook(kit, order);
        self.report("hook", outcome);

        for hook in [&mut self.receiving, &mut self.tracking].into_iter().flatten() {
            self.problems.extend(hook.keep_first().err().map(|error| ("tc_order", error)));
        }
        self.is_fresh = false;
    }

    fn report(&mut self, check: &'static str, outcome: Result<(), Error>) {
        self.problems.extend(outcome.err().map(|error| (check, error)));
    }

    fn set_promiscuous(&self, Order { post, wish, .. }: &Order) -> Result<(), Error> {
        // A bond or a VLAN device passes the setting down.
        if wish.is_mirror && post.named == self.index {
            return self.steering.alterations.make_promiscuous(self.index, &self.name);
        }
        self.steering.alterations.undo(self.index, &[Alteration::Promiscuous]);
        Ok(())
    }

    fn hook(&mut self, kit: &Kit, order: &Order) -> Result<(), Error> {
        let device = &order.post.device;
        self.xdp.take_if(|xdp| !xdp.link.is_on(device.index));
        let own = self.xdp.as_ref().map(|xdp| xdp.mode);
        let occupant = device.xdp_program.filter(|&(id, _)| own.is_none() && !kit.is_own(id));
        self.yielded_to = occupant.map(|(id, _)| id).or(self.yielded_to);
        if occupant.is_some_and(|(id, _)| is_sanitizer(id) == Some(true)) {
            self.problems.insert("xdp_program", Error::OtherDaemon(self.name.clone()));
        }
        let is_being_set_up = self.set_up.goes_on(order) && own != Some(Mode::Native);
        let situation = choice::Situation {
            yielded_to: self.yielded_to,
            may_block_mtu: is_being_set_up && self.driver(device).may_refuse_jumbo_mtu(),
        };
        let Choice { mut modes, mut reason } = choice::choose(order, &situation);
        let is_asked = order.wish.mode.is_some_and(|asked| asked != Mode::Tc) && !modes.is_empty();
        if is_asked {
            // A change of mode that fails leaves the device as it was.
            modes.extend(own);
        }

        let mut chosen = None;
        for mode in modes {
            match self.attach_xdp(kit, order, mode, occupant) {
                Ok(()) => chosen = Some(mode),
                Err(error) if is_asked => _ = self.problems.entry("mode").or_insert(error),
                Err(Error::NoNativeMode { cause, .. }) => {
                    reason = Some(format!("native mode was refused: {cause}"));
                }
                Err(error) => reason = Some(error.to_string()),
            }
            if chosen.is_some() {
                break;
            }
        }
        self.note = reason;
        let Some(mode) = chosen else {
            self.move_to_tc(order)?;
            // The kernel keeps a tag for tc, whoever has taken it out of the frame.
            self.steering.alterations.undo(self.index, &TAG_OFFLOADS);
            return Ok(());
        };
        if mode == Mode::Native {
            self.steering.alterations.undo(self.index, &MERGING_OFFLOADS);
        }
        let outcome = self.fill(order, Seat::Receiving, order.follower());
        self.report(if order.needs.reassembles { "reassembly" } else { "hook" }, outcome);
        Ok(())
    }

    fn driver(&self, device: &Interface) -> &Driver {
        self.driver.get_or_init(|| Driver::of(device))
    }

    /// Turns off the offloads that hide tags from XDP, if something needs them.
    fn show_tags(&mut self, order: &Order) -> Result<(), Error> {
        let (device, alterations) = (&order.post.device, &self.steering.alterations);
        let is_asked = order.wish.mode.is_some();
        let (wanted, needed) = (choice::wants_tags(order), choice::needs_tags(order));
        // A veth's peer decides whether a tag is in the frame or beside it.
        let is_in_doubt = device.kind == Kind::Veth
            && (order.post.carries_vlans || (order.post.is_bridged && !is_asked));
        if wanted && !self.hides_tags && !(needed && is_in_doubt) {
            self.hides_tags = !alterations.turn_off(self.index, &self.name, &TAG_OFFLOADS);
        }
        let hidden = || Error::TagsHidden(self.name.clone());
        match needed && (is_in_doubt || self.hides_tags) {
            true if !is_asked => return Err(hidden()),
            true => _ = self.problems.insert("vlan_offload", hidden()),
            false => {}
        }
        Ok(())
    }

    fn attach_xdp(
        &mut self,
        kit: &Kit,
        order: &Order,
        mode: Mode,
        occupant: Option<(u32, Mode)>,
    ) -> Result<(), Error> {
        let (device, interface) = (&order.post.device, self.name.clone());
        choice::check_xdp(device, occupant)?;
        let refusal = |cause: String| match mode {
            Mode::Native => Error::NoNativeMode { interface, cause },
            _ => Error::System { doing: format!("attach to {interface}"), cause },
        };
        let circumstances = || (device.mtu, device.queues());
        if let Some(earlier) =
            self.refusals.get(&mode).filter(|it| it.circumstances == circumstances())
        {
            return Err(refusal(earlier.cause.clone()));
        }

        // virtio_net lets its MTU outgrow XDP, and then drops the frames that do.
        let takes_mtu = device.mtu <= SINGLE_BUFFER_MTU
            || mode == Mode::Generic
            || self.driver(device).takes_jumbo_frames();
        let is_kept = match self.xdp.as_mut().filter(|xdp| xdp.mode == mode) {
            Some(XdpHook { link, mtu: mtu @ None, .. }) => {
                *mtu = link.replace_program(kit.xdp.as_fd()).is_ok().then_some(device.mtu);
                mtu.is_some()
            }
            Some(xdp) => takes_mtu || xdp.mtu >= Some(device.mtu),
            None => false,
        };
        self.driver(device);
        if is_kept {
            return self.show_tags(order);
        }

        // The two modes cannot overlap.
        if self.xdp.is_some() {
            self.move_to_tc(order)?;
        }
        self.show_tags(order)?;
        if mode == Mode::Generic {
            self.steering.alterations.turn_off(self.index, &self.name, &MERGING_OFFLOADS);
        }
        let link = Link::create(kit.xdp.as_fd(), self.index, mode).map_err(|error| {
            self.problems.remove("vlan_offload");
            let cause = error.to_string();
            self.refusals
                .insert(mode, Refusal { circumstances: circumstances(), cause: cause.clone() });
            refusal(cause)
        })?;
        if let Some(pin) = self.pin(None) {
            pins::remove(&pin)?;
            link.pin(&pin).doing(&format!("pin {}", pin.display()))?;
        }
        self.xdp = Some(XdpHook { link, mode, mtu: Some(device.mtu) });
        Ok(())
    }

    fn move_to_tc(&mut self, order: &Order) -> Result<(), Error> {
        self.fill(order, Seat::Receiving, Some(TcProgram::Engine))?;
        self.detach_xdp()?;
        self.steering.alterations.undo(self.index, &MERGING_OFFLOADS);
        Ok(())
    }

    fn detach_xdp(&mut self) -> Result<(), Error> {
        self.xdp.as_ref().map(|xdp| xdp.link.detach_xdp()).transpose()?;
        self.xdp = None;
        self.pin(None).map_or(Ok(()), |pin| pins::remove(&pin))
    }

    /// The pin of a seat at tc, or with `None` the pin of the XDP link.
    fn pin(&self, seat: Option<Seat>) -> Option<PathBuf> {
        let pins = self.pins.as_ref()?;
        Some(match seat {
            None => pins.xdp.clone(),
            Some(Seat::Receiving) => pins.receiving.clone(),
            Some(_) => pins.tracking.clone(),
        })
    }

    /// Has a seat hold this program, or none.
    fn fill(&mut self, order: &Order, seat: Seat, program: Option<TcProgram>) -> Result<(), Error> {
        let pin = self.pin(Some(seat));
        let hook = if seat == Seat::Receiving { &mut self.receiving } else { &mut self.tracking };
        match (hook.as_mut(), program) {
            (Some(hook), Some(program)) if hook.program() != program => hook.replace(program)?,
            (None, Some(program)) => {
                let device = &order.post.device;
                *hook = Some(TcHook::attach(&self.steering, device, (seat, program), pin)?);
            }
            (Some(_), None) => hook.take().map_or(Ok(()), TcHook::remove)?,
            (None, None) if self.is_fresh => seat.clear(Some(self.index), pin.as_deref())?,
            _ => {}
        }
        Ok(())
    }

    /// Takes all hooks off, pinned or not, and undoes the settings.
    pub fn clear(&mut self) -> Result<(), Error> {
        let mut outcome = self.detach_xdp();
        for hook in [self.receiving.take(), self.tracking.take()].into_iter().flatten() {
            outcome = outcome.and(hook.remove());
        }
        // The IDS's filter must not keep the qdisc from being put back.
        outcome = outcome.and(Seat::Watching.clear(Some(self.index), None));
        self.steering.alterations.undo(self.index, Alteration::ALL);
        outcome
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if self.pins.is_none() {
            self.clear().unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }
}

impl Kit {
    /// A snapshot may still show the program on a device that it has been taken off since.
    fn is_own(&self, id: u32) -> bool {
        libbpf_rs::Program::id_from_fd(self.xdp.as_fd()).is_ok_and(|own| own == id)
    }
}
