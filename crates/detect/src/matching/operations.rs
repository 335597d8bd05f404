//! Runs an inspection's operations on a buffer.

use sanitizer_signatures::{
    Base64Mode, ByteJump, ByteRead, Content, Encoding, Inspection, JumpOrigin, Operation, Regex,
    TestOperator, Value,
};

use super::effects::Effect;
use super::{Effects, Regexes, asn1, base64, numbers, transform};
use crate::{Counters, Variable};

/// How often one inspection of one buffer may go back and try a later occurrence.
const MOST_RETRIES: u32 = 3_000;

/// For which positions of the cursor some operations are known to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    Here,
    FromHereOn,
    Anywhere,
}

impl Miss {
    fn of_test(relative: bool) -> Self {
        if relative { Self::Here } else { Self::Anywhere }
    }

    /// What it says about the cursor before an operation that moves it to an unknown place.
    fn before_move(self) -> Self {
        if self == Self::Anywhere { self } else { Self::Here }
    }
}

/// Runs the inspections of one signature, which share their variables.
pub struct Evaluator<'a> {
    regexes: &'a Regexes,
    counters: &'a mut Counters,
    effects: &'a mut Effects,
    variables: Vec<u64>,
    retries: u32,
    /// What [`Encoding::Dce`] stands for.
    pub is_little_endian: bool,
}

impl<'a> Evaluator<'a> {
    pub fn new(
        variables: u8,
        regexes: &'a Regexes,
        counters: &'a mut Counters,
        effects: &'a mut Effects,
    ) -> Self {
        effects.truncate(0);
        let variables = vec![0; variables.into()];
        Self { regexes, counters, effects, variables, retries: 0, is_little_endian: false }
    }

    pub fn matches(&mut self, inspection: &Inspection, buffer: &[u8]) -> bool {
        let buffer = transform(buffer, &inspection.transforms, self.regexes);
        self.retries = 0;
        let result = self.run(&inspection.operations, &buffer, 0);
        self.counters.backtrack_limit_hits += u64::from(self.retries > MOST_RETRIES);
        result.is_ok()
    }

    fn run(&mut self, operations: &[Operation], buffer: &[u8], cursor: usize) -> Result<(), Miss> {
        let Some((operation, rest)) = operations.split_first() else { return Ok(()) };
        let effects = self.effects.len();
        let result = match operation {
            Operation::Content(content) if !content.negated => {
                self.content(content, rest, buffer, cursor)
            }
            Operation::Regex(regex) if !regex.negated => self.regex(regex, rest, buffer, cursor),
            _ => match self.step(operation, buffer, cursor) {
                Ok(moved) if moves_cursor(operation) => {
                    self.run(rest, buffer, moved).map_err(Miss::before_move)
                }
                Ok(_) => self.run(rest, buffer, cursor),
                Err(miss) => Err(miss),
            },
        };
        if result.is_err() {
            self.effects.truncate(effects);
        }
        // With other values in the variables, what failed may succeed anywhere.
        result.map_err(|miss| if self.variables.is_empty() { miss } else { Miss::Here })
    }

    fn may_retry(&mut self) -> bool {
        self.retries += 1;
        self.retries <= MOST_RETRIES
    }

    fn content(
        &mut self,
        content: &Content,
        rest: &[Operation],
        buffer: &[u8],
        cursor: usize,
    ) -> Result<(), Miss> {
        let (mut from, end) = self.window(content, buffer, cursor);
        while let Some(start) = occurrence(content, buffer, from, end) {
            match self.run(rest, buffer, start + content.bytes.len()) {
                Err(Miss::Here) if self.may_retry() => from = start + 1,
                Err(Miss::FromHereOn) => break,
                Err(_) => return Err(Miss::Anywhere),
                Ok(()) => return Ok(()),
            }
        }
        let is_open_ended = content.distance.is_some() && content.within.is_none();
        Err(if is_open_ended { Miss::FromHereOn } else { Miss::of_test(content.is_relative()) })
    }

    /// Where a content may start, and where it must have ended.
    fn window(&self, content: &Content, buffer: &[u8], cursor: usize) -> (usize, usize) {
        let (origin, skip, span) = match content.is_relative() {
            true => (cursor as i64, content.distance, content.within),
            false => (0, content.offset, content.depth),
        };
        let start = origin.saturating_add(skip.map_or(0, |skip| self.value(skip)));
        let end = span.map_or(i64::MAX, |span| start.saturating_add(self.value(span)));
        let clamp = |position: i64| position.clamp(0, buffer.len() as i64) as usize;
        (clamp(start), clamp(end))
    }

