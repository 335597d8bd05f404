//! One network device, as netlink describes it.

use std::io;
use std::net::IpAddr;

use netlink_bindings::rt_link::{
    self, Ifinfomsg, IterableLinkAttrs, IterableLinkinfoAttrs, LinkinfoDataMsg,
    LinkinfoMemberDataMsg,
};
use netlink_bindings::utils::{find_attr, parse_u16, parse_u32};
use nix::libc::{
    ARPHRD_ETHER, ARPHRD_LOOPBACK, ARPHRD_PPP, IFF_BROADCAST, IFF_LOWER_UP, IFF_POINTOPOINT,
    IFF_UP, IFLA_INFO_DATA,
};

use super::netlink::dump;
use crate::Mode;

// What the bindings lack, from `linux/if_link.h` and `linux/if_bonding.h`.
const IFLA_MACVLAN_MODE: u16 = 1;
const MACVLAN_MODE_PRIVATE: u32 = 1;
const MACVLAN_MODE_VEPA: u32 = 2;
const MACVLAN_MODE_BRIDGE: u32 = 4;
const IFLA_IPVLAN_MODE: u16 = 1;
const IPVLAN_MODE_L3S: u16 = 2;
const BOND_STATE_BACKUP: u8 = 1;

/// A network interface.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub framing: Framing,
    pub kind: Kind,
    /// The index of the bond or the bridge that it is a member of.
    pub master: Option<u32>,
    /// The index of the device that it is stacked on, as a VLAN is, if that is in this namespace.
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
    /// A device that takes the frames for its Ethernet address.
    Macvlan,
    /// A device that takes some of its parent's frames by other means, as an ipvlan does.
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

/// The namespace's interfaces, with `addresses` left empty.
pub fn all() -> io::Result<Vec<Interface>> {
    let mut interfaces = Vec::new();
    dump(&rt_link::Request::new().op_getlink_dump(&Ifinfomsg::new()), |(header, link)| {
        interfaces.extend(parse(&header, link));
        true
    })?;
    Ok(interfaces)
}

fn parse(header: &Ifinfomsg, link: IterableLinkAttrs) -> Option<Interface> {
    let has = |flag| header.ifi_flags as i32 & flag != 0;
    let (info, xdp) = (link.get_linkinfo().unwrap_or_default(), link.get_xdp().unwrap_or_default());
    let kind = kind_of(info);
    let has_parent = matches!(kind, Kind::Vlan { .. } | Kind::Macvlan | Kind::Branch { .. })
        && link.get_link_netnsid().is_err();
    let programs = [(xdp.get_drv_prog_id(), Mode::Native), (xdp.get_skb_prog_id(), Mode::Generic)];
    Some(Interface {
        name: link.get_ifname().ok()?.to_string_lossy().into_owned(),
        index: header.ifi_index as u32,
        framing: match header.ifi_type {
            ARPHRD_ETHER => Framing::Ethernet,
            ARPHRD_LOOPBACK => Framing::Loopback,
            ARPHRD_PPP => Framing::Ppp,
            _ if has(IFF_POINTOPOINT) && !has(IFF_BROADCAST) => Framing::PointToPoint,
            _ => Framing::Other,
        },
        kind,
        master: link.get_master().ok(),
        parent: link.get_link().ok().filter(|_| has_parent),
        is_standby: matches!(
            info.get_slave_data(),
            Ok(LinkinfoMemberDataMsg::Bond(member)) if member.get_state() == Ok(BOND_STATE_BACKUP)
        ),
        is_up: has(IFF_UP),
        has_carrier: has(IFF_LOWER_UP),
        mtu: link.get_mtu().ok()?,
        ethernet_address: link.get_address().unwrap_or_default().try_into().unwrap_or_default(),
        xdp_program: programs.into_iter().find_map(|(id, mode)| Some((id.ok()?, mode))),
        addresses: Vec::new(),
    })
}

