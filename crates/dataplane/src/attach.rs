//! Attaches the program to interfaces, through links: those never displace another program.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libbpf_rs::libbpf_sys::{
    BPF_XDP, XDP_FLAGS_DRV_MODE, XDP_FLAGS_SKB_MODE, bpf_link_create, bpf_link_create_opts,
};
use libbpf_rs::{Xdp, XdpFlags};
use sanitizer_abi::named_enum;

use crate::Dataplane;
use crate::error::{Doing, Error, checked};
use crate::host::Interface;

named_enum! {
    /// Where the program runs.
    enum Mode {
        /// In the driver.
        Native = "native",
        /// At the bottom of the stack, on any driver, at several times the cost.
        Generic = "generic",
    }
}

/// The program on one interface. Dropping it detaches the program.
pub struct Attachment {
    _link: OwnedFd,
    pub index: u32,
    pub mode: Mode,
    /// Why native mode was given up for generic.
    pub fallback: Option<String>,
}

impl Dataplane {
    /// Attaches in the mode given; with none, in native mode if the driver allows it.
    pub fn attach(&self, interface: &Interface, mode: Option<Mode>) -> Result<Attachment, Error> {
        if !interface.is_ethernet {
            return Err(Error::NotEthernet(interface.name.clone()));
        }
        let attach = |mode, fallback| {
            let link = self.create_link(interface.index, mode)?;
            Ok(Attachment { _link: link, index: interface.index, mode, fallback })
        };
        let first = mode.unwrap_or(Mode::Native);
        attach(first, None).or_else(|cause: io::Error| {
            self.check_hook_is_free(interface)?;
            let result = match (first, mode) {
                (Mode::Native, None) => attach(Mode::Generic, Some(cause.to_string())),
                (Mode::Native, _) => {
                    return Err(Error::NoNativeMode { interface: interface.name.clone(), cause });
                }
                (Mode::Generic, _) => Err(cause),
            };
            result.doing(&format!("attach to {}", interface.name))
        })
    }

    fn create_link(&self, index: u32, mode: Mode) -> io::Result<OwnedFd> {
        let options = bpf_link_create_opts {
            sz: size_of::<bpf_link_create_opts>() as _,
            flags: if mode == Mode::Native { XDP_FLAGS_DRV_MODE } else { XDP_FLAGS_SKB_MODE },
            ..Default::default()
        };
        // SAFETY: the options outlive the call.
        let link = checked(unsafe {
            bpf_link_create(self.program().as_raw_fd(), index as i32, BPF_XDP, &options)
        })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(link) })
    }

    fn check_hook_is_free(&self, interface: &Interface) -> Result<(), Error> {
        let found = Xdp::new(self.program()).query(interface.index as i32, XdpFlags::NONE);
        let found = found.doing(&format!("ask {} for its XDP program", interface.name))?;
        let hooks = [(found.drv_prog_id, "xdpdrv"), (found.skb_prog_id, "xdpgeneric")];
        match hooks.into_iter().find(|(program, _)| *program != 0) {
            Some((program, hook)) => {
                Err(Error::HookBusy { interface: interface.name.clone(), program, hook })
            }
            None => Ok(()),
        }
    }
}
