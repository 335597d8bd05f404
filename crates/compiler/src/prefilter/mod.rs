//! Compiles signatures to the tables of the IDS's kernel stage.
//!
//! Each signature on raw packets has a trigger, which yields a *clue* (`clue`): a piece of a content
//! to search for (`keys`, `patterns`), or what the headers and first bytes must be (`heads`). Whom it
//! applies to is worked out once for each flow, in user space (`scopes`). Everything errs towards a hit.

mod checks;
mod clue;
mod heads;
mod keys;
mod patterns;
mod scopes;

use sanitizer_abi::ReprC;
use sanitizer_abi::prefilter::{self as abi, CHECK_SEGMENTS, SECTION_BYTES};
use sanitizer_signatures::{AppProtocol, HeaderCondition, HeaderField, Numbers, Signature};

pub use scopes::{FlowFacts, Scopes};

use clue::{Clue, reads_stream};
use heads::Head;
use patterns::Patterns;
use scopes::ScopeBuilder;

/// The protocols with a section, in the order of the sections.
const TRANSPORTS: [u8; 2] = [TCP, 17];
const TCP: u8 = 6;
/// IPv4, IPv6 and GRE, which carry packets that any signature may apply to.
const TUNNELS: [u8; 3] = [4, 41, 47];
const FIN_SYN_OR_RST: u8 = 0x07;
/// No signature of a user's has it.
const LANDMARK_SID: u32 = 0;

/// The tables for one set of signatures.
pub struct Prefilter {
    header: abi::Prefilter,
    image: Vec<u8>,
    pub scopes: Scopes,
}

impl Prefilter {
    /// Signatures that outgrow the tables get [`Self::everything`]. The protocols' landmarks are
    /// searched for in the flows that are [seeking](sanitizer_signatures::state::SEEKING).
    pub fn compile(signatures: &[Signature]) -> Self {
        let seekers = AppProtocol::all().filter_map(|it| it.descriptor().seeker.as_ref());
        let landmarks: Vec<_> =
            seekers.flat_map(|it| it.landmarks).map(|it| landmark(it)).collect();
        let wanted_datagrams = Vec::from_iter(AppProtocol::all().filter_map(wanted_datagrams));
        let mut image = vec![0; TRANSPORTS.len() * SECTION_BYTES];
        let mut header = abi::Prefilter { checks: checks_for(signatures), ..Default::default() };
        let (mut patterns, mut scopes) = (Patterns::default(), Scopes::default());
        let on_packets: Vec<_> =
            signatures.iter().chain(&landmarks).filter(|it| !it.needs_no_prefilter()).collect();

        for (section, protocol) in TRANSPORTS.into_iter().enumerate() {
            let (mut windows, mut heads) = (Vec::new(), Vec::new());
            let mut builder = ScopeBuilder::default();
            let applying = on_packets.iter().filter(|it| covers(it, protocol));
            let streaming = applying.clone().filter(|it| {
                protocol == TCP && (reads_stream(it) || checks::compares_segments(it))
            });
            streaming.for_each(|signature| builder.add_stream(signature));
            for &signature in applying.filter(|it| !is_punted_anyway(it, protocol)) {
                match Clue::of(signature, protocol == TCP) {
                    Clue::Window(window) => windows.push((signature, window)),
                    Clue::Heads(any_of) => {
                        heads.extend(any_of.into_iter().map(|it| (signature, it)))
                    }
                }
            }
            let wanted = wanted_datagrams.iter().filter(|(it, _)| covers(it, protocol));
            heads.extend(wanted.map(|(signature, head)| (signature, head.clone())));
            let bytes = &mut image[section * SECTION_BYTES..][..SECTION_BYTES];
            heads::put(heads, bytes, &mut builder);
            let Some(searches) = patterns.put_section(&windows, bytes, &mut builder) else {
                return Self::everything(signatures);
            };
            header.gram_masks[section] = searches.gram_mask;
            header.lone_pairs[section] = searches.lone_pairs;
            scopes.add_section(builder);
        }
        patterns.put_shared(&mut image);

        let is_wanted = |protocol: &u8| {
            TUNNELS.contains(protocol)
                || on_packets
                    .iter()
                    .any(|it| covers(it, *protocol) && checks::concern(it, *protocol))
        };
        for protocol in (0..=u8::MAX).filter(is_wanted) {
            checks::punt_protocol(&mut header, protocol);
        }
        Self { header, image, scopes }
    }

