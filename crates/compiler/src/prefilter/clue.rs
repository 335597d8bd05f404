//! Chooses what the kernel looks for on a signature's behalf.

use std::ops::RangeInclusive;

use sanitizer_abi::flows::TAIL_BYTES;
use sanitizer_abi::prefilter::{
    HEAD_BYTES, PATTERN_BYTES, ROW_ACKNOWLEDGMENT, ROW_FLAGS, ROW_LENGTH, ROW_LENGTH_EIGHTHS,
    ROW_TTL, ROW_WINDOW,
};
use sanitizer_signatures::{Content, HeaderCondition, HeaderField, Operation, Signature, Value};

use super::heads::Head;
use super::numbers;

/// Stands for no bound, as no payload is longer.
const FAR: usize = Content::FAR;
/// A shorter window takes many entries in the tables, or a search of its own.
const CHEAP_WINDOW_BYTES: usize = 5;
/// The most places at which a content is tried as a head.
const MAX_HEAD_PLACES: usize = 8;
/// The places that a content without bounds has in an ordinary payload.
const USUAL_PLACES: usize = 1024;
/// Head groups are shared, so a head is never worth more bits than this.
const MAX_HEAD_WORTH: i32 = 24;
/// A content of this many bits is rare enough that a later one is no better.
const AMPLE_WORTH: i32 = 46;

pub enum Clue<'a> {
    Window(Window<'a>),
    /// One of these fits a packet that matches.
    Heads(Vec<Head>),
}

/// A piece of a content.
pub struct Window<'a> {
    pub bytes: &'a [u8],
    pub nocase: bool,
    /// The least payload before it.
    pub min_before: usize,
    /// The most payload before it, and after it.
    pub max_before: usize,
    pub max_after: usize,
    pub payload_lengths: RangeInclusive<usize>,
    /// Whether the signature may go on in the next segment.
    pub lasts: bool,
}

/// A content that every match holds, with the bounds of its place.
struct Needle<'a> {
    content: &'a Content,
    starts: RangeInclusive<usize>,
    max_after: usize,
}

impl<'a> Clue<'a> {
    pub fn of(signature: &'a Signature, is_tcp: bool) -> Self {
        let payload = signature.payload().filter(|inspection| inspection.transforms.is_empty());
        let operations = payload.map_or(&[][..], |inspection| &inspection.operations);
        let needles = needles(operations);
        let on_one_packet = !is_tcp
            || signature.flow.stream == Some(false)
            || numbers(signature, HeaderField::PayloadSize).next().is_some();
        let lengths = payload_lengths(signature, operations, on_one_packet);
        let lasts = !on_one_packet && payload.is_some();

        let mut base = Head::any(lasts);
        narrow_by_headers(&mut base, signature);
        let (head_worth, heads) = best_heads(base, &needles, &lengths);

        let windows = needles.iter().filter(|needle| needle.content.bytes.len() > 1);
        let windows = windows.map(|needle| (needle, needle.window(lengths.clone(), lasts)));
        // The earlier a content is, the less of the signature can lie before the saved tail.
        let best = windows.rev().max_by_key(|(needle, window)| {
            let worth = needle.worth(window);
            (
                needle.content.fast_pattern.is_some() && worth > MAX_HEAD_WORTH,
                worth.min(AMPLE_WORTH),
            )
        });
        match best {
            Some((needle, window)) if needle.worth(&window) > head_worth.min(MAX_HEAD_WORTH) => {
                Self::Window(window)
            }
            _ => Self::Heads(heads),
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

    /// The rarest piece that ends early enough for the saved tail to hold the content's start.
    fn window(&self, payload_lengths: RangeInclusive<usize>, lasts: bool) -> Window<'a> {
        let whole = &self.content.bytes[..];
        let pieces = whole[..whole.len().min(TAIL_BYTES)].windows(whole.len().min(PATTERN_BYTES));
        let rarest = pieces.enumerate().max_by_key(|(_, piece)| rarity(piece));
        let (start, bytes) = rarest.expect("a content is never empty");
        let room = match *payload_lengths.end() {
            FAR => FAR,
            longest => longest.saturating_sub(whole.len()),
        };
        Window {
            bytes,
            nocase: self.content.nocase,
            min_before: self.starts.start() + start,
            max_before: FAR.min(room.min(*self.starts.end()) + start),
            max_after: FAR.min(self.max_after + whole.len() - start - bytes.len()),
            payload_lengths,
            lasts,
        }
    }

    /// The bits that a window is worth, less what searching for it costs. At least 1.
    fn worth(&self, window: &Window) -> i32 {
        let places = self.places().min(window.max_after + 1).min(USUAL_PLACES);
        let worth = rarity(window.bytes) - places.ilog2() as i32;
        let worth = match window.bytes.windows(CHEAP_WINDOW_BYTES).map(rarity).max() {
            // A gram that is everywhere is tried everywhere.
            Some(gram) if gram < MAX_HEAD_WORTH => worth.min(gram),
            Some(_) => worth,
            None => worth - 2 * (CHEAP_WINDOW_BYTES - window.bytes.len()) as i32,
        };
        worth.max(1)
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
                    }) => clamped(*position),
                    _ => FAR,
                };
                needles.push(Needle { content, starts, max_after });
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

