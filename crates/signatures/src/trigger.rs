//! The part of a signature whose appearance in a stream has the signature tried.
//!
//! The kernel stage and the detector both search for the trigger that is chosen here. So a segment
//! in which the kernel finds none would have started nothing in the detector either.

use std::ops::{Range, RangeInclusive};

use crate::{AppProtocol, Content, Operation, Signature, Value};

/// The most of a content that the kernel compares.
pub const PIECE_BYTES: usize = 16;
/// The first bytes of a payload, which the kernel tests all at once.
pub const HEAD_BYTES: usize = 32;

const FAR: usize = Content::FAR;
/// A shorter piece takes many entries in the kernel's tables, or a search of its own.
const CHEAP_PIECE_BYTES: usize = 5;
/// The most places at which a content is tried as part of a head.
const MAX_HEAD_PLACES: usize = 8;
/// The places that a content without bounds has in an ordinary payload.
const USUAL_PLACES: usize = 1024;
/// The kernel merges the heads of many signatures, so one is never worth more bits than this.
const MAX_HEAD_WORTH: i32 = 24;
/// A piece of this many bits is rare enough to be taken if its author has marked it.
const AMPLE_WORTH: i32 = 25;

/// A content of this many bits is a better trigger than one that each message of a protocol has.
const TELLING_BITS: i32 = 18;

pub enum Trigger<'a> {
    /// A piece of one content, anywhere that the content can be.
    Piece(Needle<'a>),
    /// What a payload begins with. If that is empty, any payload will do.
    Head(Head<'a>),
}

/// A content that every match holds, with the bounds of its place.
#[derive(Clone)]
pub struct Needle<'a> {
    pub content: &'a Content,
    /// Its position among the operations.
    pub operation: usize,
    pub starts: RangeInclusive<usize>,
    /// The most payload after it.
    pub max_after: usize,
}

#[derive(Default)]
pub struct Head<'a> {
    /// The contents that have one place.
    pub fixed: Vec<Needle<'a>>,
    /// One that has a few.
    pub loose: Option<Needle<'a>>,
}

impl Signature {
    /// The operations on the raw payload, unless they run on a transformed one.
    pub fn raw_operations(&self) -> &[Operation] {
        let payload = self.payload().filter(|inspection| inspection.transforms.is_empty());
        payload.map_or(&[], |inspection| &inspection.operations)
    }

    /// The contents that every match on the raw payload holds.
    pub fn needles(&self) -> Vec<Needle<'_>> {
        needles(self.raw_operations())
    }

    pub fn trigger(&self) -> Trigger<'_> {
        let mut needles = self.needles();
        let is_telling =
            |it: &Needle<'_>| !it.is_in_each_message() && rarity(&it.content.bytes) >= TELLING_BITS;
        if needles.iter().any(is_telling) {
            needles.retain(|needle| !needle.is_in_each_message());
        }
        let head = Head::of(&needles);
        let pieces = needles.into_iter().filter(|needle| needle.content.bytes.len() > 1);
        let best = pieces.map(|needle| (needle.worth(), needle)).max_by_key(|(worth, needle)| {
            (needle.content.fast_pattern.is_some() && *worth >= AMPLE_WORTH, *worth)
        });
        match best {
            Some((worth, needle)) if worth > head.worth() => Trigger::Piece(needle),
            _ => Trigger::Head(head),
        }
    }
}

impl<'a> Trigger<'a> {
    /// The content to search a stream for, and how much of it must have come. The kernel punts
    /// the segment in which those bytes end, if the signature can match.
    pub fn needle(&self) -> Option<(&Needle<'a>, usize)> {
        match self {
            Self::Piece(needle) => Some((needle, needle.piece().end)),
            Self::Head(head) => {
                let all = head.fixed.iter().chain(&head.loose);
                let all = all.map(|needle| (needle, needle.in_head()));
                let (needle, bytes) = all.max_by_key(|(_, bytes)| rarity(bytes))?;
                Some((needle, bytes.len()))
            }
        }
    }
}

