//! Writes bytes that an inspection's operations should accept.

use sanitizer_signatures::{
    ByteRead, ByteTest, Content, Encoding, Inspection, Operation, Regex, Relation, TestOperator,
    Transform, Value,
};

pub const FILLER: u8 = b'q';
const LENGTH_LIMIT: usize = 8000;

pub fn satisfying(inspection: &Inspection) -> Vec<u8> {
    let mut draft = Draft::default();
    let mut least_length = 0;
    for operation in &inspection.operations {
        match operation {
            Operation::Content(content) if !content.negated => draft.add_content(content),
            Operation::Regex(regex) if !regex.negated => draft.add_regex(regex),
            Operation::IsDataAt { position, relative, negated: false } => {
                least_length = least_length.max(draft.position(*position, *relative) + 1);
            }
            Operation::Length { length, relative: false } if !length.negated => {
                least_length = least_length.max(length.min as usize);
            }
            Operation::ByteTest(test) => draft.add_number(&test.read, passing(test)),
            Operation::ByteJump(jump) => draft.add_skipped_number(&jump.read),
            Operation::ByteExtract(extract) => draft.add_skipped_number(&extract.read),
            _ => {}
        }
    }
    let mut bytes = draft.text();
    bytes.resize(bytes.len().max(least_length).min(LENGTH_LIMIT), FILLER);
    if inspection.transforms.contains(&Transform::DotPrefix) && bytes.starts_with(b".") {
        bytes.remove(0);
    }
    bytes
}

#[derive(Default)]
struct Draft {
    /// `None` where any byte will do.
    bytes: Vec<Option<u8>>,
    cursor: usize,
}

impl Draft {
    fn text(&self) -> Vec<u8> {
        self.bytes.iter().map(|byte| byte.unwrap_or(FILLER)).collect()
    }

    fn position(&self, offset: Value, relative: bool) -> usize {
        let base = if relative { self.cursor } else { 0 };
        base.saturating_add_signed(offset.number().unwrap_or(0) as isize).min(LENGTH_LIMIT)
    }

    fn fits(&self, start: usize, bytes: &[u8]) -> bool {
        let mut pairs = self.bytes.iter().skip(start).zip(bytes);
        pairs.all(|(old, new)| old.is_none_or(|old| old == *new))
    }

    /// Writes at the first place from `start` on that is free, and gives the end.
    fn place(&mut self, start: usize, bytes: &[u8]) -> usize {
        let start = (start..).find(|&start| self.fits(start, bytes)).unwrap();
        let end = start + bytes.len();
        self.bytes.resize(self.bytes.len().max(end), None);
        self.bytes.splice(start..end, bytes.iter().copied().map(Some));
        end
    }

    fn add_content(&mut self, content: &Content) {
        let offset = content.distance.or(content.offset).unwrap_or(Value::Number(0));
        let start = self.position(offset, content.is_relative());
        self.cursor = self.place(start, &content.bytes);
    }

    fn add_regex(&mut self, regex: &Regex) {
        let compiled = regex.compile(false).unwrap();
        let matches = |text: &[u8]| compiled.is_match(text).unwrap_or(false);
        let Some(sample) = super::regex::sample(regex) else { return };
        if regex.relative {
            self.cursor = self.place(self.cursor, &sample);
        } else if !matches(&self.text()) {
            // An expression anchored at the start usually spells out the contents too.
            if !matches(&[self.text(), sample.clone()].concat()) {
                self.bytes.clear();
            }
            self.cursor = self.place(self.bytes.len(), &sample);
        }
    }

    fn add_number(&mut self, read: &ByteRead, number: u64) {
        let length = width(read);
        let bytes = match read.encoding {
            Encoding::BigEndian | Encoding::Dce => {
                number.to_be_bytes()[8 - length.min(8)..].to_vec()
            }
            Encoding::LittleEndian => number.to_le_bytes()[..length.min(8)].to_vec(),
            Encoding::Text { radix: 16 } => format!("{number:0length$x}").into(),
            Encoding::Text { .. } => format!("{number:0length$}").into(),
        };
        let start = self.position(read.offset, read.relative);
        if self.fits(start, &bytes) {
            self.place(start, &bytes);
        }
    }

    fn add_skipped_number(&mut self, read: &ByteRead) {
        self.add_number(read, 0);
        self.cursor = self.position(read.offset, read.relative) + width(read);
    }
}

fn width(read: &ByteRead) -> usize {
    read.length.number().unwrap_or(1) as usize
}

/// The number nearest to failing the test.
fn passing(test: &ByteTest) -> u64 {
    let value = test.value.number().unwrap_or(0) as u64;
    match (test.operator, test.negated) {
        (TestOperator::And, true) => 0,
        (TestOperator::Compare(Relation::Less), false) => value.wrapping_sub(1),
        (TestOperator::Compare(Relation::Greater | Relation::NotEqual), false)
        | (TestOperator::Compare(Relation::Equal), true)
        | (TestOperator::Xor, false) => value.wrapping_add(1),
        _ => value,
    }
}
