//! What the detector works out about a signature before any packet comes.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashSet;
use sanitizer_protocols::Recognition;
use sanitizer_signatures::state::name_key;
use sanitizer_signatures::trigger::{HEAD_BYTES, Trigger};
use sanitizer_signatures::{
    Action, AppCondition, BitChange, Buffer, Content, Direction, FlowConditions, HeaderCondition,
    HeaderField, Inspection, JumpOrigin, Operation, Regex, Signature, StateChange, StateTest,
    Threshold, ThresholdConfig, Value,
};

use super::patterns::{LONGEST_PATTERN, Pattern};
use super::reach::Reach;
use crate::matching::find;

/// A shorter pattern is searched for only where it can be, if that is known.
const LONG_ENOUGH: usize = 5;

/// What a signature is tried on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The first packet of each side of a flow, and every packet that has no flow.
    FirstPackets,
    /// One packet of each side of a flow, once it is known what the flow speaks.
    Recognition,
    /// Every packet, alone.
    Packet,
    /// Each packet's payload, and each message of a TCP stream from its start.
    Anchored,
    /// A window that slides over a TCP stream, and the payload of every other packet.
    Stream,
    /// What a protocol's parser finds.
    Transaction,
}

impl Scope {
    pub fn reads_stream(self) -> bool {
        matches!(self, Self::Anchored | Self::Stream)
    }

    pub fn of(signature: &Signature) -> Self {
        let buffers = || signature.inspections.iter().map(|inspection| inspection.buffer);
        if signature.needs_parser() {
            return Self::Transaction;
        }
        if signature.flow.stream == Some(false)
            || buffers().any(|buffer| buffer != Buffer::PAYLOAD && !buffer.is_address())
            || signature.header_conditions.iter().any(|it| !is_ip_protocol(it))
        {
            return Self::Packet;
        }
        if let Some(payload) = signature.payload() {
            return if anchor(payload) == Anchor::None { Self::Stream } else { Self::Anchored };
        }
        let is_plain = signature.applications.is_empty() && asks_only_for_endpoints(signature);
        let only_direction = FlowConditions { direction: None, ..signature.flow };
        let is_early = |condition: &AppCondition| match condition {
            AppCondition::Protocol { any_of, .. } => any_of.contains(&Recognition::Pending),
            _ => true,
        };
        if !is_plain
            || signature.app_conditions.iter().any(is_early)
            || only_direction != FlowConditions::default()
        {
            Self::Packet
        } else if !signature.app_conditions.is_empty() {
            Self::Recognition
        } else if signature.flow.direction.is_none() && !signature.negates_addresses {
            Self::FirstPackets
        } else {
            Self::Packet
        }
    }
}

fn is_ip_protocol(condition: &HeaderCondition) -> bool {
    matches!(
        condition,
        HeaderCondition::Number(HeaderField::IpProtocol | HeaderField::IpVersion, _)
    )
}

/// Whether, `flow` and the protocol apart, it asks nothing that can change during a flow.
fn asks_only_for_endpoints(signature: &Signature) -> bool {
    let only_marks = |change: &_| {
        use StateChange::{FlowBit, HostBit};
        matches!(change, FlowBit { change: BitChange::Set, .. } | HostBit { .. })
    };
    signature.inspections.is_empty()
        && signature.stream_sizes.is_empty()
        && signature.header_conditions.iter().all(is_ip_protocol)
        && signature.state_tests.iter().all(|test| matches!(test, StateTest::HostBit { .. }))
        && signature.state_changes.iter().all(only_marks)
}

/// How much an inspection depends on where its buffer starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anchor {
    None,
    /// It only skips some bytes, so a match in the buffer's end is a match in the whole.
    Skips,
    Fixed,
}

