//! One network device, as netlink describes it.

use std::io;
use std::net::IpAddr;

use nix::libc::{
    ARPHRD_ETHER, ARPHRD_LOOPBACK, ARPHRD_PPP, IFF_BROADCAST, IFF_LOWER_UP, IFF_POINTOPOINT,
    IFF_UP, IFLA_ADDRESS, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_INFO_SLAVE_DATA,
    IFLA_INFO_SLAVE_KIND, IFLA_LINK, IFLA_LINK_NETNSID, IFLA_LINKINFO, IFLA_MASTER, IFLA_MTU,
    IFLA_XDP, RTM_GETLINK,
};
use nix::sys::socket::SockProtocol;

use crate::Mode;
use crate::host::netlink::{self, array, attribute};

/// The bytes of a `struct ifinfomsg`.
const LINK_HEADER: usize = 16;

// Attributes within those of a kind of device, and their values.
const BOND_MEMBER_STATE: u16 = 1;
const BACKUP: [u8; 1] = [1];
const BRIDGE_VLAN_FILTERING: u16 = 7;
const VLAN_ID: u16 = 1;
const VLAN_PROTOCOL: u16 = 5;
const MACVLAN_MODE: u16 = 1;
/// private, vepa and bridge.
const BY_DESTINATION: [u32; 3] = [1, 2, 4];
const IPVLAN_MODE: u16 = 1;
const L3S: u16 = 2;
const XDP_NATIVE_PROGRAM: u16 = 5;
const XDP_GENERIC_PROGRAM: u16 = 6;

/// A network interface.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub framing: Framing,
    pub kind: Kind,
    /// The index of the bond or the bridge that it is a member of.
    pub master: Option<u32>,
    /// That of the device from whose frames it takes its own, if that is in this namespace.
    pub parent: Option<u32>,
    /// Its bond drops what it receives.
    pub is_standby: bool,
    pub is_up: bool,
    pub has_carrier: bool,
    pub mtu: u32,
    pub ethernet_address: [u8; 6],
    /// The id of the XDP program that is on it.
    pub xdp_program: Option<(u32, Mode)>,
    /// Its own, its members', and those of the devices that get their frames from it.
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    #[default]
    Ethernet,
    Loopback,
    Ppp,
    /// IP packets to and from one peer, or a program: TUN, WireGuard, GRE with a remote end.
    PointToPoint,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A NIC. Azure's has a member: the virtual function that takes most of its traffic.
    #[default]
    Nic,
    Veth,
    /// TUN or TAP.
    Tap,
    /// A bond or a team.
    Bond,
    /// Anything that forwards between its members: also a VRF.
    Bridge {
        filters_vlans: bool,
    },
    Vlan {
        protocol: u16,
        id: u16,
    },
    /// It takes the frames for its Ethernet address.
    Macvlan,
    /// It takes some of its parent's frames by other means, as an ipvlan does.
    Branch {
        /// Its frames become its own only in netfilter, past every hook.
        is_passed_over: bool,
    },
    /// One of Open vSwitch's own. The ports of its bridges are members of none of them.
    OpenVswitch,
    /// A tunnel or the like.
    Other,
}

impl Interface {
    /// Whether its frames begin with an Ethernet header.
    pub fn is_ethernet(&self) -> bool {
        matches!(self.framing, Framing::Ethernet | Framing::Loopback)
    }

    /// An address by which it can be reached from beyond its link.
    pub fn global_address(&self) -> Option<IpAddr> {
        self.addresses.iter().copied().find(|address| match address {
            IpAddr::V4(address) => !address.is_link_local() && !address.is_loopback(),
            IpAddr::V6(address) => !address.is_unicast_link_local() && !address.is_loopback(),
        })
    }

    /// Its receive queues. A driver that does not say has one.
    pub fn queues(&self) -> u32 {
        let channels = super::ethtool::channels(&self.name);
        (channels.receive_only.in_use + channels.combined.in_use).max(1)
    }
}

/// They have no addresses yet.
pub fn all() -> io::Result<Vec<Interface>> {
    let mut interfaces = Vec::new();
    netlink::dump(SockProtocol::NetlinkRoute, RTM_GETLINK, &[0; LINK_HEADER], |message| {
        let parts = message.split_first_chunk();
        interfaces.extend(parts.and_then(|(header, attributes)| parse(header, attributes)));
        true
    })?;
    Ok(interfaces)
}

fn text(list: &[u8], which: u16) -> Option<&[u8]> {
    attribute(list, which)?.strip_suffix(&[0])
}

fn number(list: &[u8], which: u16) -> Option<u32> {
    array(list, which).map(u32::from_ne_bytes)
}

