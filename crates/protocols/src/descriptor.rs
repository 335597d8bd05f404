//! All that the rest of the IDS knows of a protocol.

use std::ops::RangeInclusive;

use crate::probe::Probe;
use crate::{AppProtocol, Buffer, Direction, Endpoints, Parser, ProtocolSet, Transport};

type ProbeFn = fn(&Endpoints, Direction, &[u8]) -> Probe;
type FindFn = fn(Direction, &[u8]) -> Option<(usize, Direction)>;
/// The flag says that the flow is inline. A body is then shown as each piece arrives, so that the
/// piece can be dropped.
type ParserFn = fn(&Endpoints, bool) -> Box<dyn Parser>;

pub struct Descriptor {
    /// As in a rule's header, and in EVE's `app_proto`.
    pub name: &'static str,
    /// Of its records. As a rule it is its name.
    pub event_type: &'static str,
    /// Its other names in rules.
    pub aliases: &'static [&'static str],
    /// The protocols whose rules apply to it too, unless a rule has an alias of theirs.
    pub stands_for: &'static [&'static str],
    /// Its records are [named after others](crate::Transaction::recorded_as).
    pub borrows_records: bool,
    pub transports: &'static [Transport],
    /// Judges the first bytes, or a datagram, of one direction.
    pub(crate) probe: ProbeFn,
    /// Its probe asks only for a word, with which any piece of text may begin.
    pub(crate) is_known_by_a_word: bool,
    /// Whether bytes that the probe does not take can begin a message later in a connection.
    pub(crate) may_follow: fn(&[u8]) -> bool,
    pub seeker: Option<Seeker>,
    /// By their first byte: the datagrams that its parser wants even while it skips the others.
    pub wants_datagram: Option<fn(u8) -> bool>,
    /// Without one, the protocol is only recognised.
    pub parser: Option<ParserFn>,
    /// Its parser finds the next message after a gap.
    pub(crate) resumes: bool,
    /// The buffers that its transactions have. Each is a keyword under its own name.
    pub buffers: &'static [Buffer],
    /// Pairs of buffers of which the second has all that the first has. It is searched for both.
    pub same_bytes: &'static [(Buffer, Buffer)],
    pub keywords: &'static [(&'static str, Keyword)],
    /// By direction: the names of a transaction's [progress](crate::Transaction::progress).
    pub states: [&'static [&'static str]; 2],
    /// The names of its [anomalies](crate::Anomaly).
    pub anomalies: &'static [&'static str],
    /// Suricata's names for failures of its own parser that this one does not have. Rules on them
    /// load, and never match.
    pub foreign_anomalies: &'static [&'static str],
    /// A transaction has both directions.
    pub is_two_way: bool,
    /// The server says nothing before the client has.
    pub(crate) client_begins: bool,
    /// The server begins with a greeting, which need not tell the protocol.
    pub(crate) server_greets: bool,
    /// The only protocol that its parser [switches](crate::Status::Switched) to, if there is one.
    pub(crate) switches_to: Option<&'static str>,
    /// The flags of `pcre` that name one of its buffers.
    pub regex_flags: &'static [(char, Buffer)],
    /// The protocol of the flows that it announces for its files. Its rules on files are for those.
    pub files_travel_in: Option<&'static str>,
    /// Much of all traffic is in it, so the prefilter gives its signatures the better places.
    pub is_common: bool,
    /// How far back in the raw stream a rule on its transactions sees, if further than others do.
    pub lookback: u64,
}

/// Finds a message in the middle of a stream. That is only for messages which do not come by chance.
pub struct Seeker {
    /// Where a message starts in a piece, and which way such a message goes.
    pub(crate) find: FindFn,
    /// Where the start of a message straddles a position: how many of its bytes lie before that.
    pub(crate) overhang: fn(Direction, &[u8], usize) -> usize,
    /// Each start that it can find holds one of these. The kernel searches for them.
    pub landmarks: &'static [&'static [u8]],
}

