//! The tc programs, and their hooks.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use libbpf_rs::libbpf_sys::BPF_TCX_EGRESS;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{TC_EGRESS, TC_INGRESS, TcAttachPoint, TcHook};

use crate::error::{Doing, Error};
use crate::host::Interface;
use crate::link::Link;
use crate::steering::Steering;

#[allow(clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/traffic_control.skel.rs"));
}

/// What our classic filters go by, so that a later daemon finds one that was left.
const HANDLE: u32 = 0x5341;
const PRIORITY: u32 = 19;

pub(crate) struct Programs {
    sent: OwnedFd,
    back: OwnedFd,
}

/// The program that watches what an interface sends. Dropping this detaches it.
pub struct Hook {
    interface: u32,
    /// Before Linux 6.6 there is none, and a classic filter stands in.
    link: Option<Link>,
}

impl Programs {
    fn load(steering: &Steering) -> Result<Self, libbpf_rs::Error> {
        let (mut storage, maps) = (MaybeUninit::uninit(), &steering.maps);
        let mut open = skeleton::TrafficControlSkelBuilder::default().open(&mut storage)?;
        for (map, shared) in [
            (&mut open.maps.bss, &maps.switches),
            (&mut open.maps.counters, &maps.counters),
            (&mut open.maps.ports, &maps.ports),
            (&mut open.maps.prefilter, &maps.prefilter),
            (&mut open.maps.flows, &maps.flows),
            (&mut open.maps.scratches, &maps.scratches),
            (&mut open.maps.rings, &maps.rings),
        ] {
            map.reuse_fd(shared.as_fd())?;
        }
        let loaded = open.load()?;
        Ok(Self {
            sent: loaded.progs.sanitizer_sent.as_fd().try_clone_to_owned()?,
            back: loaded.progs.sanitizer_back.as_fd().try_clone_to_owned()?,
        })
    }
}

impl Steering {
    fn programs(&self) -> Result<&Programs, Error> {
        if let Some(programs) = self.traffic_control.get() {
            return Ok(programs);
        }
        let programs = Programs::load(self).doing("load the tc programs")?;
        Ok(self.traffic_control.get_or_init(|| programs))
    }

    /// Shows the IDS what the host sends through an interface.
    pub fn watch_sent(&self, interface: &Interface) -> Result<Hook, Error> {
        let program = &self.programs()?.sent;
        let link = Link::create_at(BPF_TCX_EGRESS, 0, program.as_fd(), interface.index).ok();
        if link.is_none() {
            add_filter(program, interface.index, TC_EGRESS)
                .doing(&format!("watch what {} sends", interface.name))?;
        }
        Ok(Hook { interface: interface.index, link })
    }

    /// Has the frames that are written to a TAP device go where its port says.
    pub(crate) fn redirect_from(&self, tap: u32) -> Result<(), Error> {
        add_filter(&self.programs()?.back, tap, TC_INGRESS).doing("set up a TAP device")
    }
}

fn filter(program: impl AsFd, interface: u32, side: TcAttachPoint) -> TcHook {
    let mut hook = TcHook::new(program.as_fd());
    hook.ifindex(interface as i32).attach_point(side).handle(HANDLE).priority(PRIORITY);
    hook
}

fn add_filter(program: &OwnedFd, interface: u32, side: TcAttachPoint) -> libbpf_rs::Result<()> {
    filter(program, interface, side).replace(true).create()?.attach().map(drop)
}

/// Takes our classic filter off an interface, if it has one.
pub(crate) fn remove_filter(interface: u32) {
    // Detaching looks at no program, so any descriptor does.
    _ = filter(std::io::stderr(), interface, TC_EGRESS).detach();
}

impl Drop for Hook {
    fn drop(&mut self) {
        if self.link.is_none() {
            remove_filter(self.interface);
        }
    }
}