fn clamped(place: i64) -> usize {
    place.clamp(0, FAR as i64) as usize
}

fn payload_lengths(
    signature: &Signature,
    operations: &[Operation],
    on_one_packet: bool,
) -> RangeInclusive<usize> {
    let (mut min, mut max) = (usize::from(signature.payload().is_some()), FAR);
    for size in numbers(signature, HeaderField::PayloadSize).filter(|size| !size.negated) {
        min = min.max(size.min.min(FAR as u64) as usize);
        max = max.min(size.max.min(FAR as u64) as usize);
    }
    for operation in operations {
        if let Operation::IsDataAt { position: Value::Number(at), relative: false, negated } =
            operation
        {
            if *negated {
                max = max.min(clamped(*at));
            } else if on_one_packet {
                min = min.max(clamped(*at));
            }
        }
    }
    min..=max
}

fn narrow_by_headers(head: &mut Head, signature: &Signature) {
    for condition in &signature.header_conditions {
        match *condition {
            HeaderCondition::TcpFlags(bits) => head.narrow(ROW_FLAGS, |flags| bits.matches(flags)),
            HeaderCondition::Number(HeaderField::Ttl, numbers) => {
                head.narrow(ROW_TTL, |ttl| numbers.contains(ttl.into()));
            }
            HeaderCondition::Number(field, numbers)
                if !numbers.negated && numbers.min == numbers.max =>
            {
                let is_low_byte = |byte| byte == numbers.min as u8;
                match field {
                    HeaderField::TcpWindow => head.narrow(ROW_WINDOW, is_low_byte),
                    HeaderField::TcpAcknowledgement => head.narrow(ROW_ACKNOWLEDGMENT, is_low_byte),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

/// A head, and the payload that it needs.
#[derive(Clone)]
struct Draft {
    head: Head,
    worth: i32,
    min_length: usize,
}

impl Draft {
    fn with(mut self, content: &Content, start: usize) -> Self {
        let bytes = &content.bytes[..content.bytes.len().min(HEAD_BYTES - start)];
        for (row, &wanted) in (start..).zip(bytes) {
            self.head.narrow(row, |byte| {
                byte == wanted || (content.nocase && byte.eq_ignore_ascii_case(&wanted))
            });
        }
        self.worth += rarity(bytes);
        self.min_length = self.min_length.max(start + bytes.len());
        self
    }

    fn finish(mut self, lengths: &RangeInclusive<usize>) -> Head {
        let (min, max) = (self.min_length.max(*lengths.start()), *lengths.end());
        for (row, unit) in [(ROW_LENGTH, 1), (ROW_LENGTH_EIGHTHS, 8)] {
            let allowed = (min / unit).min(255)..=(max / unit).min(255);
            self.head.narrow(row, |value| allowed.contains(&value.into()));
        }
        self.head
    }
}

/// The contents at fixed places, and the best of those that have only a few, with their worth.
fn best_heads(head: Head, needles: &[Needle], lengths: &RangeInclusive<usize>) -> (i32, Vec<Head>) {
    let early = || needles.iter().filter(|needle| *needle.starts.end() < HEAD_BYTES);
    let fixed = early()
        .filter(|needle| needle.places() == 1)
        .fold(Draft { head, worth: 0, min_length: 0 }, |draft, needle| {
            draft.with(needle.content, *needle.starts.start())
        });
    let loose = early()
        .filter(|needle| (2..=MAX_HEAD_PLACES).contains(&needle.places()))
        .max_by_key(|needle| rarity(&needle.content.bytes));
    let drafts = match loose {
        Some(needle) if fixed.worth < MAX_HEAD_WORTH / 2 => {
            needle.starts.clone().map(|start| fixed.clone().with(needle.content, start)).collect()
        }
        _ => vec![fixed],
    };
    let worth = drafts.iter().map(|draft| draft.worth).min().unwrap_or(0);
    let worth = (worth - drafts.len().ilog2() as i32).max(0);
    (worth, drafts.into_iter().map(|draft| draft.finish(lengths)).collect())
}
