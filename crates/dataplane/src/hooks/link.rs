//! XDP and tcx links. libbpf-rs can neither choose their mode nor tell their interface.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libbpf_rs::libbpf_sys as sys;

use crate::Mode;
use crate::error::{Doing, Error, checked};
use crate::host::{self, Driver, Interface, SINGLE_BUFFER_MTU, Snapshot};

/// Keeps a program on an interface while it is open or pinned. It never displaces another program.
pub struct Link(OwnedFd);

/// What a link joins.
pub struct Ends {
    /// 0 once the interface is gone.
    pub interface: u32,
    pub program: u32,
}

impl Link {
    pub fn create(program: BorrowedFd, interface: u32, mode: Mode) -> io::Result<Self> {
        let flags =
            if mode == Mode::Native { sys::XDP_FLAGS_DRV_MODE } else { sys::XDP_FLAGS_SKB_MODE };
        Self::create_at(sys::BPF_XDP, flags, program, interface)
    }

    /// A link at any kind of hook.
    pub fn create_at(
        hook: u32,
        flags: u32,
        program: BorrowedFd,
        interface: u32,
    ) -> io::Result<Self> {
        let options = sys::bpf_link_create_opts {
            sz: size_of::<sys::bpf_link_create_opts>() as _,
            flags,
            ..Default::default()
        };
        // SAFETY: the options outlive the call, and the descriptor that it returns is new.
        unsafe {
            Self::own(sys::bpf_link_create(program.as_raw_fd(), interface as i32, hook, &options))
        }
    }

    /// The link pinned at `path`, if that is what is there.
    pub fn open(path: &Path) -> Option<Self> {
        let path = c_path(path).ok()?;
        // SAFETY: the path outlives the call, and the descriptor that it returns is new.
        let link = unsafe { Self::own(sys::bpf_obj_get(path.as_ptr())) }.ok()?;
        // Any kind of object answers the call for information, each with its own struct.
        let kind = std::fs::read_link(format!("/proc/self/fd/{}", link.0.as_raw_fd())).ok()?;
        (kind.to_string_lossy().ends_with("link") && link.ends().is_some()).then_some(link)
    }

    pub fn ends(&self) -> Option<Ends> {
        let (mut info, mut length) =
            (sys::bpf_link_info::default(), size_of::<sys::bpf_link_info>() as u32);
        // SAFETY: the kernel writes at most `length` bytes to `info`.
        checked(unsafe {
            sys::bpf_link_get_info_by_fd(self.0.as_raw_fd(), &mut info, &mut length)
        })
        .ok()?;
        // SAFETY: the union is all initialized, and both kinds of link begin it with the index.
        let interface = unsafe { info.__bindgen_anon_1.xdp.ifindex };
        [sys::BPF_LINK_TYPE_XDP, sys::BPF_LINK_TYPE_TCX]
            .contains(&info.type_)
            .then_some(Ends { interface, program: info.prog_id })
    }

    /// False once the link is detached, or its interface is gone.
    pub fn is_on(&self, interface: u32) -> bool {
        self.ends().is_some_and(|ends| ends.interface == interface)
    }

    pub fn pin(&self, path: &Path) -> io::Result<()> {
        let path = c_path(path)?;
        // SAFETY: the path outlives the call.
        checked(unsafe { sys::bpf_obj_pin(self.0.as_raw_fd(), path.as_ptr()) }).map(drop)
    }

    /// Every packet meets the old program or the new one, and the driver is not reset.
    pub fn replace_program(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: the options may be null.
        checked(unsafe {
            sys::bpf_link_update(self.0.as_raw_fd(), program.as_raw_fd(), std::ptr::null())
        })
        .map(drop)
    }

    /// Frees the hook now. Closing and unpinning do so only some time later.
    pub fn detach(&self) -> io::Result<()> {
        // SAFETY: the call takes no pointer.
        checked(unsafe { sys::bpf_link_detach(self.0.as_raw_fd()) }).map(drop)
    }

    /// Detaches an XDP link, which the device's driver can refuse.
    pub fn detach_xdp(&self) -> Result<(), Error> {
        let host = Snapshot::take()?;
        let device = self.ends().and_then(|ends| host.at(ends.interface));
        let is_stuck = |device: &&Interface| {
            device.mtu > SINGLE_BUFFER_MTU
                && device.xdp_program.is_some_and(|(_, mode)| mode == Mode::Native)
                && Driver::of(device).is_stuck_above_single_buffer()
        };
        match device.filter(is_stuck) {
            Some(device) => host::with_mtu(&host, device, SINGLE_BUFFER_MTU, || self.detach()),
            None => self.detach(),
        }
        .doing(&format!("detach from {}", device.map_or("a device that is gone", |it| &it.name)))
    }

    /// # Safety
    /// `result` is an error, or a descriptor that nothing else owns.
    unsafe fn own(result: i32) -> io::Result<Self> {
        // SAFETY: as the caller says.
        checked(result).map(|descriptor| Self(unsafe { OwnedFd::from_raw_fd(descriptor) }))
    }
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Whether a program is some daemon's XDP program. Only CAP_SYS_ADMIN may look at one.
pub fn is_sanitizer(id: u32) -> Option<bool> {
    let program = libbpf_rs::Program::fd_from_id(id).ok()?;
    let (mut info, mut length) =
        (sys::bpf_prog_info::default(), size_of::<sys::bpf_prog_info>() as u32);
    // SAFETY: the kernel writes at most `length` bytes to `info`, which holds no pointer.
    checked(unsafe { sys::bpf_prog_get_info_by_fd(program.as_raw_fd(), &mut info, &mut length) })
        .ok()?;
    Some(info.name.map(|letter| letter as u8).starts_with(b"sanitizer\0"))
}
