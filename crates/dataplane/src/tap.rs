//! Returns held frames to the kernel, to go on from the hook that has taken them.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use etherparse::checksum::Sum16BitWords;
use etherparse::{IpNumber, NetSlice, SlicedPacket, TransportSlice};
use nix::errno::Errno;
use nix::libc::{IFF_NO_PI, IFF_TAP, IFF_UP, IFF_VNET_HDR, TUNSETIFF};
use sanitizer_abi::ReprC;
use sanitizer_abi::steering::{
    ETHERTYPE_RETURNED, Port, RETURN_DATAGRAM, RETURN_RECEIVED, RETURN_SENT,
};

use crate::Mode;
use crate::error::{Doing, Error};
use crate::host::{self, request_about};
use crate::segments::{self, PartialChecksum};
use crate::steering::Steering;

/// In a `struct virtio_net_hdr`.
const NEEDS_CHECKSUM: u8 = 1;
const SEGMENT_TCP_V4: u8 = 1;
const SEGMENT_TCP_V6: u8 = 4;
/// A longer payload may have been merged, and is cut again if the host forwards it.
const USUAL_SEGMENT_BYTES: usize = 1460;
/// What it is cut to, as the sender's own size is unknown. It fits the least MTU of IPv6.
const SAFE_SEGMENT_BYTES: u16 = 1180;

const MAC_ADDRESSES_BYTES: usize = 12;
const VLAN_TAG_BYTES: usize = 4;
const SCTP_CHECKSUM: std::ops::Range<usize> = 8..12;

/// How a frame goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Onward {
    /// To the host, past the policy.
    Received,
    /// Out of the device, likewise, with a firewall mark and a priority.
    Sent { mark: u32, priority: u32 },
    /// To the policy, as a reassembled datagram. If it passes, it comes back to be cut to this size.
    Datagram { fragment_bytes: Option<u16> },
}

impl Onward {
    /// The VLAN tags that say so.
    fn tags(self) -> impl Iterator<Item = [u8; VLAN_TAG_BYTES]> {
        let (word, numbers) = match self {
            Self::Received => (RETURN_RECEIVED, None),
            Self::Sent { mark, priority } => (RETURN_SENT, Some([mark, priority])),
            Self::Datagram { fragment_bytes } => (fragment_bytes.unwrap_or(RETURN_DATAGRAM), None),
        };
        let halves = numbers.into_iter().flatten().flat_map(|it| [(it >> 16) as u16, it as u16]);
        [word].into_iter().chain(halves).map(|word| (0x8100_0000 | u32::from(word)).to_be_bytes())
    }
}

/// A TAP device whose frames a tc program redirects. It vanishes when this is dropped.
pub struct Tap {
    device: File,
    index: u32,
    /// What goes in front of each frame that is to be received.
    prefix: Vec<u8>,
    steering: Arc<Steering>,
}

