//! The facts about each interface, from netlink and its driver.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use libbpf_rs::libbpf_sys as sys;
use nix::libc::{
    ARPHRD_ETHER, ARPHRD_LOOPBACK, ARPHRD_PPP, IFF_UP, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND,
    IFLA_LINK, IFLA_LINK_NETNSID, IFLA_LINKINFO, IFLA_MASTER, IFLA_MTU, RTM_GETLINK,
};
use nix::sys::socket::SockProtocol;

use crate::error::checked;
use crate::ethtool::{self, Channels, Offloads};
use crate::link::Link;
use crate::netlink::{self, array, attribute};
use crate::{Mode, pins};

/// The bytes of a `struct ifinfomsg`.
const LINK_HEADER: usize = 16;
const BOND_MODE: u16 = 1;
const RUNS_NATIVELY: u64 = 1;
const TAKES_MANY_BUFFERS: u64 = 1 << 5;
/// What the XDP program is called in bpf/.
const OUR_PROGRAM: &[u8] = b"sanitizer";

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub name: String,
    pub index: u32,
    pub is_up: bool,
    pub framing: Framing,
    pub kind: Kind,
    /// Empty if it does not say.
    pub driver: String,
    pub mtu: u32,
    /// The index of the bond or the bridge that it is part of.
    pub master: Option<u32>,
    /// Drivers tell from Linux 6.3 on.
    pub native: Option<NativeSupport>,
    pub channels: Channels,
    pub offloads: Offloads,
    /// The XDP program that is on it.
    pub occupant: Option<Occupant>,
    pub has_pppoe_sessions: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    #[default]
    Ethernet,
    Loopback,
    Ppp,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// Frames come to it from outside this host's stack: a NIC, a veth, a TAP device.
    #[default]
    Port,
    /// With the kernel's number for its mode.
    Bond { mode: u8 },
    /// With its parent's index, if that is in this namespace.
    Vlan { parent: Option<u32> },
    /// A bridge, a tunnel or the like.
    Stacked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NativeSupport {
    None,
    /// Only for frames that fit in a page.
    SingleBuffer,
    MultiBuffer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occupant {
    pub id: u32,
    pub mode: Mode,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Its link is in the pin directory.
    Pinned,
    /// A daemon with other pins, or none.
    OtherDaemon,
    Foreign,
    /// Only CAP_SYS_ADMIN may look at a program.
    Unknown,
}

/// In the order of their names.
pub fn all(pin_directory: &Path, drivers_tell: bool) -> io::Result<Vec<Device>> {
    let mut devices = Vec::new();
    netlink::dump(SockProtocol::NetlinkRoute, RTM_GETLINK, &[0; LINK_HEADER], |message| {
        let parts = message.split_first_chunk();
        devices.extend(parts.and_then(|(header, attributes)| from_netlink(header, attributes)));
        true
    })?;
    let sessions = std::fs::read_to_string("/proc/net/pppoe").unwrap_or_default();
    for device in &mut devices {
        device.driver = ethtool::driver(&device.name).unwrap_or_default();
        device.channels = ethtool::channels(&device.name);
        device.offloads = ethtool::offloads(&device.name);
        device.has_pppoe_sessions = pppoe_carriers(&sessions).any(|name| name == device.name);
        // It may be gone by now.
        let Ok(xdp) = query_xdp(device.index) else { continue };
        device.native = drivers_tell.then_some(match xdp.feature_flags {
            flags if flags & RUNS_NATIVELY == 0 => NativeSupport::None,
            flags if flags & TAKES_MANY_BUFFERS == 0 => NativeSupport::SingleBuffer,
            _ => NativeSupport::MultiBuffer,
        });
        let hooks = [(xdp.drv_prog_id, Mode::Native), (xdp.skb_prog_id, Mode::Generic)];
        device.occupant = hooks.into_iter().find(|(id, _)| *id != 0).map(|(id, mode)| Occupant {
            id,
            mode,
            origin: origin(id, &pins::link_in(pin_directory, &device.name)),
        });
    }
    devices.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(devices)
}

fn from_netlink(header: &[u8; LINK_HEADER], attributes: &[u8]) -> Option<Device> {
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| header[at + byte]));
    let number = |which| array(attributes, which).map(u32::from_ne_bytes);
    let text = |list, which| attribute(list, which)?.strip_suffix(&[0]);
    let details = attribute(attributes, IFLA_LINKINFO).unwrap_or_default();
    let kind = match text(details, IFLA_INFO_KIND) {
        None | Some(b"veth" | b"tun") => Kind::Port,
        Some(b"bond") => {
            let mode = attribute(details, IFLA_INFO_DATA).and_then(|data| array(data, BOND_MODE));
            Kind::Bond { mode: mode.map_or(0, u8::from_ne_bytes) }
        }
        Some(b"vlan") => {
            Kind::Vlan { parent: number(IFLA_LINK).filter(|_| number(IFLA_LINK_NETNSID).is_none()) }
        }
        Some(_) => Kind::Stacked,
    };
    Some(Device {
        name: String::from_utf8_lossy(text(attributes, IFLA_IFNAME)?).into_owned(),
        index: word(4),
        is_up: word(8) & IFF_UP as u32 != 0,
        framing: match u16::from_ne_bytes([header[2], header[3]]) {
            ARPHRD_ETHER => Framing::Ethernet,
            ARPHRD_LOOPBACK => Framing::Loopback,
            ARPHRD_PPP => Framing::Ppp,
            _ => Framing::Other,
        },
        kind,
        mtu: number(IFLA_MTU)?,
        master: number(IFLA_MASTER),
        ..Default::default()
    })
}

