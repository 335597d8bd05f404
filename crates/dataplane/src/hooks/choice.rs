//! Which mode a device gets.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::Mode;
use super::site::Order;
use crate::error::Error;
use crate::host::{Interface, Kind};

/// A device that has stayed as it is for this long is taken to be set up.
const SETTLING: Duration = Duration::from_secs(15);

/// What a site has learned of its device.
pub struct Situation {
    pub yielded_to: Option<u32>,
    /// Native mode might keep a jumbo MTU from being set.
    pub may_block_mtu: bool,
}

pub struct Choice {
    /// The XDP modes to try, in this order. tc comes after them.
    pub modes: Vec<Mode>,
    /// Why there are none, if that was not asked for and is not plain.
    pub reason: Option<String>,
}

pub fn choose(Order { post, wish, needs, .. }: &Order, situation: &Situation) -> Choice {
    let device = &post.device;
    let at_xdp = |modes: &[Mode]| Choice { modes: modes.into(), reason: None };
    let at_tc = |reason: &str| Choice { modes: Vec::new(), reason: Some(reason.into()) };
    match (wish.mode, situation.yielded_to) {
        // In native mode a bond would refuse members and modes, and any XDP program on a device
        // keeps those below it from having one.
        _ if post.is_above_others => at_xdp(&[]),
        (Some(Mode::Tc), _) => at_xdp(&[]),
        (Some(asked), _) => at_xdp(&[asked]),
        _ if !device.is_ethernet() => at_tc("its frames have no Ethernet header"),
        (_, Some(id)) => at_tc(&format!("the XDP hook is left to another program (id {id})")),
        _ if post.is_virtual_member() => at_tc("XDP would slow a virtual member's sender"),
        _ if needs.answers && device.kind == Kind::Veth && !wish.is_mirror => {
            at_tc("a veth loses XDP's answers unless its peer has an XDP program")
        }
        _ if situation.may_block_mtu => {
            at_tc("native mode could refuse a jumbo MTU, so it waits until the device is set up")
        }
        // Generic mode keeps GRO from merging what the IDS is to see.
        _ if wish.is_mirror => at_xdp(&[Mode::Native, Mode::Generic]),
        _ => at_xdp(&[Mode::Native]),
    }
}

/// Finds what rules out both XDP modes. `occupant` is another's program on the device.
pub fn check_xdp(device: &Interface, occupant: Option<(u32, Mode)>) -> Result<(), Error> {
    let interface = device.name.clone();
    match occupant {
        _ if !device.is_ethernet() => Err(Error::NotEthernet(interface)),
        Some((program, mode)) => {
            let hook = if mode == Mode::Native { "xdpdrv" } else { "xdpgeneric" };
            Err(Error::HookBusy { interface, program, hook })
        }
        None => Ok(()),
    }
}

/// Whether a frame's tag would matter, if it had one.
pub fn wants_tags(order: &Order) -> bool {
    needs_tags(order) || order.wish.is_mirror || sends_frames_on(order)
}

/// Whether a hidden tag is sure to give wrong results.
pub fn needs_tags(order @ Order { post, needs, .. }: &Order) -> bool {
    needs.matches_vlans
        || post.reads_tags
        || ((post.carries_vlans || post.is_bridged) && sends_frames_on(order))
}

/// A frame that returns from user space, or becomes an answer, has only the tags that XDP saw.
fn sends_frames_on(Order { wish, needs, .. }: &Order) -> bool {
    wish.holds_packets || needs.answers || needs.reassembles
}

/// Tells whether a device is still being set up: the last change to it, until it is.
pub struct SetUp(Option<(Instant, State)>);

type State = (bool, u32, Vec<IpAddr>);

fn state_of(device: &Interface) -> State {
    (device.has_carrier, device.mtu, device.addresses.clone())
}

/// DHCP brings the MTU with the address. A bridge's port and a mirror may never have one.
fn looks_ready(Order { post, wish, .. }: &Order) -> bool {
    post.device.has_carrier
        && (post.device.global_address().is_some() || post.is_bridged || wish.is_mirror)
}

impl SetUp {
    pub fn of(order @ Order { post, wish, .. }: &Order) -> Self {
        let has_begun = !post.device.is_up || (wish.is_at_boot && !looks_ready(order));
        Self(has_begun.then(|| (Instant::now(), state_of(&post.device))))
    }

    pub fn goes_on(&mut self, order: &Order) -> bool {
        let Some((since, state)) = &mut self.0 else { return false };
        let now = state_of(&order.post.device);
        if std::mem::replace(state, now) != *state {
            *since = Instant::now();
        } else if looks_ready(order) && since.elapsed() >= SETTLING {
            self.0 = None;
        }
        self.0.is_some()
    }
}
