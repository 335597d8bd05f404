//! What one end has sent on a stream: its message, and the values in its other frames.

use super::frames::Header;
use super::hpack::{Fault, Item};
use super::keywords::*;
use super::message::Message;
use crate::{Anomalies, Direction, Field};

/// The most values of one field that a side keeps. A further one takes the place of the last.
const VALUE_LIMIT: usize = 256;

/// A frame of this length is an anomaly.
const LONG_FRAME: usize = 64 << 10;

const FIELDS: [Field; 6] = [FRAME_TYPE, ERROR_CODE, WEIGHT, WINDOW_INCREMENT, TABLE_SIZE, SETTING];

#[derive(Default)]
pub(super) struct Side {
    pub message: Option<Box<Message>>,
    /// Each with its place in [`FIELDS`], and in that order.
    values: Vec<(usize, u64)>,
    pub anomalies: Anomalies,
    /// It will send no more of a message.
    pub has_ended: bool,
    revision: u32,
}

impl Side {
    fn range_of(&self, field: Field) -> Option<(usize, std::ops::Range<usize>)> {
        let kind = FIELDS.iter().position(|&known| known == field)?;
        let first_from = |kind| self.values.partition_point(|it| it.0 < kind);
        Some((kind, first_from(kind)..first_from(kind + 1)))
    }

    pub fn values(&self, field: Field) -> impl Iterator<Item = u64> {
        let range = self.range_of(field).map_or(0..0, |(_, range)| range);
        self.values[range].iter().map(|&(_, value)| value)
    }

    /// `None` if the field is not one of HTTP/2's own.
    pub fn value(&self, field: Field, position: usize) -> Option<u64> {
        Some(self.values[self.range_of(field)?.1].get(position)?.1)
    }

    pub fn revision(&self) -> u32 {
        self.revision.saturating_add(self.anomalies.len() as u32)
    }

    pub fn memory(&self) -> usize {
        self.message.as_deref().map_or(0, Message::memory)
            + self.values.capacity() * size_of::<(usize, u64)>()
    }

    pub fn note(&mut self, field: Field, value: u64) {
        let Some((kind, range)) = self.range_of(field) else { return };
        if range.len() < VALUE_LIMIT {
            self.values.insert(range.end, (kind, value));
        } else {
            self.values[range.end - 1].1 = value;
        }
        self.revise();
    }

    /// For values that a long stream repeats.
    pub fn note_once(&mut self, field: Field, value: u64) {
        if !self.values(field).any(|known| known == value) {
            self.note(field, value);
        }
    }

    pub fn note_frame(&mut self, header: Header) {
        self.note_once(FRAME_TYPE, header.kind.into());
        if header.length >= LONG_FRAME {
            self.anomalies.add_once(Odd::LongFrameData);
        }
    }

    pub fn revise(&mut self) {
        self.revision = self.revision.saturating_add(1);
    }

    pub fn take_item(&mut self, message: &mut Message, direction: Direction, item: Item<'_>) {
        match item {
            Item::Field(name, value) => message.fields.add(direction, name, value),
            Item::TableSize(size) => {
                message.fields.remark(Item::TableSize(size));
                self.note_once(TABLE_SIZE, size);
            }
            Item::Fault(fault) => {
                message.fields.remark(Item::Fault(fault));
                message.has_unknown_field |= fault == Fault::UnknownIndex;
                self.anomalies.add_once(match fault {
                    Fault::IndexZero | Fault::UnknownIndex | Fault::BrokenString => {
                        Odd::InvalidHeader
                    }
                    Fault::IntegerOverflow => Odd::HeaderIntegerOverflow,
                    Fault::CutOff => Odd::InvalidFrameData,
                    Fault::TableOverflow => Odd::HeaderTableOverflow,
                    Fault::TooExpanded => Odd::TooLongRepeatedHeaders,
                });
            }
        }
    }

    pub fn show_body(&mut self) {
        if let Some(message) = &mut self.message {
            message.body.show();
            self.revise();
        }
    }

    pub fn show_body_if_due(&mut self) {
        if self.message.as_ref().is_some_and(|message| message.body.is_due()) {
            self.show_body();
        }
    }

    /// Steps over bytes of its body.
    pub fn skip(&mut self, length: u64) {
        if let Some(message) = self.message.as_mut().filter(|it| !it.has_ended) {
            message.body.skip(length);
            self.show_body_if_due();
        }
    }

    pub fn end(&mut self, is_whole: bool) {
        self.has_ended = true;
        if let Some(message) = self.message.as_mut().filter(|it| !it.has_ended) {
            message.end(is_whole);
            self.revise();
        }
    }
}
