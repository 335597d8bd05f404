//! The headers and tags that can stand between Ethernet and IP.

use super::tunnel::ERSPAN;
use super::{ETHERNET, IPV4, IPV6, Layer, be16};

// The kernel stage names these too, in `bpf/inspect/encapsulation.h`, to punt their frames.
pub const VLAN: u16 = 0x8100;
pub const MPLS: u16 = 0x8847;
pub const MPLS_MULTICAST: u16 = 0x8848;
pub const PPPOE: u16 = 0x8864;
pub const QINQ: u16 = 0x88a8;
/// 802.1ah
pub const BACKBONE: u16 = 0x88e7;
pub const FABRICPATH: u16 = 0x8903;
/// TrustSec's group tag.
const CISCO_METADATA: u16 = 0x8909;
pub const VN_TAG: u16 = 0x8926;
/// 802.1BR
const E_TAG: u16 = 0x893f;
pub const NSH: u16 = 0x894f;
pub const OLD_QINQ: u16 = 0x9100;
/// Up to here the field is an 802.3 length, and LLC follows.
const MAX_802_3_LENGTH: u16 = 1500;
/// As GRE names it.
pub const PPP: u16 = 0x880b;

impl Layer<'_> {
    /// `None` if the header is unknown or cut short.
    pub(crate) fn skip_link_header(&mut self) -> Option<()> {
        let bytes = self.bytes;
        let type_at = |at| Some((be16(bytes, at)?, at + 2));
        let (next, length) = match self.ether_type {
            ETHERNET => type_at(12)?,
            VLAN | QINQ | OLD_QINQ => {
                self.context.vlans.push(be16(bytes, 0)? & 0x0fff);
                type_at(2)?
            }
            // Type II names the VLAN that the frame was mirrored from.
            ERSPAN if self.context.depth > 0 => {
                let id = be16(bytes, 0)? & 0x0fff;
                if id != 0 {
                    self.context.vlans.push(id);
                }
                (ETHERNET, 8)
            }
            VN_TAG => type_at(4)?,
            E_TAG | CISCO_METADATA => type_at(6)?,
            FABRICPATH => (ETHERNET, 2),
            BACKBONE => (ETHERNET, 4),
            MPLS | MPLS_MULTICAST => mpls(bytes)?,
            NSH => nsh(bytes)?,
            PPPOE => (PPP, 6),
            PPP => ppp(bytes)?,
            // SNAP, as in RFC 1042 and 802.1H.
            ..=MAX_802_3_LENGTH if matches!(bytes, [0xaa, 0xaa, 3, 0, 0, 0 | 0xf8, ..]) => {
                type_at(6)?
            }
            _ => return None,
        };
        (self.ether_type, self.bytes) = (next, bytes.get(length..)?);
        Some(())
    }
}

// Each of these gives the type of what follows its header, and the header's length.

fn mpls(bytes: &[u8]) -> Option<(u16, usize)> {
    if bytes.get(2)? & 1 == 0 {
        return Some((MPLS, 4));
    }
    // Nothing names what follows the last label, but its first four bits tell.
    match bytes.get(4)? >> 4 {
        0 => Some((ETHERNET, 8)),
        4 => Some((IPV4, 4)),
        6 => Some((IPV6, 4)),
        _ => None,
    }
}

fn nsh(bytes: &[u8]) -> Option<(u16, usize)> {
    let &[_, words, _, next] = bytes.first_chunk()?;
    let next = [IPV4, IPV6, ETHERNET, NSH, MPLS].get(usize::from(next).checked_sub(1)?)?;
    Some((*next, usize::from(words & 0x3f) * 4)).filter(|&(_, length)| length >= 8)
}

fn ppp(bytes: &[u8]) -> Option<(u16, usize)> {
    match bytes {
        [0xff, 0x03, ..] => Some((PPP, 2)),
        [0x00, ..] => Some((PPP, 1)),
        [0x21, ..] => Some((IPV4, 1)),
        [0x57, ..] => Some((IPV6, 1)),
        [0x02, 0x81 | 0x83, ..] => Some((MPLS, 2)),
        _ => None,
    }
}