fn parse(header: &[u8; LINK_HEADER], attributes: &[u8]) -> Option<Interface> {
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| header[at + byte]));
    let within = |list, which| attribute(list, which).unwrap_or_default();
    let (details, xdp) = (within(attributes, IFLA_LINKINFO), within(attributes, IFLA_XDP));
    let kind = kind_of(text(details, IFLA_INFO_KIND), within(details, IFLA_INFO_DATA));
    let has_parent = matches!(kind, Kind::Vlan { .. } | Kind::Macvlan | Kind::Branch { .. })
        && number(attributes, IFLA_LINK_NETNSID).is_none();
    let hooks = [(XDP_NATIVE_PROGRAM, Mode::Native), (XDP_GENERIC_PROGRAM, Mode::Generic)];
    Some(Interface {
        name: String::from_utf8_lossy(text(attributes, IFLA_IFNAME)?).into_owned(),
        index: word(4),
        framing: match u16::from_ne_bytes([header[2], header[3]]) {
            ARPHRD_ETHER => Framing::Ethernet,
            ARPHRD_LOOPBACK => Framing::Loopback,
            ARPHRD_PPP => Framing::Ppp,
            _ if word(8) as i32 & (IFF_POINTOPOINT | IFF_BROADCAST) == IFF_POINTOPOINT => {
                Framing::PointToPoint
            }
            _ => Framing::Other,
        },
        kind,
        master: number(attributes, IFLA_MASTER),
        parent: number(attributes, IFLA_LINK).filter(|_| has_parent),
        is_standby: text(details, IFLA_INFO_SLAVE_KIND) == Some(b"bond")
            && array(within(details, IFLA_INFO_SLAVE_DATA), BOND_MEMBER_STATE) == Some(BACKUP),
        is_up: word(8) & IFF_UP as u32 != 0,
        has_carrier: word(8) & IFF_LOWER_UP as u32 != 0,
        mtu: number(attributes, IFLA_MTU)?,
        ethernet_address: array(attributes, IFLA_ADDRESS).unwrap_or_default(),
        xdp_program: hooks.into_iter().find_map(|(which, mode)| Some((number(xdp, which)?, mode))),
        addresses: Vec::new(),
    })
}

fn kind_of(name: Option<&[u8]>, data: &[u8]) -> Kind {
    let goes_by_destination =
        || number(data, MACVLAN_MODE).is_some_and(|mode| BY_DESTINATION.contains(&mode));
    match name {
        None => Kind::Nic,
        Some(b"veth") => Kind::Veth,
        Some(b"tun") => Kind::Tap,
        Some(b"bond" | b"team") => Kind::Bond,
        Some(b"bridge") => {
            Kind::Bridge { filters_vlans: array(data, BRIDGE_VLAN_FILTERING) == Some([1]) }
        }
        Some(b"openvswitch") => Kind::OpenVswitch,
        Some(b"vrf") => Kind::Bridge { filters_vlans: false },
        Some(b"vlan") => Kind::Vlan {
            protocol: array(data, VLAN_PROTOCOL).map_or(0, u16::from_be_bytes),
            id: array(data, VLAN_ID).map_or(0, u16::from_ne_bytes),
        },
        Some(b"macvlan") if goes_by_destination() => Kind::Macvlan,
        Some(b"macvlan" | b"macvtap") => Kind::Branch { is_passed_over: false },
        Some(b"ipvlan" | b"ipvtap") => Kind::Branch {
            is_passed_over: array(data, IPVLAN_MODE).map(u16::from_ne_bytes) == Some(L3S),
        },
        Some(_) => Kind::Other,
    }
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
    fn a_parent_in_another_namespace_is_none_of_this_ones_devices() {
        let data = [encoded(VLAN_ID, &7u16.to_ne_bytes()), encoded(VLAN_PROTOCOL, &[0x81, 0])];
        let details = [encoded(IFLA_INFO_KIND, b"vlan\0"), encoded(IFLA_INFO_DATA, &data.concat())];
        let attributes = [
            encoded(IFLA_IFNAME, b"x\0"),
            encoded(IFLA_MTU, &1500u32.to_ne_bytes()),
            encoded(IFLA_LINKINFO, &details.concat()),
            encoded(IFLA_LINK, &2u32.to_ne_bytes()),
            encoded(IFLA_LINK_NETNSID, &[0; 4]),
        ];
        let [near, far] =
            [4, 5].map(|count| parse(&[0; LINK_HEADER], &attributes[..count].concat()).unwrap());
        assert_eq!((near.kind, near.parent), (Kind::Vlan { protocol: 0x8100, id: 7 }, Some(2)));
        assert_eq!(far.parent, None);
    }
}