impl Tap {
    /// `mode` is that of the program on the interface with the index `interface`.
    pub fn open(steering: &Arc<Steering>, interface: u32, mode: Mode) -> Result<Self, Error> {
        let (device, index) = create().doing("make a TAP device with /dev/net/tun")?;
        let prefix = match mode {
            Mode::Native | Mode::Tc => Vec::new(),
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

    pub fn index(&self) -> u32 {
        self.index
    }

    /// False if someone has set the device down or deleted it.
    pub fn is_up(&self) -> bool {
        host::name_of(self.index).is_some_and(|name| host::has_flag(&name, IFF_UP) == Ok(true))
    }

    /// `segment_bytes` is the payload of each TCP segment that is known to be merged into it, or 0.
    pub fn send(&self, frame: &[u8], segment_bytes: u16, onward: Onward) -> io::Result<()> {
        let is_sent = matches!(onward, Onward::Sent { .. });
        let prefix = if is_sent { &[][..] } else { &self.prefix };
        let tags = Vec::from_iter(onward.tags().flatten());
        let write = |header: &[u8], [start, checksum, rest]: [&[u8]; 3]| {
            let (first, second) = if prefix.is_empty() { (start, prefix) } else { (prefix, start) };
            let (addresses, first) =
                first.split_at_checked(MAC_ADDRESSES_BYTES).ok_or(io::ErrorKind::InvalidInput)?;
            let all = [header, addresses, &tags, first, second, checksum, rest];
            (&self.device).write_vectored(&all.map(IoSlice::new)).map(drop)
        };
        // A fragment's checksum is complete, whatever it looks like.
        if matches!(onward, Onward::Datagram { .. }) {
            return write(&[0; 10], [frame, &[], &[]]);
        }
        if let Some((at, checksum)) = missing_sctp_checksum(frame).filter(|_| is_sent) {
            return write(&[0; 10], [&frame[..at], &checksum, &frame[at + checksum.len()..]]);
        }
        // A TAP device cannot be told to cut a tunnel's segments.
        let inner = segments::partial_checksum_in_tunnel(frame);
        if inner.as_ref().is_some_and(|inner| inner.tcp_payload_bytes > USUAL_SEGMENT_BYTES)
            && let Some(frames) = segments::split(frame, SAFE_SEGMENT_BYTES)
        {
            return frames.iter().try_for_each(|frame| write(&[0; 10], [frame, &[], &[]]));
        }
        match inner.map(Unfinished::in_tunnel).or_else(|| Unfinished::of(frame, segment_bytes)) {
            None => write(&[0; 10], [frame, &[], &[]]),
            Some(it) => {
                let (start, rest) = frame.split_at(it.transport + it.checksum_offset);
                write(
                    &it.header(prefix.len() + tags.len()),
                    [start, &it.pseudo_header.to_ne_bytes(), &rest[2..]],
                )
            }
        }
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

    // With IPv6 the device would take an address and solicit routers. In a container this may fail.
    _ = std::fs::write(format!("/proc/sys/net/ipv6/conf/{name}/disable_ipv6"), "1");
    host::set_flag(&name, IFF_UP, true)?;
    Ok((device, nix::net::if_::if_nametoindex(name.as_str())?))
}

/// The place and the value of a CRC that the host has left to the NIC. A TAP device cannot say so.
fn missing_sctp_checksum(frame: &[u8]) -> Option<(usize, [u8; 4])> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let is_sctp =
        |ip: &&etherparse::IpPayloadSlice| ip.ip_number == IpNumber::SCTP && !ip.fragmented;
    let bytes = packet.ip_payload().filter(is_sctp)?.payload;
    let at = bytes.as_ptr().addr() - frame.as_ptr().addr() + SCTP_CHECKSUM.start;
    (bytes.get(SCTP_CHECKSUM)? == [0; 4]).then(|| (at, crc32c::crc32c(bytes).to_le_bytes()))
}

/// A packet whose checksum is yet to be completed, and which may be yet to be cut: as GRO leaves it,
/// and a veth or virtio peer. That is known beside the frame, and is lost on the way up.
struct Unfinished {
    transport: usize,
    checksum_offset: usize,
    /// The sum that stands in for the checksum.
    pseudo_header: u16,
    /// The kind of segmenting and the size, or zeros.
    segments: (u8, u16),
}

impl Unfinished {
    /// The `struct virtio_net_hdr` that says so again.
    fn header(&self, prefix_bytes: usize) -> [u8; 10] {
        let (kind, size) = self.segments;
        let mut header = [NEEDS_CHECKSUM, kind, 0, 0, 0, 0, 0, 0, 0, 0];
        let start = prefix_bytes + self.transport;
        [size, start as u16, self.checksum_offset as u16].write(&mut header[4..]);
        header
    }

    fn in_tunnel(inner: PartialChecksum) -> Self {
        let PartialChecksum { transport, checksum_offset, pseudo_header, .. } = inner;
        Self { transport, checksum_offset, pseudo_header, segments: (0, 0) }
    }

    fn of(frame: &[u8], segment_bytes: u16) -> Option<Self> {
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
        let (protocol, bytes, checksum_offset, size) = match packet.transport.as_ref()? {
            TransportSlice::Tcp(tcp) => {
                let is_long = segment_bytes == 0 && tcp.payload().len() > USUAL_SEGMENT_BYTES;
                (6, tcp.slice(), 16, if is_long { SAFE_SEGMENT_BYTES } else { segment_bytes })
            }
            TransportSlice::Udp(udp) => (17, udp.slice(), 6, 0),
            _ => return None,
        };
        let sum = sum.add_2bytes([0, protocol]).add_2bytes((bytes.len() as u16).to_be_bytes());
        let pseudo_header = !sum.ones_complement();
        // GRO may also keep the segments as a list, with the checksum of the first.
        let is_merged = protocol == 6 && segment_bytes != 0;
        (is_merged || u16::read(&bytes[checksum_offset..]) == pseudo_header).then(|| Self {
            transport: bytes.as_ptr().addr() - frame.as_ptr().addr(),
            checksum_offset,
            pseudo_header,
            segments: if size == 0 { (0, 0) } else { (segmenting, size) },
        })
    }
}