fn kind_of(info: IterableLinkinfoAttrs) -> Kind {
    let Ok(name) = info.get_kind() else { return Kind::Nic };
    let setting = |which| find_attr(find_attr(info.get_buf(), IFLA_INFO_DATA)?, which);
    let selects_by_destination = || {
        let mode = setting(IFLA_MACVLAN_MODE).and_then(parse_u32);
        matches!(mode, Some(MACVLAN_MODE_PRIVATE | MACVLAN_MODE_VEPA | MACVLAN_MODE_BRIDGE))
    };
    match (name.to_bytes(), info.get_data()) {
        (_, Ok(LinkinfoDataMsg::Bridge(bridge))) => {
            Kind::Bridge { filters_vlans: bridge.get_vlan_filtering() == Ok(1) }
        }
        (_, Ok(LinkinfoDataMsg::Vlan(vlan))) => Kind::Vlan {
            protocol: vlan.get_protocol().unwrap_or(0),
            id: vlan.get_id().unwrap_or(0),
        },
        (b"veth", _) => Kind::Veth,
        (b"tun", _) => Kind::Tap,
        (b"bond" | b"team", _) => Kind::Bond,
        (b"openvswitch", _) => Kind::OpenVswitch,
        (b"vrf", _) => Kind::Bridge { filters_vlans: false },
        (b"macvlan", _) if selects_by_destination() => Kind::Macvlan,
        (b"macvlan" | b"macvtap", _) => Kind::Branch { is_passed_over: false },
        (b"ipvlan" | b"ipvtap", _) => Kind::Branch {
            is_passed_over: setting(IFLA_IPVLAN_MODE).and_then(parse_u16) == Some(IPVLAN_MODE_L3S),
        },
        _ => Kind::Other,
    }
}

#[cfg(test)]
mod tests {
    use netlink_bindings::rt_link::{LinkAttrs, PushLinkAttrs};
    use netlink_bindings::utils::push_header;
    use nix::libc::{IFLA_STATS64, IFLA_TXQLEN};

    use super::*;
    use crate::test_namespace::{isolated, run};

    fn parsed(attributes: &[u8]) -> Interface {
        parse(&Ifinfomsg::new(), LinkAttrs::new(attributes)).unwrap()
    }

    fn add_vlan(attributes: &mut Vec<u8>) {
        let link = PushLinkAttrs::new(attributes).push_ifname(c"x").push_mtu(1500).push_link(2);
        link.nested_linkinfo().nested_data_vlan().push_id(7).push_protocol(0x8100);
    }

    #[test]
    fn a_parent_in_another_namespace_is_none_of_this_ones_devices() {
        let mut attributes = Vec::new();
        add_vlan(&mut attributes);
        let near = parsed(&attributes);
        assert_eq!((near.kind, near.parent), (Kind::Vlan { protocol: 0x8100, id: 7 }, Some(2)));
        PushLinkAttrs::new(&mut attributes).push_link_netnsid(0);
        assert_eq!(parsed(&attributes).parent, None);
    }

    #[test]
    fn attributes_that_a_newer_kernel_adds_or_lengthens_change_nothing() {
        let (mut usual, mut newer) = (Vec::new(), Vec::new());
        for kind in [1000, IFLA_STATS64, IFLA_TXQLEN] {
            push_header(&mut newer, kind, 400);
            newer.extend([1; 400]);
        }
        add_vlan(&mut usual);
        add_vlan(&mut newer);
        assert_eq!(parsed(&newer), parsed(&usual));
    }

    #[test]
    fn a_name_that_is_not_utf_8_and_a_long_message_lose_no_device() {
        isolated(|| {
            run(r"ip tuntap add $(printf 'a\377') mode tap; ip tuntap add b mode tap
                  seq -f 'link property add dev b altname %0100g' 100 | ip -batch -
                  ip tuntap add c mode tap");
            let taps = all().unwrap().into_iter().filter(|it| it.kind == Kind::Tap);
            assert_eq!(taps.map(|it| it.name).collect::<Vec<_>>(), ["a\u{fffd}", "b", "c"]);
        });
    }
}