    fn regex(
        &mut self,
        regex: &Regex,
        rest: &[Operation],
        buffer: &[u8],
        cursor: usize,
    ) -> Result<(), Miss> {
        let origin = if regex.relative { cursor } else { 0 };
        let (subject, mut from) = (&buffer[origin..], 0);
        while let Some((start, end)) = self.search(regex, subject, from)? {
            match self.run(rest, buffer, origin + end) {
                Err(Miss::Anywhere) => return Err(Miss::Anywhere),
                Err(_) if regex.flags.anchored || start >= subject.len() => break,
                Err(_) if self.may_retry() => from = start.max(from) + 1,
                Err(_) => return Err(Miss::Anywhere),
                Ok(()) => {
                    self.capture(regex, subject, from);
                    return Ok(());
                }
            }
        }
        Err(Miss::of_test(regex.relative))
    }

    /// Notes the groups of the match that a search from this position has found.
    fn capture(&mut self, regex: &Regex, subject: &[u8], from: usize) -> Option<()> {
        let compiled = self.regexes.compiled(regex).filter(|_| !regex.captures.is_empty())?;
        let mut groups = compiled.capture_locations();
        compiled.captures_read_at(&mut groups, subject, from).ok()??;
        for (capture, group) in regex.captures.iter().zip(1..) {
            if let Some((start, end)) = groups.get(group) {
                self.effects.capture(capture, subject.get(start..end)?);
            }
        }
        Some(())
    }

    /// Past its match limit an expression fails, whether or not it is negated.
    fn search(
        &mut self,
        regex: &Regex,
        subject: &[u8],
        from: usize,
    ) -> Result<Option<(usize, usize)>, Miss> {
        if from > subject.len() {
            return Ok(None);
        }
        let found = self.regexes.compiled(regex).and_then(|it| it.find_at(subject, from).ok());
        self.counters.pcre_limit_hits += u64::from(found.is_none());
        let found = found.ok_or(Miss::of_test(regex.relative))?;
        Ok(found.map(|found| (found.start(), found.end())))
    }

    /// Runs an operation that can succeed in one way only, and gives the cursor after it.
    fn step(&mut self, operation: &Operation, buffer: &[u8], cursor: usize) -> Result<usize, Miss> {
        let origin = |relative| if relative { cursor } else { 0 };
        let test = |holds: bool, relative| holds.then_some(cursor).ok_or(Miss::of_test(relative));
        match operation {
            Operation::Content(negated) => {
                let (from, end) = self.window(negated, buffer, cursor);
                test(occurrence(negated, buffer, from, end).is_none(), negated.is_relative())
            }
            Operation::Lookup(lookup) => test(self.effects.look_up(lookup, buffer), false),
            Operation::Regex(negated) => {
                let found = self.search(negated, &buffer[origin(negated.relative)..], 0)?;
                test(found.is_none(), negated.relative)
            }
            &Operation::IsDataAt { position, relative, negated } => {
                let needed =
                    self.value(position).saturating_add(if relative { cursor as i64 } else { 1 });
                test((needed <= buffer.len() as i64) != negated, relative)
            }
            &Operation::Length { length, relative } => {
                test(length.contains((buffer.len() - origin(relative)) as u64), relative)
            }
            Operation::Absent { or_else } => test(*or_else, false),
            Operation::Asn1(it) => {
                let start = origin(it.relative).checked_add_signed(it.offset as isize);
                let bytes = start.and_then(|start| buffer.get(start..));
                test(bytes.is_some_and(|bytes| asn1::has_fault(it, bytes)), it.relative)
            }
            Operation::Entropy(it) => {
                let bytes = buffer.get(it.offset..).filter(|rest| !rest.is_empty());
                let bits = numbers::entropy(bytes.ok_or(Miss::Anywhere)?.iter().take(it.length));
                self.effects.push(Effect::Variable {
                    name: it.name.clone(),
                    value: Variable::Entropy(bits),
                });
                test(it.among.contains(&bits) != it.negated, false)
            }
            Operation::ByteTest(it) => {
                let (number, _) = self.read(&it.read, buffer, cursor)?;
                let value = self.unsigned(it.value);
                let holds = match it.operator {
                    TestOperator::Compare(relation) => relation.holds(number, value),
                    TestOperator::And => number & value != 0,
                    TestOperator::Xor => number ^ value != 0,
                };
                test(holds != it.negated, it.read.relative)
            }
            Operation::ByteJump(jump) => {
                let (number, after) = self.read(&jump.read, buffer, cursor)?;
                landing(jump, number, after, buffer.len()).ok_or(Miss::of_test(jump.read.relative))
            }
            Operation::ByteExtract(extract) => {
                let (number, after) = self.read(&extract.read, buffer, cursor)?;
                let product = number.wrapping_mul(extract.multiplier.into());
                let aligned = product.checked_next_multiple_of(extract.align.into());
                self.variables[usize::from(extract.variable)] = aligned.unwrap_or(product);
                Ok(after)
            }
            Operation::ByteMath(math) => {
                let (number, after) = self.read(&math.read, buffer, cursor)?;
                let result = numbers::calculate(number, math.operator, self.unsigned(math.operand));
                let result = numbers::mask(result.ok_or(Miss::Here)?, math.bitmask);
                self.variables[usize::from(math.variable)] = result;
                Ok(after)
            }
            Operation::Base64Decode(decode) => {
                let (text, offset) = (&buffer[origin(decode.relative)..], decode.offset as usize);
                let length = decode.length.map_or(usize::MAX, |length| length as usize);
                let decoded = base64::decode(text, offset, length, Base64Mode::Ends);
                let holds = decoded.is_some_and(|it| self.run(&decode.operations, &it, 0).is_ok());
                test(holds, decode.relative)
            }
        }
    }

