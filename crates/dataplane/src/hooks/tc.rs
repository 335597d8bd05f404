//! One tc program on one device, ahead of all others: a tcx link, or before Linux 6.6 a filter.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use libbpf_rs::libbpf_sys as sys;

use super::classic::{self, Side};
use super::link::Link;
use crate::error::{Doing, Error, checked};
use crate::host::Interface;
use crate::pins;
use crate::steering::Steering;
use crate::tc_programs::TcProgram;

/// Another program that also insists on the first place is left to have it after so many moves.
const MAX_MOVES: u32 = 5;
/// The kernel's limit for one tcx chain.
const MAX_CHAIN: usize = 64;

/// A place for a program. Its number is the handle by which a later daemon finds a classic filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    Watching = 0x5341,
    Tracking = 0x5342,
    Receiving = 0x5343,
}

impl Seat {
    fn side(self) -> Side {
        if self == Self::Receiving { Side::Ingress } else { Side::Egress }
    }

    fn hook(self) -> u32 {
        if self == Self::Receiving { sys::BPF_TCX_INGRESS } else { sys::BPF_TCX_EGRESS }
    }

    /// Takes off what any daemon has left in it, with its pin. The device may be gone.
    pub fn clear(self, device: Option<u32>, pin: Option<&std::path::Path>) -> Result<(), Error> {
        if let Some(link) = pin.and_then(Link::open) {
            link.detach().doing("detach a tc program")?;
        }
        device.inspect(|&device| classic::detach(device, self.side(), self as u32));
        pin.map_or(Ok(()), pins::remove)
    }
}

/// Unless it is pinned, dropping this detaches the program.
pub struct TcHook {
    steering: Arc<Steering>,
    device: u32,
    name: String,
    seat: Seat,
    program: TcProgram,
    /// A classic filter has none.
    link: Option<Link>,
    pin: Option<PathBuf>,
    moves: u32,
}

impl TcHook {
    /// The program takes the place of whatever an earlier daemon has left in the seat.
    pub(crate) fn attach(
        steering: &Arc<Steering>,
        device: &Interface,
        (seat, program): (Seat, TcProgram),
        pin: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let found = pin.as_deref().and_then(Link::open);
        let link = found.filter(|link| link.is_on(device.index));
        let (steering, device, name) = (steering.clone(), device.index, device.name.clone());
        let mut hook = Self { steering, device, name, seat, program, link, pin, moves: 0 };
        match hook.link {
            Some(_) => hook.replace(program)?,
            None => hook.take_first_place()?,
        }
        Ok(hook)
    }

    pub(crate) fn program(&self) -> TcProgram {
        self.program
    }

    /// Every packet meets the old program or the new one.
    pub(crate) fn replace(&mut self, program: TcProgram) -> Result<(), Error> {
        let loaded = self.steering.tc_programs.get(program)?;
        match &self.link {
            Some(link) => link.replace_program(loaded.as_fd()),
            None => {
                classic::attach(self.device, self.seat.side(), self.seat as u32, loaded.as_fd())
            }
        }
        .doing(&format!("replace a tc program on {}", self.name))?;
        self.program = program;
        Ok(())
    }

    /// Puts it back if it has been removed, and in front if another program has got ahead of it.
    pub fn keep_first(&mut self) -> Result<(), Error> {
        let overtaken = Error::Overtaken(self.name.clone());
        match self.is_first()? {
            Some(true) => return Ok(()),
            Some(false) if self.moves == MAX_MOVES => return Err(overtaken),
            Some(false) => self.moves += 1,
            None => {}
        }
        self.take_first_place()?;
        if self.is_first()? == Some(true) { Ok(()) } else { Err(overtaken) }
    }

    pub(crate) fn remove(mut self) -> Result<(), Error> {
        self.link.take().map(|link| link.detach()).transpose().doing("detach a tc program")?;
        self.seat.clear(Some(self.device), self.pin.as_deref())
    }

    /// `None` if it is not there at all.
    fn is_first(&self) -> Result<Option<bool>, Error> {
        let programs = &self.steering.tc_programs;
        let (id, doing) = (programs.get(self.program)?.id, "list the tc programs");
        if self.link.is_none() {
            let found = classic::find(self.device, self.seat.side(), self.seat as u32);
            return Ok(found.doing(doing)?.map(|found| found.program == id && found.is_first));
        }
        let chain = chain(self.device, self.seat.hook()).doing(doing)?;
        let place = chain.iter().position(|&other| other == id);
        Ok(place.map(|place| chain[..place].iter().all(|&ahead| programs.with_id(ahead).is_some())))
    }

