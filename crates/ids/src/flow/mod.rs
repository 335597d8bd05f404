//! What the engine remembers of a conversation.

mod application;
mod connection;
mod doubt;
mod handshake;
mod memory;
mod opening;
mod parsing;
mod proof;
mod rival;
mod stream;
mod table;
mod variables;
mod watch;

use std::hash::{BuildHasher, Hash, Hasher};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashSet};
use sanitizer_signatures::Direction;
use sanitizer_signatures::state;

pub use self::application::Application;
pub use self::connection::{Connection, Followed, Half};
pub use self::memory::Pool;
pub use self::parsing::{Parsing, Pending, Review};
pub use self::rival::Claim;
pub use self::stream::{Arrival, Placement, Stream};
pub use self::table::{FlowTable, Pulse};
pub use self::variables::Variables;
pub use self::watch::{CHUNK, FAR, NEAR, Stale, Watch, Watched};
use crate::alert::FlowSummary;
use crate::app::{Endpoints, Transport};
use crate::decode::{Context, Datagram, Segment, TCP, UDP, Vlans};
use crate::facts::{Facts, FlowFacts, Recognition};
use crate::{FlowId, Onward, Packet, Release};

/// The same for both directions. The lower address and port is *end* 0, and the other end 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowKey {
    ends: [(IpAddr, u16); 2],
    protocol: u8,
    depth: u8,
    vlans: Vlans,
}

impl FlowKey {
    /// That of the flow whose packet one of its own ends calls undeliverable, and that end.
    pub fn reported_by(datagram: &Datagram<'_>, vlans: Vlans) -> Option<(Self, usize)> {
        let quoted = datagram.unreachable()?;
        let (key, sender) = Self::of(&quoted, vlans);
        let is_from_receiver = quoted.destination.ip() == datagram.source.ip()
            && quoted.source.ip() == datagram.destination.ip();
        is_from_receiver.then_some((key, 1 - sender))
    }

    /// The key, and the end that sent the datagram.
    pub fn of(datagram: &Datagram<'_>, vlans: Vlans) -> (Self, usize) {
        let mut ends = [datagram.source, datagram.destination].map(|end| (end.ip(), end.port()));
        let sender = usize::from(ends[0] > ends[1]);
        ends.swap(0, sender);
        (Self { ends, protocol: datagram.protocol, depth: datagram.context.depth, vlans }, sender)
    }

    pub fn id(&self) -> FlowId {
        FlowId { protocol: self.protocol, ends: self.ends.map(SocketAddr::from), depth: self.depth }
    }
}

/// In three large steps, where the derived one would take a dozen small ones.
impl Hash for FlowKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let mut rest = u128::from(self.protocol) << 8 | u128::from(self.depth);
        for (address, port) in self.ends {
            state.write_u128(match address {
                IpAddr::V4(address) => address.to_bits().into(),
                IpAddr::V6(address) => address.to_bits(),
            });
            rest = rest << 16 | u128::from(port);
        }
        state.write_u128(self.vlans.ids().iter().fold(rest, |all, &id| all << 16 | u128::from(id)));
    }
}

/// Who is who in a flow.
pub struct Parties {
    pub ends: [SocketAddr; 2],
    pub client: usize,
    /// No handshake or protocol has shown which end is the client.
    pub is_guess: bool,
    /// Present if the flow can have an application protocol.
    pub transport: Option<Transport>,
    /// For each end, whether some packet from it could be dropped.
    pub sends_inline: [bool; 2],
}

impl Parties {
    pub fn is_inline(&self) -> bool {
        self.sends_inline.contains(&true)
    }

    pub fn direction(&self, sender: usize) -> Direction {
        if sender == self.client { Direction::ToServer } else { Direction::ToClient }
    }

    /// The client, where nothing but the ports tells: servers have the well-known and the registered
    /// ones, and systems give clients those from 32,768 on.
    fn likely_client(&self, first_sender: usize) -> usize {
        let kind = |end: usize| [1_024, 32_768].map(|first| self.ends[end].port() >= first);
        if kind(first_sender) < kind(1 - first_sender) { 1 - first_sender } else { first_sender }
    }

    /// Puts the client's element first.
    fn in_order<T: Copy>(&self, by_end: [T; 2]) -> [T; 2] {
        [by_end[self.client], by_end[1 - self.client]]
    }

    fn endpoints(&self) -> Endpoints {
        let [client, server] = self.in_order(self.ends);
        Endpoints { transport: self.transport.unwrap_or(Transport::Udp), client, server }
    }
}

/// What a rule has decided for a whole flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Open,
    Pass,
    Drop,
    /// A rule would have dropped it, were it inline.
    WouldDrop,
}

