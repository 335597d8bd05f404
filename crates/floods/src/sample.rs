//! A packet, as the kernel has described it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use sanitizer_abi::key::{Field, HAS_ICMP, HAS_PORTS, HAS_TCP, WORD_MACS};
use sanitizer_abi::samples as abi;
use sanitizer_policy::names::flag::{ACK, SYN};
use sanitizer_policy::{DropReason, FragmentPosition, Named, NumberField, PacketVerdict, State};

/// An IP packet that stands for some like it.
#[derive(Clone, Debug)]
pub struct Sample {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub verdict: PacketVerdict,
    pub drop_reason: Option<DropReason>,
    /// How many it stands for, and their bytes on the wire.
    pub packets: f64,
    pub bytes: f64,
    /// The `SUSPICION_` bits.
    pub suspicion: u8,
    pub(crate) key: [u64; WORD_MACS],
}

impl Sample {
    /// `None` if the frame is not IP, or too broken to have addresses.
    pub fn read(record: &abi::Sample) -> Option<Self> {
        let address = |ipv4: Field, ipv6: Field| match record.ip_version {
            4 => Some(IpAddr::from(Ipv4Addr::from_bits(ipv4.of(&record.key) as u32))),
            6 => Some(Ipv6Addr::from_bits(ipv6.of(&record.key)).into()),
            _ => None,
        };
        let (src, dst) = (address(Field::Src4, Field::Src6)?, address(Field::Dst4, Field::Dst6)?);
        let weight =
            if record.threshold == 0 { 1.0 } else { 2f64.powi(32) / record.threshold as f64 };
        (!src.is_unspecified() || !dst.is_unspecified()).then_some(Self {
            src,
            dst,
            verdict: *PacketVerdict::ALL.get(usize::from(record.verdict))?,
            drop_reason: DropReason::ALL.get(usize::from(record.drop_reason)).copied(),
            packets: weight * f64::from(record.packets),
            bytes: weight * f64::from(record.bytes),
            suspicion: record.suspicion,
            key: record.key,
        })
    }

    /// The value that rules see, if the packet has the field and a sample tells it.
    pub fn get(&self, field: NumberField) -> Option<u32> {
        let (header, place) = match field {
            NumberField::Protocol => (0, Field::Protocol),
            NumberField::IpLength => (0, Field::IpLength),
            NumberField::Ttl => (0, Field::Ttl),
            NumberField::SrcPort => (HAS_PORTS, Field::SrcPort),
            NumberField::DstPort => (HAS_PORTS, Field::DstPort),
            NumberField::TcpFlags => (HAS_TCP, Field::TcpFlags),
            NumberField::Window => (HAS_TCP, Field::Extent),
            NumberField::IcmpType => (HAS_ICMP, Field::SrcPort),
            NumberField::IcmpCode => (HAS_ICMP, Field::DstPort),
            _ => return None,
        };
        (self.field(Field::Headers) as u8 & header == header).then(|| self.field(place))
    }

    pub fn protocol(&self) -> u8 {
        self.field(Field::Protocol) as u8
    }

    /// The source's and the destination's.
    pub fn ports(&self) -> Option<[u16; 2]> {
        Some([self.get(NumberField::SrcPort)? as u16, self.field(Field::DstPort) as u16])
    }

    pub(crate) fn state(&self) -> State {
        State::ALL[self.field(Field::State) as usize]
    }

    pub(crate) fn fragment(&self) -> Option<FragmentPosition> {
        let position = FragmentPosition::ALL[self.field(Field::LaterFragment) as usize];
        (self.field(Field::Fragment) != 0).then_some(position)
    }

    pub(crate) fn is_syn(&self) -> bool {
        self.get(NumberField::TcpFlags).is_some_and(|flags| flags as u16 & (SYN | ACK) == SYN)
            && self.state() == State::New
    }

    fn field(&self, field: Field) -> u32 {
        field.of(&self.key) as u32
    }
}
