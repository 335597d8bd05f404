//! Returns held frames to the host, as if they had just come by their interface.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use etherparse::checksum::Sum16BitWords;
use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use nix::errno::Errno;
use nix::libc::{IFF_NO_PI, IFF_TAP, IFF_UP, IFF_VNET_HDR, SIOCGIFFLAGS, SIOCSIFFLAGS, TUNSETIFF};
use sanitizer_abi::Shared;
use sanitizer_abi::steering::{ETHERTYPE_RETURNED, Port};

use crate::Mode;
use crate::error::{Doing, Error};
use crate::host::{control, request_about};
use crate::steering::Steering;

/// In a `struct virtio_net_hdr`.
const NEEDS_CHECKSUM: u8 = 1;
const SEGMENT_TCP_V4: u8 = 1;
const SEGMENT_TCP_V6: u8 = 4;
/// A longer payload may have been merged, and is cut again if the host forwards it.
const USUAL_SEGMENT_BYTES: usize = 1460;
/// What it is cut to, as the sender's own size is unknown. It fits the least MTU of IPv6.
const SAFE_SEGMENT_BYTES: u16 = 1180;

/// A TAP device whose frames a tc program redirects. It vanishes when this is dropped.
pub struct Tap {
    device: File,
    index: u32,
    /// What goes in front of each frame.
    prefix: Vec<u8>,
    steering: Arc<Steering>,
}

impl Tap {
    /// `mode` is that of the program on the interface with the index `interface`.
    pub fn open(steering: &Arc<Steering>, interface: u32, mode: Mode) -> Result<Self, Error> {
        let (device, index) = create().doing("make a TAP device with /dev/net/tun")?;
        let prefix = match mode {
            Mode::Native => Vec::new(),
            Mode::Generic => {
                [&[0; 12][..], &ETHERTYPE_RETURNED.to_be_bytes(), &steering.token.to_bytes()]
                    .concat()
            }
        };
        let tap = Self { device, index, prefix, steering: steering.clone() };
        steering.set_port(index, Some(Port { returns_to: interface, ..Default::default() }))?;
        steering.redirect_from(index)?;
        Ok(tap)
    }

    /// It is not if someone has set it down or deleted it.
    pub fn is_up(&self) -> bool {
        let Ok(name) = nix::net::if_::if_indextoname(self.index) else { return false };
        let mut request = request_about(&name.to_string_lossy());
        // SAFETY: the request holds no pointer, and the flags are what the kernel writes into it.
        unsafe {
            control(SIOCGIFFLAGS, &mut request).is_ok()
                && i32::from(request.ifr_ifru.ifru_flags) & IFF_UP != 0
        }
    }

    pub fn send(&self, frame: &[u8]) -> io::Result<()> {
        let header = offload_header(frame, self.prefix.len()).unwrap_or_default();
        (&self.device)
            .write_vectored(&[&header[..], &self.prefix, frame].map(IoSlice::new))
            .map(drop)
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        _ = self.steering.set_port(self.index, None);
    }
}

fn create() -> io::Result<(File, u32)> {
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    let mut request = request_about("sanitizer%d");
    request.ifr_ifru.ifru_flags = (IFF_TAP | IFF_NO_PI | IFF_VNET_HDR) as _;
    // SAFETY: the request outlives the call, and holds no pointer.
    Errno::result(unsafe { nix::libc::ioctl(device.as_raw_fd(), TUNSETIFF, &raw mut request) })?;
    // SAFETY: the kernel has written the name that it chose, with a zero at its end.
    let name = unsafe { CStr::from_ptr(request.ifr_name.as_ptr()) }.to_string_lossy().into_owned();

    // It would take an address, and solicit routers. A container may not be allowed to say so.
    _ = std::fs::write(format!("/proc/sys/net/ipv6/conf/{name}/disable_ipv6"), "1");
    request.ifr_ifru.ifru_flags = IFF_UP as _;
    // SAFETY: the request holds no pointer.
    unsafe { control(SIOCSIFFLAGS, &mut request) }?;
    Ok((device, nix::net::if_::if_nametoindex(name.as_str())?))
}

/// A veth or virtio peer leaves its checksums to be completed, and its segments to be cut. That is
/// known beside the frame and is lost on the way up, so this `struct virtio_net_hdr` says it again.
fn offload_header(frame: &[u8], prefix_bytes: usize) -> Option<[u8; 10]> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let (sum, segmenting) = match packet.net.as_ref()? {
        NetSlice::Ipv4(ip) => {
            let (source, destination) = (ip.header().source(), ip.header().destination());
            (Sum16BitWords::new().add_4bytes(source).add_4bytes(destination), SEGMENT_TCP_V4)
        }
        NetSlice::Ipv6(ip) => {
            let (source, destination) = (ip.header().source(), ip.header().destination());
            (Sum16BitWords::new().add_16bytes(source).add_16bytes(destination), SEGMENT_TCP_V6)
        }
        NetSlice::Arp(_) => return None,
    };
    let (protocol, bytes, checksum_offset, is_merged) = match packet.transport.as_ref()? {
        TransportSlice::Tcp(tcp) => (6, tcp.slice(), 16, tcp.payload().len() > USUAL_SEGMENT_BYTES),
        TransportSlice::Udp(udp) => (17, udp.slice(), 6, false),
        _ => return None,
    };
    let pseudo_header =
        sum.add_2bytes([0, protocol]).add_2bytes((bytes.len() as u16).to_be_bytes());
    if u16::read(&bytes[checksum_offset..]) != !pseudo_header.ones_complement() {
        return None;
    }
    let start = prefix_bytes + (bytes.as_ptr().addr() - frame.as_ptr().addr());
    let (kind, size) = if is_merged { (segmenting, SAFE_SEGMENT_BYTES) } else { (0, 0) };
    let mut header = [NEEDS_CHECKSUM, kind, 0, 0, 0, 0, 0, 0, 0, 0];
    [size, start as u16, checksum_offset as u16].write(&mut header[4..]);
    Some(header)
}
