//! Puts the program on interfaces, or takes over the links that an earlier daemon left there.

use std::io;

use libbpf_rs::{Xdp, XdpFlags};
use sanitizer_abi::named_enum;

use crate::Dataplane;
use crate::error::{Doing, Error};
use crate::host::Interface;
use crate::link::Link;
use crate::tracking::SharedHook;

named_enum! {
    /// Where the program runs.
    enum Mode {
        /// In the driver.
        Native = "native",
        /// At the bottom of the stack, on any driver, at several times the cost.
        Generic = "generic",
    }
}

/// The program on one interface. Unless it is pinned, dropping this detaches the program.
pub struct Attachment {
    link: Link,
    hook: SharedHook,
    pub mode: Mode,
    /// Why it is in generic mode, if that was not asked for.
    pub fallback: Option<String>,
}

impl Dataplane {
    /// Attaches in the mode given; with none, in native mode if the driver allows it.
    pub fn attach(&self, interface: &Interface, mode: Option<Mode>) -> Result<Attachment, Error> {
        let name = &interface.name;
        let found = match self.check(interface)? {
            Some((link, found)) if mode.is_none_or(|wanted| wanted == found) => {
                link.replace_program(self.program())
                    .doing(&format!("replace the program on {name}"))?;
                let unasked = mode.is_none() && found == Mode::Generic;
                let fallback = unasked.then(|| "it was taken over in generic mode".into());
                return Ok(Attachment { link, hook: self.hook(interface)?, mode: found, fallback });
            }
            other => other.map(|(_, found)| found),
        };
        self.pins.as_ref().map(|pins| pins.detach(name)).transpose()?;
        let attached = self.attach_anew(interface, mode);
        // The two modes cannot overlap. Whatever becomes of the change, the interface was filtered
        // and must stay so.
        match (found, &attached) {
            (None, _) => {}
            (Some(_), Ok(attachment)) => self.pin(name, attachment)?,
            (Some(_), Err(_)) => self.pin(name, &self.attach_anew(interface, found)?)?,
        }
        attached
    }

    fn attach_anew(&self, interface: &Interface, mode: Option<Mode>) -> Result<Attachment, Error> {
        let hook = self.hook(interface)?;
        let attach = |mode, fallback| {
            Ok(Attachment {
                link: Link::create(self.program(), interface.index, mode)?,
                hook: hook.clone(),
                mode,
                fallback,
            })
        };
        let (name, first) = (&interface.name, mode.unwrap_or(Mode::Native));
        attach(first, None).or_else(|cause: io::Error| {
            let result = match (first, mode) {
                (Mode::Native, None) => {
                    attach(Mode::Generic, Some(format!("native mode was refused: {cause}")))
                }
                (Mode::Native, _) => {
                    return Err(Error::NoNativeMode { interface: name.clone(), cause });
                }
                (Mode::Generic, _) => Err(cause),
            };
            result.doing(&format!("attach to {name}"))
        })
    }

    /// Finds what would stop [`Self::attach`], short of trying.
    pub fn check_attachable(&self, interface: &Interface) -> Result<(), Error> {
        self.check(interface).map(drop)
    }

    /// Makes an attachment outlive this process, if there is a pin directory.
    pub fn pin(&self, name: &str, attachment: &Attachment) -> Result<(), Error> {
        self.pins.as_ref().map(|pins| attachment.hook.pin(pins)).transpose()?;
        match self.pins.as_ref().map(|pins| pins.link(name)) {
            Some(path) if !path.exists() => {
                attachment.link.pin(&path).doing(&format!("pin {}", path.display()))
            }
            _ => Ok(()),
        }
    }

    pub fn detach(&self, name: &str, attachment: &Attachment) -> Result<(), Error> {
        attachment.link.detach().doing(&format!("detach from {name}"))?;
        attachment.hook.remove()?;
        self.pins.as_ref().map_or(Ok(()), |pins| pins.detach(name))
    }

    /// Whether an attachment is on this very interface, and not on one that had its name.
    pub fn is_attached(&self, interface: &Interface, attachment: &Attachment) -> bool {
        attachment.link.ends().is_some_and(|ends| ends.interface == interface.index)
    }

    /// The pinned link that is on the interface, if one is. Any other program there is an error.
    fn check(&self, interface: &Interface) -> Result<Option<(Link, Mode)>, Error> {
        if !interface.is_ethernet {
            return Err(Error::NotEthernet(interface.name.clone()));
        }
        let found = Xdp::new(self.program()).query(interface.index as i32, XdpFlags::NONE);
        let found = found.doing(&format!("ask {} for its XDP program", interface.name))?;
        let (program, mode, hook) = match (found.drv_prog_id, found.skb_prog_id) {
            (0, 0) => return Ok(None),
            (0, program) => (program, Mode::Generic, "xdpgeneric"),
            (program, _) => (program, Mode::Native, "xdpdrv"),
        };
        let pinned = self.pins.as_ref().and_then(|pins| Link::open(&pins.link(&interface.name)));
        let is_on_it = |link: &Link| {
            link.ends()
                .is_some_and(|ends| (ends.interface, ends.program) == (interface.index, program))
        };
        match pinned.filter(is_on_it) {
            Some(link) => Ok(Some((link, mode))),
            None => Err(Error::HookBusy { interface: interface.name.clone(), program, hook }),
        }
    }
}