fn anchor(inspection: &Inspection) -> Anchor {
    let mut has_moved = false;
    let anchors = inspection.operations.iter().map(|operation| {
        // Until the cursor has moved, to count from it is to count from the start.
        let from_start = |relative: bool| !(relative && has_moved);
        let fixed_if = |is_fixed| if is_fixed { Anchor::Fixed } else { Anchor::None };
        let (anchor, moves) = match operation {
            Operation::Content(content) if !from_start(content.is_relative()) => {
                (Anchor::None, true)
            }
            Operation::Content(content) => {
                let skips =
                    content.offset.or(content.distance).is_some_and(|it| it != Value::Number(0));
                let anchor = if skips { Anchor::Skips } else { Anchor::None };
                (anchor.max(fixed_if(content.depth.or(content.within).is_some())), !content.negated)
            }
            Operation::Regex(regex) => {
                (fixed_if(from_start(regex.relative) && starts_anchored(regex)), !regex.negated)
            }
            Operation::IsDataAt { relative, negated: false, .. } if from_start(*relative) => {
                (Anchor::Skips, false)
            }
            Operation::IsDataAt { relative, .. } | Operation::Length { relative, .. } => {
                (fixed_if(from_start(*relative)), false)
            }
            Operation::Absent { .. } | Operation::Entropy(_) => (Anchor::Fixed, false),
            Operation::Asn1(test) => (fixed_if(from_start(test.relative)), false),
            Operation::Lookup(_) => (Anchor::Fixed, false),
            Operation::ByteTest(test) => (fixed_if(from_start(test.read.relative)), false),
            Operation::ByteJump(jump) => {
                let to_start = jump.origin == JumpOrigin::BufferStart;
                (fixed_if(from_start(jump.read.relative) || to_start), true)
            }
            Operation::ByteExtract(extract) => (fixed_if(from_start(extract.read.relative)), true),
            Operation::ByteMath(math) => (fixed_if(from_start(math.read.relative)), true),
            Operation::Base64Decode(decode) => (fixed_if(from_start(decode.relative)), false),
        };
        has_moved |= moves;
        anchor
    });
    anchors.max().unwrap_or(Anchor::None)
}

fn starts_anchored(regex: &Regex) -> bool {
    let pattern = &regex.pattern;
    let opened = if pattern.starts_with('(') { "()?:isx" } else { "" };
    let rest = pattern.trim_start_matches(|character| opened.contains(character));
    let has_caret = rest.starts_with('^') && !rest.starts_with("^|") && !regex.flags.multi_line;
    regex.flags.anchored || has_caret || rest.starts_with(r"\A")
}

/// Whether more bytes at the end of the buffer can undo a match.
fn is_provisional(operation: &Operation) -> bool {
    match operation {
        Operation::Content(content) => content.negated || content.ends_with,
        Operation::Regex(regex) => {
            regex.negated || ["$", "(?!"].iter().any(|it| regex.pattern.contains(it))
        }
        Operation::Absent { .. } | Operation::Entropy(_) => true,
        Operation::Lookup(_) => true,
        Operation::IsDataAt { negated, .. } => *negated,
        Operation::Length { length, .. } => !length.contains(u64::MAX),
        Operation::ByteJump(jump) => jump.origin == JumpOrigin::BufferEnd,
        Operation::Base64Decode(decode) => decode.operations.iter().any(is_provisional),
        Operation::Asn1(_)
        | Operation::ByteTest(_)
        | Operation::ByteExtract(_)
        | Operation::ByteMath(_) => false,
    }
}

/// A signature's place in the order in which signatures are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RuleId(pub u32);

pub struct Rule {
    /// Its position among the detector's signatures.
    pub signature: u32,
    /// Its gid and sid, by which it is known across reloads.
    pub key: u64,
    pub scope: Scope,
    /// As written, or implied by its buffers.
    pub direction: Option<Direction>,
    pub has_payload: bool,
    /// Of its inspection of the raw payload.
    pub anchor: Anchor,
    /// More bytes of the raw payload can undo a match.
    pub is_provisional: bool,
    pub reach: Reach,
    /// Where its trigger is: the operation on the raw payload, and the bytes of that content.
    trigger: Option<(usize, Range<usize>)>,
    /// The contents that must lie near a message's start: their operations, and where they can be.
    placed: Box<[(usize, Range<usize>)]>,
    /// It changes a flow bit or counter that some rule on the raw payload requires.
    pub wakes_others: bool,
    /// A `pass` or `drop` holds for the whole flow, even if a lone packet matched.
    pub acts_on_flow: bool,
    pub threshold: Option<Threshold>,
}

