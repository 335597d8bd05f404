//! How far from its trigger a signature looks in a stream.

use sanitizer_signatures::trigger::Needle;
use sanitizer_signatures::{ByteRead, Content, Operation, Signature, Value};

use crate::watch::{FAR, NEAR};

/// A shorter trigger turns up by chance in every long message, and so would the rest of its rule.
const LONG_TRIGGER_BYTES: usize = 3;
/// The most that a number takes, as text.
const NUMBER_BYTES: u64 = 24;

/// In bytes. Nothing further away can change whether the signature matches, or else it is not looked at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// [`FAR`] or [`NEAR`].
    pub window: u64,
    /// Back from the end of the trigger, if that is all that it needs.
    pub before: Option<u64>,
    /// On from the end of the trigger.
    pub after: u64,
    /// The latest place in a message at which the trigger can end, if it has one.
    pub latest_end: Option<u64>,
    /// The most bytes that can follow the trigger, if it is tied to the end.
    pub most_following: Option<u64>,
    /// It matches no longer message.
    pub longest_message: Option<u64>,
}

/// How one operation uses the buffer.
struct Step {
    is_relative: bool,
    /// How far from the cursor, or from the start, it looks or moves in either direction.
    span: u64,
    /// It may also look at anything further on.
    is_open: bool,
    /// A content that must be there.
    is_required: bool,
}

fn size(value: Option<Value>) -> Option<u64> {
    Some(value.map_or(Some(0), Value::number)?.unsigned_abs().min(FAR))
}

impl Step {
    /// `None` if that depends on the bytes.
    fn of(operation: &Operation) -> Option<Self> {
        let closed =
            |is_relative, span| Self { is_relative, span, is_open: false, is_required: false };
        let open = |is_relative, span| Self { is_open: true, ..closed(is_relative, span) };
        let read = |it: &ByteRead| Some(closed(it.relative, size(Some(it.offset))? + NUMBER_BYTES));
        match operation {
            Operation::Content(content) => {
                let (skip, reach) =
                    (content.offset.or(content.distance), content.depth.or(content.within));
                Some(Self {
                    is_relative: content.is_relative(),
                    span: size(skip)? + size(reach)?.max(content.bytes.len() as u64),
                    is_open: reach.is_none(),
                    is_required: !content.negated,
                })
            }
            Operation::Absent { .. } | Operation::Entropy(_) => Some(open(false, 0)),
            Operation::Asn1(test) => Some(open(test.relative, test.offset.unsigned_abs())),
            Operation::Regex(regex) => Some(open(regex.relative, 0)),
            Operation::IsDataAt { position, relative, .. } => {
                Some(closed(*relative, size(Some(*position))? + 1))
            }
            Operation::Length { relative, .. } => Some(open(*relative, 0)),
            Operation::Base64Decode(decode) => Some(open(decode.relative, 0)),
            Operation::ByteTest(test) => read(&test.read),
            Operation::ByteExtract(extract) => read(&extract.read),
            Operation::ByteMath(math) => read(&math.read),
            Operation::ByteJump(_) | Operation::Lookup(_) => None,
        }
    }
}

impl Reach {
    /// `trigger` has a content, and how much of that the trigger takes in.
    pub fn of(signature: &Signature, trigger: Option<(&Needle<'_>, usize)>) -> Self {
        let operations = signature.raw_operations();
        let is_whole = signature.inspections.len() == 1 && !operations.is_empty();
        let steps: Option<Vec<_>> = operations.iter().map(Step::of).collect();
        let steps = steps.filter(|_| is_whole);
        let longest_message = operations.iter().filter_map(|operation| match operation {
            Operation::IsDataAt { position, relative: false, negated: true } => {
                position.number()?.try_into().ok()
            }
            _ => None,
        });
        let mut reach = Self {
            window: NEAR,
            after: NEAR,
            longest_message: longest_message.min(),
            ..Self::default()
        };
        let Some((needle, end)) = trigger else {
            if operations.iter().any(|operation| matches!(operation, Operation::Regex(_))) {
                (reach.window, reach.after) = (FAR, FAR);
            }
            if let Some(steps) = steps.filter(|steps| !steps.iter().any(|step| step.is_open)) {
                reach.after = spans(&steps).min(FAR);
            }
            return reach;
        };

        let rest = (needle.content.bytes.len() - end) as u64;
        let bounded = |place: usize| (place < Content::FAR).then_some(place as u64);
        reach.latest_end = bounded(*needle.starts.end()).map(|start| start + end as u64);
        reach.most_following = bounded(needle.max_after).map(|after| after + rest);
        let asks_for_far = steps.as_deref().is_some_and(|steps| spans(steps) > NEAR);
        if needle.content.bytes.len() >= LONG_TRIGGER_BYTES || asks_for_far {
            (reach.window, reach.after) = (FAR, FAR);
        }
        let Some(steps) = steps else { return reach };
        let (earlier, [own, later @ ..]) = steps.split_at(needle.operation) else { return reach };

        // An earlier content that the trigger follows from, link by link, cannot come after it.
        let is_chain = steps[1..=needle.operation].iter().all(|step| step.is_relative);
        let stays_behind = |step: &Step| !step.is_open || (step.is_required && is_chain);
        if earlier.iter().all(stays_behind) && !later.iter().any(|step| step.is_open) {
            let lead = if earlier.is_empty() { 0 } else { spans(earlier) + own.span };
            reach.after = (rest + lead + spans(later)).min(FAR);
        }
        let floats = steps[0].is_required && !steps[0].is_relative && steps[0].is_open;
        if floats
            && steps[1..].iter().all(|step| step.is_relative)
            && !steps[1..=needle.operation].iter().any(|step| step.is_open)
        {
            reach.before = Some(spans(&steps));
        }
        reach
    }
}

fn spans(steps: &[Step]) -> u64 {
    steps.iter().map(|step| step.span).sum()
}
