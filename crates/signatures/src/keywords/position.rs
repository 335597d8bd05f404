//! Keywords about where a buffer ends, and Base64.

use super::Keyword::{Flag, Inspect};
use super::Table;
use crate::draft::Draft;
use crate::values::{Parsed, arguments, choice, comparison, expected, negation, number, set_once};
use crate::{Base64Decode, Buffer, Operation, Value};

pub const KEYWORDS: Table = &[
    ("isdataat", Inspect(is_data_at)),
    ("bsize", Inspect(buffer_size)),
    ("bufferlen", Inspect(buffer_length)),
    ("base64_decode", Inspect(base64_decode)),
    ("base64_data", Flag(|draft| draft.inspections.select_decoded())),
];

fn is_data_at(draft: &mut Draft, value: &str) -> Parsed {
    let (negated, value) = negation(value);
    let mut arguments = arguments(value);
    let position = arguments.next().unwrap_or_default();
    let position = draft.variables.value(position, 0..=u32::MAX.into())?;
    let (mut relative, mut raw) = (false, false);
    for argument in arguments {
        match argument {
            "relative" => relative = true,
            "rawbytes" => raw = true,
            _ => return Err(expected("relative or rawbytes", argument)),
        }
    }
    let operation = Operation::IsDataAt { position, relative, negated };
    let means_end = negated && relative && position == Value::Number(1);
    match draft.inspections.content_at_cursor() {
        _ if raw => draft.inspections.push_to(Buffer::PAYLOAD, operation),
        // The older spelling of `endswith`, which Suricata applies to a negated content too.
        Some(content) if means_end => content.ends_with = true,
        _ => draft.inspections.push_following(relative, operation),
    }
    Ok(())
}

/// A comparison of lengths, and the word after its comma.
pub fn length(value: &str) -> Parsed<(crate::Numbers, Option<&str>)> {
    let (length, word) = value.split_once(',').unzip();
    Ok((comparison(length.unwrap_or(value).trim(), u32::MAX.into())?, word.map(str::trim)))
}

fn buffer_size(draft: &mut Draft, value: &str) -> Parsed {
    if !draft.inspections.has_sticky_buffer() {
        return Err("it must follow a sticky buffer; for the payload there is dsize".into());
    }
    let length = comparison(value, u32::MAX.into())?;
    draft.inspections.push(Operation::Length { length, relative: false });
    Ok(())
}

fn buffer_length(draft: &mut Draft, value: &str) -> Parsed {
    let (length, word) = length(value)?;
    let relative = word.map_or(Ok(false), |word| choice(word, &[("relative", true)]))?;
    draft.inspections.push(Operation::Length { length, relative });
    Ok(())
}

fn base64_decode(draft: &mut Draft, value: &str) -> Parsed {
    if draft.inspections.is_decoded() {
        return Err("decoding base64_data again is not supported".into());
    }
    let (mut length, mut offset, mut relative) = (None, None, false);
    let mut words = value.split([',', ' ', '\t']).filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        let mut count = || number(words.next().unwrap_or_default(), 0..=u32::MAX);
        match word {
            "bytes" => set_once(&mut length, count()?)?,
            "offset" => set_once(&mut offset, count()?)?,
            "relative" => relative = true,
            _ => return Err(expected("bytes N, offset N or relative", word)),
        }
    }
    let (length, offset) = (length.filter(|&length| length > 0), offset.unwrap_or(0));
    let decode = Base64Decode { length, offset, relative, operations: Vec::new() };
    // It takes the buffer of the operation before it, even when it starts from the beginning.
    draft.inspections.push_following(true, Operation::Base64Decode(Box::new(decode)));
    Ok(())
}