/// A guess at how many bits of surprise these bytes hold in ordinary traffic, text or binary.
pub fn rarity(bytes: &[u8]) -> i32 {
    let bits = |(index, &byte): (usize, &u8)| match byte {
        _ if index > 0 && bytes[index - 1] == byte => 2,
        0 => 3,
        b' ' | 0x01 | 0xff | b'e' | b't' => 5,
        b'a'..=b'z' | b'0'..=b'9' | b'\r' | b'\n' | b'.' | b'/' => 6,
        b'A'..=b'Z' => 7,
        _ => 8,
    };
    bytes.iter().enumerate().map(bits).sum()
}

impl<'a> Needle<'a> {
    fn places(&self) -> usize {
        self.starts.end() - self.starts.start() + 1
    }

    /// Whether it only tells a protocol, as `SMB` does. Each write of a large copy would be watched.
    fn is_in_each_message(&self) -> bool {
        let protocols = AppProtocol::all().map(AppProtocol::descriptor).filter(|it| !it.is_common);
        let mut landmarks =
            protocols.filter_map(|it| it.seeker.as_ref()).flat_map(|it| it.landmarks);
        self.content.bytes.len() > 2 && landmarks.any(|it| it.ends_with(&self.content.bytes))
    }

    /// The content's rarest bytes.
    pub fn piece(&self) -> Range<usize> {
        let whole = &self.content.bytes;
        let length = whole.len().min(PIECE_BYTES);
        let rarest = whole.windows(length).enumerate().max_by_key(|(_, piece)| rarity(piece));
        rarest.map_or(0..0, |(start, _)| start..start + length)
    }

    /// What lies in a head of an early content, wherever it starts.
    pub fn in_head(&self) -> &'a [u8] {
        let whole = &self.content.bytes;
        &whole[..whole.len().min(HEAD_BYTES - self.starts.end())]
    }

    /// The bits that its piece is worth, less what searching for it costs. At least 1.
    fn worth(&self) -> i32 {
        let piece = &self.content.bytes[self.piece()];
        let places = self.places().min(self.max_after + 1).min(USUAL_PLACES);
        let worth = rarity(piece) - places.ilog2() as i32;
        let worth = match piece.windows(CHEAP_PIECE_BYTES).map(rarity).max() {
            // A gram that is everywhere is tried everywhere.
            Some(gram) if gram < MAX_HEAD_WORTH => worth.min(gram),
            Some(_) => worth,
            None => worth - 2 * (CHEAP_PIECE_BYTES - piece.len()) as i32,
        };
        worth.max(1)
    }
}

impl<'a> Head<'a> {
    fn of(needles: &[Needle<'a>]) -> Self {
        let early = || needles.iter().filter(|needle| *needle.starts.end() < HEAD_BYTES);
        let fixed = early().filter(|needle| needle.places() == 1).cloned().collect();
        let head = Self { fixed, loose: None };
        let loose = early()
            .filter(|needle| (2..=MAX_HEAD_PLACES).contains(&needle.places()))
            .max_by_key(|needle| rarity(needle.in_head()));
        Self { loose: loose.filter(|_| head.worth() < MAX_HEAD_WORTH / 2).cloned(), ..head }
    }

    fn worth(&self) -> i32 {
        let bits: i32 = self.fixed.iter().chain(&self.loose).map(|it| rarity(it.in_head())).sum();
        let places = self.loose.as_ref().map_or(1, Needle::places);
        (bits - places.ilog2() as i32).clamp(0, MAX_HEAD_WORTH)
    }
}

fn needles(operations: &[Operation]) -> Vec<Needle<'_>> {
    let (mut needles, mut cursor) = (Vec::new(), 0..=0);
    for (index, operation) in operations.iter().enumerate() {
        match operation {
            Operation::Content(content) if !content.negated => {
                let (starts, length) = (content.starts(&cursor), content.bytes.len());
                cursor = FAR.min(starts.start() + length)..=FAR.min(starts.end() + length);
                let max_after = match operations.get(index + 1) {
                    _ if content.ends_with => 0,
                    Some(Operation::IsDataAt {
                        position: Value::Number(position),
                        relative: true,
                        negated: true,
                    }) => (*position).clamp(0, FAR as i64) as usize,
                    _ => FAR,
                };
                needles.push(Needle { content, operation: index, starts, max_after });
            }
            Operation::Content(_)
            | Operation::IsDataAt { .. }
            | Operation::Length { .. }
            | Operation::ByteTest(_) => {}
            _ => cursor = 0..=FAR,
        }
    }
    needles
}