    /// A number, and the position after it.
    fn read(&self, read: &ByteRead, buffer: &[u8], cursor: usize) -> Result<(u64, usize), Miss> {
        let origin = if read.relative { cursor as i64 } else { 0 };
        let number = || {
            let start = usize::try_from(origin.checked_add(self.value(read.offset))?).ok()?;
            let length = usize::try_from(self.value(read.length)).ok()?;
            let encoding = match read.encoding {
                Encoding::Dce if self.is_little_endian => Encoding::LittleEndian,
                encoding => encoding,
            };
            let (number, length) = numbers::decode(buffer.get(start..)?, length, encoding)?;
            Some((numbers::mask(number, read.bitmask), start + length))
        };
        number().ok_or(Miss::of_test(read.relative))
    }

    fn unsigned(&self, value: Value) -> u64 {
        self.value(value) as u64
    }

    /// A subtraction that went below zero gives a negative distance.
    fn value(&self, value: Value) -> i64 {
        match value {
            Value::Number(number) => number,
            Value::Variable(variable) => self.variables[usize::from(variable)] as i64,
        }
    }
}

fn moves_cursor(operation: &Operation) -> bool {
    matches!(operation, Operation::ByteJump(_) | Operation::ByteExtract(_) | Operation::ByteMath(_))
}

/// A jump past the end fails; one before the start lands there.
fn landing(jump: &ByteJump, number: u64, after: usize, length: usize) -> Option<usize> {
    let distance = number.checked_mul(jump.multiplier.into())?;
    let distance = distance.checked_next_multiple_of(if jump.align { 4 } else { 1 })?;
    let origin = match jump.origin {
        JumpOrigin::AfterNumber => after,
        JumpOrigin::BufferStart => 0,
        JumpOrigin::BufferEnd => length,
    };
    let target =
        distance.checked_add(origin as u64)?.saturating_add_signed(jump.post_offset.into());
    usize::try_from(target).ok().filter(|&target| target <= length)
}

/// The start of a content's first occurrence between two positions.
fn occurrence(content: &Content, buffer: &[u8], mut from: usize, end: usize) -> Option<usize> {
    if content.ends_with {
        from = from.max(buffer.len().checked_sub(content.bytes.len())?);
    }
    Some(from + find(buffer.get(from..end)?, &content.bytes, content.nocase)?)
}

pub fn equal(left: &[u8], right: &[u8], nocase: bool) -> bool {
    if nocase { left.eq_ignore_ascii_case(right) } else { left == right }
}

/// The first occurrence of a needle, which is not empty.
pub fn find(haystack: &[u8], needle: &[u8], nocase: bool) -> Option<usize> {
    /// Below this, preparing a vectorised search takes longer than searching without it.
    const SHORT: usize = 96;
    let starts = haystack.len().checked_sub(needle.len())? + 1;
    let (last, last_byte) = (needle.len() - 1, needle[needle.len() - 1]);
    let is_at = |&start: &usize| {
        (haystack[start + last] ^ last_byte) & !0x20 == 0
            && equal(&haystack[start..][..needle.len()], needle, nocase)
    };
    if starts == 1 {
        return Some(0).filter(is_at);
    }
    if !nocase && starts > SHORT {
        return memchr::memmem::find(haystack, needle);
    }
    let is_common = |byte: &u8| {
        matches!(byte | 0x20, b' ' | b'e' | b't' | b'a' | b'o' | b'i' | b'n' | b's' | b'r')
    };
    let rare = needle.iter().position(|byte| !is_common(byte)).unwrap_or(0);
    let (lower, upper) = (needle[rare].to_ascii_lowercase(), needle[rare].to_ascii_uppercase());
    memchr::memchr2_iter(lower, upper, &haystack[rare..][..starts]).find(is_at)
}