/// Under a heading, each line has a session's id, its peer's address and its interface.
fn pppoe_carriers(sessions: &str) -> impl Iterator<Item = &str> {
    sessions.lines().skip(1).filter_map(|line| line.split_whitespace().nth(2))
}

fn query_xdp(interface: u32) -> io::Result<sys::bpf_xdp_query_opts> {
    let mut answer = sys::bpf_xdp_query_opts {
        sz: size_of::<sys::bpf_xdp_query_opts>() as _,
        ..Default::default()
    };
    // SAFETY: the answer outlives the call, and is as long as it says.
    checked(unsafe { sys::bpf_xdp_query(interface as i32, 0, &mut answer) }).map(|_| answer)
}

fn origin(id: u32, pinned_link: &Path) -> Origin {
    if Link::open(pinned_link).and_then(|link| link.ends()).is_some_and(|ends| ends.program == id) {
        return Origin::Pinned;
    }
    match program_name(id) {
        Some(name) if name == OUR_PROGRAM => Origin::OtherDaemon,
        Some(_) => Origin::Foreign,
        None => Origin::Unknown,
    }
}

fn program_name(id: u32) -> Option<Vec<u8>> {
    let program = libbpf_rs::Program::fd_from_id(id).ok()?;
    let (mut info, mut length) =
        (sys::bpf_prog_info::default(), size_of::<sys::bpf_prog_info>() as u32);
    // SAFETY: the kernel writes at most `length` bytes to `info`, which holds no pointer.
    checked(unsafe { sys::bpf_prog_get_info_by_fd(program.as_raw_fd(), &mut info, &mut length) })
        .ok()?;
    Some(info.name.iter().map(|&letter| letter as u8).take_while(|&byte| byte != 0).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(kind: u16, value: &[u8]) -> Vec<u8> {
        let mut bytes = [4 + value.len() as u16, kind].map(u16::to_ne_bytes).concat();
        bytes.extend(value);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    #[test]
    fn bonds_and_vlans_are_told_from_their_attributes() {
        let kind_of = |details: &[Vec<u8>], more: &[Vec<u8>]| {
            let common = [
                encoded(IFLA_IFNAME, b"x\0"),
                encoded(IFLA_MTU, &1500u32.to_ne_bytes()),
                encoded(IFLA_LINKINFO, &details.concat()),
            ];
            from_netlink(&[0; LINK_HEADER], &[common.concat(), more.concat()].concat())
                .unwrap()
                .kind
        };
        let bond = [
            encoded(IFLA_INFO_KIND, b"bond\0"),
            encoded(IFLA_INFO_DATA, &encoded(BOND_MODE, &[6])),
        ];
        assert_eq!(kind_of(&bond, &[]), Kind::Bond { mode: 6 });
        let vlan = [encoded(IFLA_INFO_KIND, b"vlan\0")];
        let far = [encoded(IFLA_LINK, &2u32.to_ne_bytes()), encoded(IFLA_LINK_NETNSID, &[0; 4])];
        assert_eq!(kind_of(&vlan, &far[..1]), Kind::Vlan { parent: Some(2) });
        assert_eq!(kind_of(&vlan, &far), Kind::Vlan { parent: None });
    }

    #[test]
    fn the_interfaces_of_pppoe_sessions_are_found() {
        let sessions =
            "Id       Address              Device\n00000100 02:00:00:00:00:01   eth0.7\n";
        assert_eq!(pppoe_carriers(sessions).collect::<Vec<_>>(), ["eth0.7"]);
    }
}