pub struct Flow {
    pub key: FlowKey,
    id: u64,
    pub start: Duration,
    pub pulse: Pulse,
    pub parties: Parties,
    context: Context,
    has_ports: bool,
    /// Where its first packet came, for alerts between packets.
    pub interface: Box<str>,
    /// By end, as are the next three.
    pub packets: [u64; 2],
    bytes: [u64; 2],
    /// The rules on addresses alone have had a packet.
    pub was_introduced: [bool; 2],
    /// The rules on the application protocol alone have had a packet.
    pub was_recognised: [bool; 2],
    pub verdict: Verdict,
    /// The sid of the signature that has dropped it, or 0.
    pub dropped_by: u32,
    pub variables: Variables,
    /// Absent for TCP whose handshake was missed.
    pub connection: Option<Box<Connection>>,
    /// Has the segments that do not fit that connection. It has no rival of its own.
    pub rival: Option<Box<Self>>,
    pub application: Application,
    /// Counts the detectors that the engine had had when the flow was last inspected.
    pub generation: u32,
    /// When it last had data, or was reset.
    pub last_active: Duration,
    /// When it last had data that its parser could not have done without.
    pub last_parsed: Duration,
    /// The engine will look at it again shortly.
    pub is_scheduled: bool,
    /// It has timed out, and is kept without its bytes in case it goes on.
    pub is_dormant: bool,
    /// Its memory as the table has counted it, by [`Pool`].
    charged: [usize; 2],
}

impl Flow {
    pub fn new(key: FlowKey, sender: usize, packet: &Packet<'_>, datagram: &Datagram<'_>) -> Self {
        let transport = match datagram.protocol {
            TCP => Some(Transport::Tcp),
            UDP => Some(Transport::Udp),
            _ => None,
        };
        let is_answer = datagram.segment().is_some_and(|it| it.syn && it.acknowledgement.is_some());
        Self {
            key,
            // Readers of JSON hold numbers in 53 bits.
            id: FxBuildHasher.hash_one((key, packet.time)) >> 13,
            start: packet.time,
            pulse: Pulse::new(packet),
            parties: Parties {
                ends: key.ends.map(SocketAddr::from),
                client: if is_answer { 1 - sender } else { sender },
                is_guess: true,
                transport,
                sends_inline: [false; 2],
            },
            context: datagram.context,
            has_ports: datagram.has_ports(),
            interface: packet.interface.into(),
            packets: [0; 2],
            bytes: [0; 2],
            was_introduced: [false; 2],
            was_recognised: [false; 2],
            verdict: Verdict::Open,
            dropped_by: 0,
            variables: Variables::default(),
            connection: None,
            rival: None,
            application: Application::default(),
            generation: 0,
            last_active: packet.time,
            last_parsed: packet.time,
            is_scheduled: false,
            is_dormant: false,
            charged: [0; 2],
        }
    }

    /// Whether a packet begins another conversation under the same key. A dropped flow stays
    /// dropped, or a forged SYN would let its retransmissions through.
    pub fn is_superseded(&self, sender: usize, segment: &Segment<'_>) -> bool {
        let is_syn =
            segment.syn && !segment.fin && !segment.rst && segment.acknowledgement.is_none();
        is_syn
            && self.verdict != Verdict::Drop
            && self.connection.as_ref().is_none_or(|it| it.is_superseded(sender, segment))
    }

    pub fn count(&mut self, sender: usize, packet: &Packet<'_>, datagram: &Datagram<'_>) {
        self.parties.sends_inline[sender] |= packet.inline;
        self.packets[sender] += 1;
        self.bytes[sender] += datagram.length as u64;
        let Some(progress) = &packet.progress else { return };
        for (end, side) in [(sender, progress.sender), (1 - sender, progress.receiver)] {
            self.packets[end] = self.packets[end].max(side.packets);
            self.bytes[end] = self.bytes[end].max(side.bytes);
        }
    }

    pub fn is_inspected(&self) -> bool {
        match self.verdict {
            Verdict::Open => true,
            Verdict::WouldDrop => self.parties.is_inline(),
            Verdict::Pass | Verdict::Drop => false,
        }
    }

    pub fn ignores_payload(&self) -> bool {
        self.application.is_encrypted || !self.is_inspected()
    }

    pub fn is_two_sided(&self) -> bool {
        !self.packets.contains(&0)
    }

    fn is_established(&self) -> bool {
        match self.parties.transport {
            Some(Transport::Tcp) => self.connection.as_ref().is_some_and(|it| it.is_established()),
            _ => self.is_two_sided(),
        }
    }

    fn is_lasting(&self) -> bool {
        self.is_established() && !self.connection.as_ref().is_some_and(|it| it.is_closed())
    }

    /// Makes a connection dormant that has timed out. Were it forgotten, waiting would be a way to
    /// have its packets inspected one by one. Returns whether it is worth keeping.
    pub fn retire(&mut self) -> bool {
        let is_verified = self.connection.as_ref().is_some_and(|it| it.is_verified);
        self.is_dormant = is_verified && self.is_lasting() && !self.is_dormant;
        self.rival = None;
        self.free(Pool::Streams);
        self.application.start_over();
        if let Some(connection) = &mut self.connection {
            connection.speaker = None;
            connection.halves.iter_mut().for_each(|half| half.stream.may_be_behind = true);
        }
        self.is_dormant
    }

