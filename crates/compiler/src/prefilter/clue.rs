//! Says what the kernel looks for on a signature's behalf: its trigger, and all that narrows that.

use std::ops::RangeInclusive;

use sanitizer_abi::prefilter::{
    HEAD_BYTES, PATTERN_BYTES, ROW_ACKNOWLEDGMENT, ROW_FLAGS, ROW_LENGTH, ROW_LENGTH_EIGHTHS,
    ROW_TTL, ROW_WINDOW,
};
use sanitizer_signatures::trigger::{self, Needle, Trigger};
use sanitizer_signatures::{Content, HeaderCondition, HeaderField, Operation, Signature, Value};

use super::heads::Head;
use super::numbers;

const _: () = assert!(trigger::PIECE_BYTES == PATTERN_BYTES && trigger::HEAD_BYTES == HEAD_BYTES);

/// Stands for no bound, as no payload is longer.
const FAR: usize = Content::FAR;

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
}

impl<'a> Clue<'a> {
    pub fn of(signature: &'a Signature, is_tcp: bool) -> Self {
        let lengths = payload_lengths(signature, !(is_tcp && reads_stream(signature)));
        match signature.trigger() {
            Trigger::Piece(needle) => Self::Window(window(&needle, lengths)),
            Trigger::Head(trigger::Head { fixed, loose }) => {
                let mut head = Head::any();
                narrow_by_headers(&mut head, signature);
                let fixed = fixed.iter().fold(Draft { head, min_length: 0 }, |draft, needle| {
                    draft.with(needle.content, *needle.starts.start())
                });
                let drafts = match loose {
                    Some(Needle { content, starts, .. }) => {
                        starts.map(|start| fixed.clone().with(content, start)).collect()
                    }
                    None => vec![fixed],
                };
                Self::Heads(drafts.into_iter().map(|draft| draft.finish(&lengths)).collect())
            }
        }
    }
}

/// Whether a match may lie in more than one TCP segment.
pub fn reads_stream(signature: &Signature) -> bool {
    signature.payload().is_some()
        && signature.flow.stream != Some(false)
        && numbers(signature, HeaderField::PayloadSize).next().is_none()
}

fn window<'a>(needle: &Needle<'a>, payload_lengths: RangeInclusive<usize>) -> Window<'a> {
    let (whole, piece) = (&needle.content.bytes, needle.piece());
    let room = match *payload_lengths.end() {
        FAR => FAR,
        longest => longest.saturating_sub(whole.len()),
    };
    Window {
        bytes: &whole[piece.clone()],
        nocase: needle.content.nocase,
        min_before: needle.starts.start() + piece.start,
        max_before: FAR.min(room.min(*needle.starts.end()) + piece.start),
        max_after: FAR.min(needle.max_after + whole.len() - piece.end),
        payload_lengths,
    }
}

fn clamped(place: i64) -> usize {
    place.clamp(0, FAR as i64) as usize
}

fn payload_lengths(signature: &Signature, on_one_packet: bool) -> RangeInclusive<usize> {
    let (mut min, mut max) = (usize::from(signature.payload().is_some()), FAR);
    for size in numbers(signature, HeaderField::PayloadSize).filter(|size| !size.negated) {
        min = min.max(size.min.min(FAR as u64) as usize);
        max = max.min(size.max.min(FAR as u64) as usize);
    }
    for operation in signature.raw_operations() {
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
