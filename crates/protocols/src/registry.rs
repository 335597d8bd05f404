//! The protocols that there are, and which of them a flow speaks.

use crate::probe::Probe;
use crate::{Descriptor, Direction, Endpoints, PROTOCOLS, Transport};

/// The most bytes of one direction that detection waits for, besides blanks in front.
pub const DETECTION_BYTES: usize = 64;

/// What a flow speaks: a place in the list of protocols.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AppProtocol(u8);

impl AppProtocol {
    /// For constants. A name that is not registered does not compile.
    pub const fn named(name: &str) -> Self {
        let mut index = 0;
        while !PROTOCOLS[index].name.eq_ignore_ascii_case(name) {
            index += 1;
        }
        Self(index as u8)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..PROTOCOLS.len() as u8).map(Self)
    }

    /// Each name that a rule can have for a protocol.
    pub fn by_names() -> impl Iterator<Item = (&'static str, Self)> {
        Self::all().flat_map(|protocol| {
            let Descriptor { name, aliases, .. } = protocol.descriptor();
            [name].into_iter().chain(*aliases).map(move |&name| (name, protocol))
        })
    }

    /// Itself, and the protocols that [stand for it](Descriptor::stands_for).
    pub fn family(self) -> ProtocolSet {
        let is_kin = |it: &Self| *it == self || it.descriptor().stands_for.contains(&self.name());
        Self::all().filter(is_kin).collect()
    }

    /// The protocols that a rule means by one of its names.
    pub fn meant_by(self, name: &str) -> ProtocolSet {
        self.family().retain(|it| it == self || name.eq_ignore_ascii_case(self.name()))
    }

    /// For arrays with an element for each protocol.
    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn descriptor(self) -> &'static Descriptor {
        PROTOCOLS[usize::from(self.0)]
    }

    pub fn name(self) -> &'static str {
        self.descriptor().name
    }

    pub fn runs_over(self, transport: Transport) -> bool {
        self.descriptor().transports.contains(&transport)
    }
}

impl std::fmt::Debug for AppProtocol {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProtocolSet(u64);

const _: () = assert!(PROTOCOLS.len() <= u64::BITS as usize, "a set has a bit for each protocol");

impl ProtocolSet {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, protocol: AppProtocol) -> bool {
        self.0 >> protocol.0 & 1 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = AppProtocol> {
        AppProtocol::all().filter(move |&protocol| self.contains(protocol))
    }

    pub fn retain(self, keeps: impl Fn(AppProtocol) -> bool) -> Self {
        self.iter().filter(|&protocol| keeps(protocol)).collect()
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn first(self) -> Option<AppProtocol> {
        self.iter().next()
    }
}

impl FromIterator<AppProtocol> for ProtocolSet {
    fn from_iter<I: IntoIterator<Item = AppProtocol>>(protocols: I) -> Self {
        Self(protocols.into_iter().fold(0, |set, protocol| set | 1 << protocol.0))
    }
}

/// What the first bytes of one direction say about a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detection {
    /// Ask again with more bytes, from the first. Never the answer for UDP.
    NotYet,
    /// This direction does not tell. The other may: an SMTP server's greeting says nothing, and
    /// the client's `EHLO` does.
    Unknown,
    Found {
        protocol: AppProtocol,
        /// The bytes are those of the other direction. If the flow was picked up in the middle,
        /// or is UDP, swap client and server before making a parser; if not, do not believe it.
        reversed: bool,
    },
}

/// Recognises a protocol from the first bytes, or a datagram, of one direction.
pub fn detect(endpoints: &Endpoints, direction: Direction, data: &[u8]) -> Detection {
    let is_stream = endpoints.transport == Transport::Tcp;
    let mut detection = Detection::Unknown;
    for protocol in AppProtocol::all().filter(|it| it.runs_over(endpoints.transport)) {
        match (protocol.descriptor().probe)(endpoints, direction, data) {
            Probe::Sent(sent) => return Detection::Found { protocol, reversed: sent != direction },
            Probe::TooShort if is_stream && data.trim_ascii_start().len() < DETECTION_BYTES => {
                detection = Detection::NotYet;
            }
            _ => {}
        }
    }
    detection
}

/// Where a message starts in a piece from the middle of a stream, and what that says.
pub fn seek(direction: Direction, data: &[u8]) -> Option<(usize, Detection)> {
    AppProtocol::all().find_map(|protocol| {
        let (start, sent) = (protocol.descriptor().seeker.as_ref()?.find)(direction, data)?;
        Some((start, Detection::Found { protocol, reversed: sent != direction }))
    })
}

/// If the start of a message straddles the position `fresh`: how many of its bytes lie before that.
/// It is a message of `only`, if that is given.
pub fn overhang(
    only: Option<AppProtocol>,
    direction: Direction,
    data: &[u8],
    fresh: usize,
) -> usize {
    let protocols = AppProtocol::all().filter(|&it| only.is_none_or(|only| only == it));
    let seekers = protocols.filter_map(|it| it.descriptor().seeker.as_ref());
    seekers.map(|seeker| (seeker.overhang)(direction, data, fresh)).max().unwrap_or(0)
}

#[test]
fn a_name_means_one_thing_whichever_protocol_has_it() {
    let buffers = crate::Buffer::all();
    assert!(buffers.windows(2).all(|pair| pair[0].name != pair[1].name), "{buffers:?}");
    // The next stage has a bit for each buffer of a protocol.
    assert!(PROTOCOLS.iter().all(|it| it.buffers.len() <= u128::BITS as usize));
    assert!(AppProtocol::all().all(|it| AppProtocol::named(it.name()) == it));
}