    /// Has each end of a dormant flow go on at a sequence number. Its past is lost, whichever stage
    /// had kept it.
    pub fn skip_unseen(&mut self, sequences: [Option<u32>; 2]) {
        let halves = self.connection.iter_mut().flat_map(|connection| &mut connection.halves);
        for (Half { stream, watch }, sequence) in halves.zip(sequences) {
            if let Some(offset) = sequence.and_then(|it| stream.hint(it)) {
                stream.skip_to(offset, &[]);
                watch.searched = stream.next();
            }
        }
    }

    fn is_recognition_confirmed(&self) -> bool {
        let is_one_sided = self.is_established() && !self.is_two_sided();
        self.application.unconfirmed_by.is_none() || self.parties.is_inline() || is_one_sided
    }

    /// Whether something is to be decided if the flow falls silent.
    pub fn is_waiting(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| {
            connection.halves.iter().any(|half| half.watch.is_undecided())
                || (connection.is_reset && self.application.is_open())
        }) || self.rival.as_ref().is_some_and(|rival| rival.is_waiting())
    }

    /// Present if the kernel can watch the flow on its own.
    pub fn release(&self, sender: usize, required: &FxHashSet<u64>) -> Option<Release> {
        let skippable = |end: usize| match self.parties.transport {
            // Without a connection, a TCP packet is inspected alone.
            Some(Transport::Tcp) if self.connection.is_none() => u64::MAX,
            Some(_) if self.is_inspected() => self.application.skippable(&self.parties, end),
            _ => u64::MAX,
        };
        let is_needed = || {
            let is_unsettled = self.connection.as_ref().is_some_and(|connection| {
                let is_open = |Half { stream, watch }: &Half| {
                    stream.has_hole() || stream.is_acknowledged_ahead() || watch.is_undecided()
                };
                !connection.is_established()
                    || connection.halves.iter().any(is_open)
                    || !self.is_recognition_confirmed()
            });
            is_unsettled || [0, 1].map(skippable) == [0, 0]
        };
        let is_held = self.verdict == Verdict::Drop || (self.is_inspected() && is_needed());
        let connection = self.connection.as_ref().filter(|_| !self.ignores_payload());
        let stream = |end: usize| {
            let (connection, Half { stream, watch }) = (connection?, &connection?.halves[end]);
            let is_speaking = connection.speaker == Some(end);
            // More data would show that its end was forged.
            let is_awaited = watch.is_waiting() || connection.is_closed();
            let skippable = if is_awaited { 0 } else { skippable(end) };
            Some(Onward {
                next_sequence: stream.next_sequence()?,
                message_bytes: if is_speaking { stream.next() - watch.message_start } else { 0 },
                skippable: skippable.saturating_sub(stream.reached() - stream.next()),
            })
        };
        let variables = self.variables.keys().filter(|it| required.contains(it)).copied();
        let is_seeking = [0, 1].iter().any(|&end| self.application.is_seeking(&self.parties, end));
        (!is_held).then(|| Release {
            streams: [sender, 1 - sender].map(stream),
            sender_is_client: sender == self.parties.client,
            app_protocol: self.application.recognition.protocol(),
            ignores_payload: self.ignores_payload(),
            variables: state::mask(variables) | if is_seeking { state::SEEKING } else { 0 },
        })
    }

    /// What signatures can know of what `sender` has sent.
    pub fn facts<'a>(
        &self,
        sender: usize,
        time: Duration,
        packet: Option<(&'a Packet<'a>, &'a Datagram<'a>)>,
    ) -> Facts<'a> {
        let Self { parties, application, .. } = self;
        let connection = self.connection.as_deref();
        let sizes = |it: &Connection| it.halves.each_ref().map(|half| half.stream.size());
        let summary = FlowSummary {
            id: self.id,
            start: self.start,
            direction: parties.direction(sender),
            app_protocol: match application.recognition {
                Recognition::Pending => None,
                Recognition::Failed => Some("failed"),
                Recognition::Found(protocol) => Some(protocol.name()),
            },
            packets: parties.in_order(self.packets),
            bytes: parties.in_order(self.bytes),
        };
        let between_packets = Context { origin: "stream (detect/log)", ..self.context };
        Facts {
            time,
            source: parties.ends[sender],
            destination: parties.ends[1 - sender],
            protocol: self.key.protocol,
            has_ports: self.has_ports,
            context: packet.map_or(between_packets, |(_, datagram)| datagram.context),
            packet,
            inline: packet.is_some_and(|(packet, _)| packet.inline),
            flow: Some(FlowFacts {
                summary,
                established: self.is_established(),
                verified: connection.is_some_and(Connection::proves_sources) && self.key.depth == 0,
                stream_sizes: connection.map(|it| parties.in_order(sizes(it))),
                recognition: application.recognition,
                sends_inline: parties.sends_inline[sender],
                recognition_confirmed: self.is_recognition_confirmed(),
            }),
        }
    }

    /// Lets go of what names rules by their place in a detector, or depends on who the client is.
    pub fn forget_rules(&mut self) {
        let halves = self.connection.iter_mut().flat_map(|connection| &mut connection.halves);
        halves.for_each(|half| half.watch.forget_rules());
        self.application.forget_rules();
    }
}
