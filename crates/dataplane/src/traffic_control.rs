//! The tc programs, and their hooks.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use libbpf_rs::libbpf_sys::BPF_TCX_EGRESS;
use libbpf_rs::{MapHandle, ObjectBuilder, TC_EGRESS, TC_INGRESS, TcAttachPoint, TcHook};

use crate::error::{Doing, Error};
use crate::host::Interface;
use crate::link::Link;
use crate::steering::Steering;

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/traffic_control.o"));

/// What our classic filters go by, so that a later daemon finds one that was left.
#[derive(Clone, Copy)]
pub(crate) enum Filter {
    Watching = 0x5341,
    Tracking = 0x5342,
}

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

/// Loads an object with the maps that `shared` knows by name, and returns some of its programs.
pub(crate) fn load_sharing<'a, const N: usize>(
    object: &[u8],
    shared: impl Fn(&str) -> Option<&'a MapHandle>,
    names: [&str; N],
) -> Result<[OwnedFd; N], libbpf_rs::Error> {
    // A skeleton would not know its own variables once they have the shared map's name.
    let mut open = ObjectBuilder::default().open_memory(object)?;
    for mut map in open.maps_mut() {
        if let Some(shared) = shared(&map.name().to_string_lossy()) {
            map.reuse_fd(shared.as_fd())?;
        }
    }
    let loaded = open.load()?;
    let named = names.iter().flat_map(|name| loaded.progs().filter(move |it| it.name() == *name));
    let programs =
        named.map(|it| it.as_fd().try_clone_to_owned()).collect::<io::Result<Vec<_>>>()?;
    Ok(programs.try_into().map_err(|_| io::Error::from(io::ErrorKind::NotFound))?)
}

impl Programs {
    fn load(steering: &Steering) -> Result<Self, libbpf_rs::Error> {
        let names = ["sanitizer_sent", "sanitizer_back"];
        let [sent, back] = load_sharing(OBJECT, |name| steering.maps.named(name), names)?;
        Ok(Self { sent, back })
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
            add_filter(program, interface.index, TC_EGRESS, Filter::Watching)
                .doing(&format!("watch what {} sends", interface.name))?;
        }
        Ok(Hook { interface: interface.index, link })
    }

    /// Has the frames that are written to a TAP device go where its port says.
    pub(crate) fn redirect_from(&self, tap: u32) -> Result<(), Error> {
        add_filter(&self.programs()?.back, tap, TC_INGRESS, Filter::Watching)
            .doing("set up a TAP device")
    }
}

fn filter(program: impl AsFd, interface: u32, side: TcAttachPoint, which: Filter) -> TcHook {
    let mut hook = TcHook::new(program.as_fd());
    hook.ifindex(interface as i32).attach_point(side).handle(which as u32).priority(PRIORITY);
    hook
}

pub(crate) fn add_filter(
    program: &OwnedFd,
    interface: u32,
    side: TcAttachPoint,
    which: Filter,
) -> libbpf_rs::Result<()> {
    filter(program, interface, side, which).replace(true).create()?.attach().map(drop)
}

/// Takes our classic filter off an interface, if it has one.
pub(crate) fn remove_filter(interface: u32, which: Filter) {
    // Detaching looks at no program, so any descriptor does.
    _ = filter(std::io::stderr(), interface, TC_EGRESS, which).detach();
}

impl Drop for Hook {
    fn drop(&mut self) {
        if self.link.is_none() {
            remove_filter(self.interface, Filter::Watching);
        }
    }
}