    /// Tables that punt every IP packet, and the other frames that these signatures need.
    pub fn everything(signatures: &[Signature]) -> Self {
        Self {
            header: abi::Prefilter {
                everything: 1,
                checks: checks_for(signatures),
                ..Default::default()
            },
            image: vec![0; abi::Prefilter::SIZE],
            scopes: Scopes::default(),
        }
    }

    /// Has the kernel keep what flows' records need, and punt these protocols, which it does not count.
    pub fn record_flows(&mut self, protocols: &[u8]) {
        self.header.checks |= CHECK_SEGMENTS;
        protocols.iter().for_each(|&protocol| checks::punt_protocol(&mut self.header, protocol));
    }

    pub fn is_everything(&self) -> bool {
        self.header.everything != 0
    }

    /// The bytes in use, marked with a generation.
    pub fn image(&mut self, generation: u32) -> &[u8] {
        abi::Prefilter { generation, ..self.header }.write(&mut self.image);
        &self.image
    }
}

fn checks_for(signatures: &[Signature]) -> u32 {
    signatures.iter().fold(0, |all, signature| all | checks::of(signature))
}

fn landmark(bytes: &[u8]) -> Signature {
    let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let rule = format!(r#"alert tcp any any -> any any (content:"|{}|"; sid:1;)"#, hex.join(" "));
    Signature { sid: LANDMARK_SID, ..sanitizer_signatures::parse(&rule).expect("a plain content") }
}

/// The head that a protocol's parser wants in any case, with a signature for the flows that speak it.
fn wanted_datagrams(protocol: AppProtocol) -> Option<(Signature, Head)> {
    let mut head = Head::any();
    head.narrow(0, protocol.descriptor().wants_datagram?);
    let any =
        sanitizer_signatures::parse("alert udp any any -> any any (sid:1;)").expect("a plain rule");
    Some((Signature { applications: [protocol].into_iter().collect(), ..any }, head))
}

fn covers(signature: &Signature, protocol: u8) -> bool {
    [false, true].into_iter().any(|is_ipv6| signature.protocol.covers(protocol, is_ipv6))
        && numbers(signature, HeaderField::IpProtocol).all(|it| it.contains(protocol.into()))
}

fn numbers(signature: &Signature, field: HeaderField) -> impl Iterator<Item = Numbers> {
    signature.header_conditions.iter().filter_map(move |condition| match condition {
        HeaderCondition::Number(tested, numbers) if *tested == field => Some(*numbers),
        _ => None,
    })
}

/// Whether the kernel punts whatever can match, without knowing of this signature.
fn is_punted_anyway(signature: &Signature, protocol: u8) -> bool {
    let fits_no_plain_packet = |condition: &HeaderCondition| match *condition {
        HeaderCondition::TcpFlags(bits) => {
            protocol != TCP
                || !(0..=u8::MAX).any(|flags| flags & FIN_SYN_OR_RST == 0 && bits.matches(flags))
        }
        HeaderCondition::FragmentBits(bits) => ![0, 2].into_iter().any(|flags| bits.matches(flags)),
        HeaderCondition::IpOption(_) => true,
        HeaderCondition::Number(field, numbers) => match field {
            HeaderField::FragmentOffset => !numbers.contains(0),
            HeaderField::TcpSequence
            | HeaderField::TcpAcknowledgement
            | HeaderField::TcpWindow
            | HeaderField::TcpMss
            | HeaderField::TcpWindowScale => protocol != TCP,
            HeaderField::IcmpType
            | HeaderField::IcmpCode
            | HeaderField::IcmpId
            | HeaderField::IcmpSequence
            | HeaderField::Icmpv6Mtu => true,
            _ => false,
        },
        HeaderCondition::Event(event) => event.checksum() != Some(true),
        HeaderCondition::Masked(..)
        | HeaderCondition::SameIp
        | HeaderCondition::FtpBounce
        | HeaderCondition::Vlan(..)
        | HeaderCondition::Flow(..) => false,
    };
    signature.flow.defragmented == Some(true)
        || signature.header_conditions.iter().any(fits_no_plain_packet)
}