impl Rule {
    /// `required` has the keys of the variables that rules on the raw payload require.
    pub fn new(
        position: usize,
        signature: &Signature,
        thresholds: &ThresholdConfig,
        required: &FxHashSet<u64>,
    ) -> Self {
        let scope = Scope::of(signature);
        let trigger = scope.reads_stream().then(|| signature.trigger());
        let needle = trigger.as_ref().and_then(Trigger::needle);
        let payload = signature.payload();
        let anchor = payload.map_or(Anchor::None, anchor);
        let needles = if anchor == Anchor::Fixed { signature.needles() } else { Vec::new() };
        let placed = needles
            .iter()
            .filter(|it| *it.starts.end() < HEAD_BYTES)
            .map(|it| (it.operation, *it.starts.start()..it.starts.end() + it.content.bytes.len()));
        let implied = signature.inspections.iter().find_map(|it| it.buffer.direction);
        let is_about_flow =
            asks_only_for_endpoints(signature) && signature.flow == FlowConditions::default();
        Self {
            signature: position as u32,
            key: u64::from(signature.gid) << 32 | u64::from(signature.sid),
            scope,
            direction: signature.flow.direction.or(implied),
            has_payload: payload.is_some(),
            anchor,
            is_provisional: payload.is_some_and(|it| it.operations.iter().any(is_provisional)),
            reach: Reach::of(signature, needle),
            trigger: needle
                .map(|(it, end)| (it.operation, end.saturating_sub(LONGEST_PATTERN)..end)),
            placed: placed.collect(),
            wakes_others: changed_variables(signature).any(|key| required.contains(&key)),
            acts_on_flow: is_about_flow || matches!(scope, Scope::Recognition | Scope::Transaction),
            threshold: thresholds.threshold(signature),
        }
    }

    /// The bytes that start a watch, and whether their case is ignored.
    pub fn trigger<'a>(&self, signature: &'a Signature) -> Option<(&'a [u8], bool)> {
        let (operation, bytes) = self.trigger.clone()?;
        match &signature.raw_operations()[operation] {
            Operation::Content(content) => Some((&content.bytes[bytes], content.nocase)),
            _ => None,
        }
    }

    /// Whether no message that begins with these bytes can match.
    pub fn is_refuted_by(&self, signature: &Signature, start: &[u8]) -> bool {
        self.placed.iter().any(|(operation, places)| {
            match (&signature.raw_operations()[*operation], start.get(places.clone())) {
                (Operation::Content(it), Some(bytes)) => {
                    find(bytes, &it.bytes, it.nocase).is_none()
                }
                _ => false,
            }
        })
    }

    /// A pattern that every match holds, and the inspection that it is in.
    pub fn pattern<'a>(&self, signature: &'a Signature) -> Option<(&'a Inspection, Pattern<'a>)> {
        if !self.scope.reads_stream() {
            return pattern(signature);
        }
        let (trigger, (bytes, nocase)) = (signature.trigger(), self.trigger(signature)?);
        let (needle, _) = trigger.needle()?;
        let starts = few_starts(needle.starts.clone());
        let is_placed = bytes.len() < LONG_ENOUGH || matches!(trigger, Trigger::Head(_));
        Some((
            signature.payload()?,
            Pattern { bytes, nocase, starts: starts.filter(|_| is_placed) },
        ))
    }

    pub fn is_anchored(&self) -> bool {
        self.anchor != Anchor::None
    }

    pub fn directions(&self) -> impl Iterator<Item = Direction> + use<> {
        let only = self.direction;
        Direction::BOTH.into_iter().filter(move |&it| only.is_none_or(|only| only == it))
    }
}