    /// An `ingress` qdisc stays as it is until a filter is needed on the way out.
    fn ensure_qdisc(&self) -> Result<(), Error> {
        let (handle, doing) = (Seat::Receiving as u32, format!("attach to {} at tc", self.name));
        if classic::has_qdisc_for(self.device, self.seat.side()).doing(&doing)? {
            return Ok(());
        }
        // Our filter for received packets is not copied to the new one.
        let receiving = classic::find(self.device, Side::Ingress, handle).doing(&doing)?;
        self.steering.alterations.ensure_clsact(self.device, &self.name)?;
        let program = receiving.and_then(|found| self.steering.tc_programs.with_id(found.program));
        program
            .map_or(Ok(()), |it| classic::attach(self.device, Side::Ingress, handle, it.as_fd()))
            .doing(&doing)
    }

    fn take_first_place(&mut self) -> Result<(), Error> {
        let (programs, doing) =
            (&self.steering.tc_programs, format!("attach to {} at tc", self.name));
        let loaded = programs.get(self.program)?;
        // A chain takes no program twice. Nothing may pass an engine while that is in neither place.
        if let Some(old) = self.link.as_ref().filter(|old| old.is_on(self.device)) {
            match self.program {
                TcProgram::Engine | TcProgram::BehindXdp | TcProgram::Out => {
                    old.replace_program(programs.get(TcProgram::Shut)?.as_fd())
                }
                _ => old.detach(),
            }
            .doing(&doing)?;
        }
        match Link::create_at(self.seat.hook(), sys::BPF_F_BEFORE, loaded.as_fd(), self.device) {
            Ok(link) => _ = self.link.replace(link).map(|old| old.detach()),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput && self.link.is_none() => {
                self.ensure_qdisc()?;
                classic::attach(self.device, self.seat.side(), self.seat as u32, loaded.as_fd())
                    .doing(&doing)?;
            }
            Err(error) => {
                _ = self.link.as_ref().map(|old| old.replace_program(loaded.as_fd()));
                return Err(error).doing(&doing);
            }
        }
        let Some(pin) = &self.pin else { return Ok(()) };
        pins::remove(pin)?;
        // A classic filter stays by itself, and a directory tells the next daemon of it.
        let pinned = self.link.as_ref().map_or_else(|| std::fs::create_dir(pin), |it| it.pin(pin));
        pinned.doing(&format!("pin {}", pin.display()))
    }
}

impl Drop for TcHook {
    fn drop(&mut self) {
        if self.link.is_none() && self.pin.is_none() {
            classic::detach(self.device, self.seat.side(), self.seat as u32);
        }
    }
}

/// The ids of the programs in a tcx chain, in their running order.
fn chain(device: u32, hook: u32) -> io::Result<Vec<u32>> {
    let (mut ids, mut count) = (vec![0; MAX_CHAIN], MAX_CHAIN as u32);
    // SAFETY: the kernel writes at most `count` ids, and takes no flags for an answer.
    checked(unsafe {
        sys::bpf_prog_query(
            device as i32,
            hook,
            0,
            std::ptr::null_mut(),
            ids.as_mut_ptr(),
            &mut count,
        )
    })?;
    ids.truncate(count as usize);
    Ok(ids)
}

impl Steering {
    /// Shows the IDS what the host sends through an interface.
    pub fn watch_sent(self: &Arc<Self>, interface: &Interface) -> Result<TcHook, Error> {
        TcHook::attach(self, interface, (Seat::Watching, TcProgram::Sent), None)
    }

    /// Has the frames that are written to a TAP device go where its port says.
    pub(crate) fn redirect_from(&self, tap: u32) -> Result<(), Error> {
        let program = self.tc_programs.get(TcProgram::Back)?;
        // A filter goes with its device, and needs no descriptor.
        classic::qdisc::ensure_clsact(tap)
            .and_then(|_| {
                classic::attach(tap, Side::Ingress, Seat::Receiving as u32, program.as_fd())
            })
            .doing("set up a TAP device")
    }
}