impl Descriptor {
    /// A protocol over TCP that is only recognised. Others change what they need of this.
    pub(crate) const fn new(name: &'static str, probe: ProbeFn) -> Self {
        Self {
            name,
            event_type: name,
            aliases: &[],
            stands_for: &[],
            borrows_records: false,
            transports: &[Transport::Tcp],
            probe,
            is_known_by_a_word: false,
            may_follow: |_| false,
            seeker: None,
            wants_datagram: None,
            parser: None,
            resumes: false,
            buffers: &[],
            same_bytes: &[],
            keywords: &[],
            states: [
                &["request_started", "request_complete"],
                &["response_started", "response_complete"],
            ],
            anomalies: &[],
            foreign_anomalies: &[],
            is_two_way: false,
            client_begins: false,
            server_greets: false,
            switches_to: None,
            regex_flags: &[],
            files_travel_in: None,
            is_common: false,
            lookback: 0,
        }
    }
}

/// A number that a transaction [has](crate::Transaction::number), by the name of its keyword.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field(pub &'static str);

impl Field {
    /// The value for so many seconds since 1970, or before it.
    pub fn time(seconds: i64) -> u64 {
        seconds.abs_diff(i64::MIN)
    }

    /// The value for a key and what stands under it.
    pub fn keyed(key: u16, value: u32) -> u64 {
        u64::from(key) << u32::BITS | u64::from(value)
    }

    pub fn providers(self) -> ProtocolSet {
        let has = |keywords: &[(_, Keyword)]| keywords.iter().any(|it| it.1.tests(self));
        AppProtocol::all().filter(|it| has(it.descriptor().keywords)).collect()
    }
}

/// What a protocol's keyword means. The parser of signatures knows how each kind is written.
#[derive(Clone, Copy)]
pub enum Keyword {
    /// Another name that selects the buffer.
    Sticky(Buffer),
    /// Moves the content before it to the buffer. In Snort 3 it selects the buffer, or with
    /// `field NAME` one of those listed.
    Modifier(Buffer, &'static [(&'static str, Buffer)]),
    /// A content in the buffer, which relative ones follow.
    Content(Buffer),
    /// A content in the buffer, which stands alone.
    Holds(Buffer),
    /// Compares the length of the first buffer, or of the one that it names.
    Length(&'static [(&'static str, Buffer)]),
    /// Compares the field, whose largest value this is.
    Number(Field, u64),
    /// Likewise, and some of its values have names.
    Named(Field, u64, &'static [(&'static str, u16)]),
    /// The field has a named key, and the value [under it](Field::keyed) may be compared.
    Keyed(Field, &'static [(&'static str, u16)]),
    /// Compares the field, which is a byte, or wants each bit of a list set or, with `!`, clear.
    Flags(Field, &'static [(&'static str, u16)]),
    /// Compares the field, which is a [time](Field::time), with a date.
    Date(Field),
    /// The field's time has passed or, with `false`, it has not.
    Passed(Field, bool),
    /// Asks to keep something on disk, which is not done. The rest of its rule works.
    Store,
    /// The field is the value of one word, or a hexadecimal number.
    Word(Field, &'static [(&'static str, u16)]),
    /// The field is the value of any word of a list, or with `!` of none.
    AnyWord(Field, &'static [(&'static str, u16)]),
    /// The field has the bit of any word of a list, or with `!` of none.
    AnyBit(Field, &'static [(&'static str, u16)]),
    /// The field is in a list of the protocol's own form, which the text describes and the function reads.
    List(Field, &'static str, fn(&str) -> Option<List>),
    /// The first two fields are the halves of a UUID, and the third is a version that may be compared.
    Interface(&'static [Field; 3]),
}

/// The values that a [`Keyword::List`] asks for or, if it is negated, does not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct List {
    pub ranges: Vec<RangeInclusive<u64>>,
    pub negated: bool,
}

impl Keyword {
    fn tests(self, field: Field) -> bool {
        match self {
            Self::Interface(fields) => fields.contains(&field),
            _ => self.field() == Some(field),
        }
    }

    fn field(self) -> Option<Field> {
        match self {
            Self::Number(it, _)
            | Self::Named(it, ..)
            | Self::Keyed(it, _)
            | Self::Flags(it, _)
            | Self::Date(it)
            | Self::List(it, ..)
            | Self::Passed(it, _)
            | Self::Word(it, _)
            | Self::AnyWord(it, _)
            | Self::AnyBit(it, _) => Some(it),
            _ => None,
        }
    }
}