fn changed_variables(signature: &Signature) -> impl Iterator<Item = u64> {
    signature.state_changes.iter().filter_map(|change| match change {
        StateChange::FlowBit { name, .. }
        | StateChange::FlowIntSet { name, .. }
        | StateChange::FlowIntAdd { name, .. }
        | StateChange::FlowIntSubtract { name, .. } => Some(name_key(name)),
        StateChange::HostBit { .. } | StateChange::TransactionBit { .. } => None,
    })
}

/// Suricata's order: by action; those that write state before those that read it; by priority.
pub fn rank(signature: &Signature) -> impl Ord + use<> {
    let action = match signature.action {
        Action::Pass => 0,
        Action::Drop => 1,
        Action::Alert | Action::Log => 2,
    };
    // Flow bits, flow counters and host bits, in that order of weight.
    let mut uses = [(false, false); 3];
    for change in &signature.state_changes {
        let kind = match change {
            StateChange::FlowBit { .. } => 0,
            StateChange::HostBit { .. } => 2,
            _ => 1,
        };
        uses[kind].0 = true;
    }
    for test in &signature.state_tests {
        let kind = match test {
            StateTest::FlowBits { .. } => 0,
            StateTest::HostBit { .. } => 2,
            _ => 1,
        };
        uses[kind].1 = true;
    }
    let state = uses.map(|(writes, reads)| (Reverse(writes), reads == writes));
    (action, state, signature.priority, signature.sid, signature.gid)
}

/// The pattern of a rule that does not follow a stream.
fn pattern(signature: &Signature) -> Option<(&Inspection, Pattern<'_>)> {
    let (preferred, content) = signature.fast_pattern()?;
    let others = signature.inspections.iter().filter_map(|it| Some((it, it.fast_pattern()?)));
    [(preferred, content)].into_iter().chain(others).find_map(|(inspection, content)| {
        let pattern = improve(inspection, content);
        let is_usable = match inspection.buffer {
            _ if inspection.accepts_absence()
                || inspection.direction == Some(Direction::ToServer) =>
            {
                false
            }
            Buffer::PAYLOAD => {
                // One byte, or a run of one, turns up in nearly every packet.
                let is_common =
                    matches!(pattern.bytes, [_]) || matches!(pattern.bytes, [a, b] if a == b);
                inspection.transforms.is_empty() && (!is_common || pattern.starts.is_some())
            }
            buffer => buffer.is_parsed,
        };
        is_usable.then_some((inspection, pattern))
    })
}

/// Takes the content as it is if it is long, else a longer one, else one that has a known place.
fn improve<'a>(inspection: &'a Inspection, chosen: &'a Content) -> Pattern<'a> {
    let few_starts = |content: &Content| few_starts(content.starts(&(0..=Content::FAR)));
    let pattern = |bytes: &'a [u8], content: &Content| Pattern {
        bytes: &bytes[..bytes.len().min(LONGEST_PATTERN)],
        nocase: content.nocase,
        starts: few_starts(content).filter(|_| bytes.len() < LONG_ENOUGH),
    };
    if chosen.fast_bytes().len() >= LONG_ENOUGH {
        return pattern(chosen.fast_bytes(), chosen);
    }
    let worth = |content: &&Content| {
        (content.bytes.len() >= LONG_ENOUGH, few_starts(content).is_some(), content.strength())
    };
    let best = inspection.contents().filter(|it| !it.negated).max_by_key(worth).unwrap_or(chosen);
    pattern(&best.bytes, best)
}

/// Where a content can start, if that is only a few places.
fn few_starts(starts: RangeInclusive<usize>) -> Option<RangeInclusive<u16>> {
    const MOST_SLACK: usize = 32;
    let (first, last) = starts.into_inner();
    (last < Content::FAR && last - first <= MOST_SLACK).then_some(first as u16..=last as u16)
}
