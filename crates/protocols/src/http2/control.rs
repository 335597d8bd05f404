//! The frames that carry no part of a message.

use super::Http2;
use super::frames::*;
use super::keywords::*;
use super::side::Side;
use crate::support::reader::Reader;
use crate::{Counters, Direction, Field};

const SETTING_BYTES: usize = 6;

impl Http2 {
    pub(super) fn take_control(
        &mut self,
        direction: Direction,
        header: Header,
        payload: &[u8],
        counters: &mut Counters,
    ) {
        let number = header.stream;
        if header.kind == SETTINGS {
            if payload.is_empty() {
                return;
            }
            let table = &mut self.halves[direction.opposite().index()].decoder.table;
            let sizes = settings(payload).filter(|(key, _)| *key == HEADER_TABLE_SIZE);
            sizes.for_each(|(_, size)| table.allow(size.into()));
        }
        // A stream can get its priority before its request.
        if header.kind == PRIORITY
            && !self.streams.is_spent(number)
            && self.streams.find(number).is_none()
        {
            self.streams.open(number, direction, counters);
        }
        self.streams.change_or_add(number, counters, |stream| {
            note(stream.side(direction), header, payload);
        });
        if header.kind == RST_STREAM && header.length == 4 {
            self.streams.reset(number, direction);
        }
    }
}

fn note(side: &mut Side, header: Header, payload: &[u8]) {
    side.note_frame(header);
    match (header.kind, payload) {
        (PRIORITY, &[_, _, _, _, weight]) => side.note(WEIGHT, weight.into()),
        (RST_STREAM, &[a, b, c, d]) | (GOAWAY, &[_, _, _, _, a, b, c, d, ..]) => {
            side.note(ERROR_CODE, u32::from_be_bytes([a, b, c, d]).into());
        }
        (WINDOW_UPDATE, &[a, b, c, d]) => {
            let increment = without_reserved_bit(u32::from_be_bytes([a, b, c, d]));
            side.note_once(WINDOW_INCREMENT, increment.into());
        }
        (PRIORITY | RST_STREAM | GOAWAY | WINDOW_UPDATE, _) => {
            side.anomalies.add_once(Odd::InvalidFrameLength);
        }
        (SETTINGS, _) => {
            settings(payload).for_each(|(key, value)| side.note(SETTING, Field::keyed(key, value)));
            if !are_settings(header.length) {
                side.anomalies.add_once(Odd::InvalidFrameData);
            }
        }
        _ => {}
    }
}

pub(super) fn are_settings(length: usize) -> bool {
    length.is_multiple_of(SETTING_BYTES)
}

fn settings(payload: &[u8]) -> impl Iterator<Item = (u16, u32)> {
    let mut reader = Reader(payload);
    std::iter::from_fn(move || Some((reader.u16()?, reader.u32()?)))
}
