//! The keywords that read a number from a buffer.

use sanitizer_text::quoted;

use super::Keyword::Inspect;
use super::Table;
use super::flow::RELATIONS;
use crate::draft::{ByteVariables, Draft};
use crate::values::{
    Parsed, arguments, choice, expected, find, first_word, negation, number, octal,
};
use crate::{
    ByteExtract, ByteJump, ByteMath, ByteRead, ByteTest, Encoding, JumpOrigin, MathOperator,
    Operation, Relation, TestOperator, Value,
};

pub const KEYWORDS: Table = &[
    ("byte_test", Inspect(test)),
    ("byte_jump", Inspect(jump)),
    ("byte_extract", Inspect(extract)),
    ("byte_math", Inspect(math)),
];

const ORDERS: &[(&str, Encoding)] =
    &[("big", Encoding::BigEndian), ("little", Encoding::LittleEndian), ("dce", Encoding::Dce)];
const RADIXES: &[(&str, u8)] = &[("hex", 16), ("dec", 10), ("oct", 8)];
const OPERATORS: &[(&str, MathOperator)] = &[
    ("+", MathOperator::Add),
    ("-", MathOperator::Subtract),
    ("*", MathOperator::Multiply),
    ("/", MathOperator::Divide),
    ("<<", MathOperator::ShiftLeft),
    (">>", MathOperator::ShiftRight),
];

/// For `string` without a base: the prefix of the digits decides.
const BY_PREFIX: u8 = 0;
const FARTHEST: i64 = u16::MAX as i64;

/// The named arguments that are not yet taken. One that is left over is an error.
struct Named<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Named<'a> {
    /// Splits off the `N` arguments that come first, and have no name.
    fn after<const N: usize>(value: &'a str, usage: &str) -> Parsed<([&'a str; N], Self)> {
        let mut arguments = arguments(value);
        let leading = std::array::from_fn(|_| arguments.next().unwrap_or_default());
        if leading.contains(&"") {
            return Err(expected(usage, value));
        }
        Ok((leading, Self(arguments.map(first_word).collect())))
    }

    fn take(&mut self, is_wanted: impl Fn(&str, &str) -> bool) -> Option<(&'a str, &'a str)> {
        let index = self.0.iter().position(|(name, value)| is_wanted(name, value))?;
        Some(self.0.remove(index))
    }

    fn value(&mut self, wanted: &str) -> Option<&'a str> {
        Some(self.take(|name, _| name.eq_ignore_ascii_case(wanted))?.1)
    }

    fn required(&mut self, name: &str) -> Parsed<&'a str> {
        self.value(name).ok_or_else(|| format!("it lacks \"{name}\""))
    }

    fn word<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        find(self.take(|name, value| value.is_empty() && find(name, table).is_some())?.0, table)
    }

    fn flag(&mut self, name: &str) -> bool {
        std::iter::from_fn(|| self.word(&[(name, ())])).count() > 0
    }

    fn multiplier(&mut self) -> Parsed<u32> {
        self.value("multiplier").map_or(Ok(1), |text| number(text, 1..=u16::MAX.into()))
    }

    fn encoding(&mut self, default_radix: u8) -> Parsed<Encoding> {
        let order = match self.value("endian") {
            Some(order) => choice(order, ORDERS)?,
            None => self.word(ORDERS).unwrap_or(Encoding::BigEndian),
        };
        match (self.value("string"), self.word(RADIXES)) {
            (None, None) => Ok(order),
            _ if order == Encoding::Dce => Err("\"dce\" does not go with \"string\"".into()),
            (Some(""), radix) => Ok(Encoding::Text { radix: radix.unwrap_or(default_radix) }),
            (Some(radix), None) => Ok(Encoding::Text { radix: choice(radix, RADIXES)? }),
            _ => Err("hex, dec and oct go only with \"string\", and only one of them".into()),
        }
    }

    /// Takes the arguments that all four keywords share, which must be the last.
    fn finish(
        mut self,
        variables: &ByteVariables,
        [length, offset]: [&str; 2],
        default_radix: u8,
    ) -> Parsed<ByteRead> {
        let relative = self.flag("relative");
        let encoding = self.encoding(default_radix)?;
        let bitmask = self.value("bitmask").map(bitmask).transpose()?;
        if let Some((name, _)) = self.0.first() {
            return Err(format!("the argument {} is not supported, or repeated", quoted(name)));
        }
        let longest = if matches!(encoding, Encoding::Text { .. }) { 23 } else { 8 };
        let length = variables.value(length, 0..=longest)?;
        let offset = variables.value(offset, if relative { -FARTHEST } else { 0 }..=FARTHEST)?;
        Ok(ByteRead { length, offset, relative, encoding, bitmask })
    }
}

fn bitmask(text: &str) -> Parsed<u64> {
    let octal = octal(text).filter(|&mask| mask > 0);
    octal.map_or_else(|| number(text, 1..=u64::MAX), |mask| Ok(mask as u64))
}

/// Only `byte_jump` has a use for a number of no bytes.
fn not_empty(read: ByteRead) -> Parsed<ByteRead> {
    match (read.length, read.encoding) {
        (Value::Number(0), Encoding::BigEndian | Encoding::LittleEndian | Encoding::Dce) => {
            Err("it must read at least one byte".into())
        }
        _ => Ok(read),
    }
}

/// A number as C reads it, where a leading zero means octal, or a name.
fn operand(variables: &ByteVariables, text: &str) -> Parsed<Value> {
    let octal = text.strip_prefix('0').and_then(|digits| u64::from_str_radix(digits, 8).ok());
    match octal.or_else(|| number(text, 0..=u64::MAX).ok()) {
        Some(number) => Ok(Value::Number(number as i64)),
        None => variables.value(text, 0..=i64::MAX),
    }
}

fn test(draft: &mut Draft, value: &str) -> Parsed {
    let ([length, operator, value, offset], named) =
        Named::after(value, "BYTES,OPERATOR,VALUE,OFFSET")?;
    let (negated, operator) = negation(operator);
    let operator = match operator {
        "" => TestOperator::Compare(Relation::Equal),
        "&" => TestOperator::And,
        "^" => TestOperator::Xor,
        _ => TestOperator::Compare(choice(operator, RELATIONS)?),
    };
    let mut read = not_empty(named.finish(&draft.variables, [length, offset], BY_PREFIX)?)?;
    read.offset = octal(offset).map_or(read.offset, Value::Number);
    let test = ByteTest { read, operator, negated, value: operand(&draft.variables, value)? };
    draft.inspections.push_following(read.relative, Operation::ByteTest(Box::new(test)));
    Ok(())
}

fn jump(draft: &mut Draft, value: &str) -> Parsed {
    let (place, mut named) = Named::after(value, "BYTES,OFFSET")?;
    let origins =
        [("from_beginning", JumpOrigin::BufferStart), ("from_end", JumpOrigin::BufferEnd)];
    let post_offset = named.value("post_offset").unwrap_or("0");
    let jump = ByteJump {
        multiplier: named.multiplier()?,
        align: named.flag("align"),
        origin: named.word(&origins).unwrap_or(JumpOrigin::AfterNumber),
        post_offset: number(post_offset, -FARTHEST..=FARTHEST)? as i32,
        read: named.finish(&draft.variables, place, BY_PREFIX)?,
    };
    draft.inspections.push_following(jump.read.relative, Operation::ByteJump(Box::new(jump)));
    Ok(())
}

fn extract(draft: &mut Draft, value: &str) -> Parsed {
    let ([length, offset, name], mut named) = Named::after(value, "BYTES,OFFSET,NAME")?;
    let multiplier = named.multiplier()?;
    let align = named.value("align").map_or(Ok(1), |text| choice(text, &[("2", 2), ("4", 4)]))?;
    let read = not_empty(named.finish(&draft.variables, [length, offset], 10)?)?;
    let extract = ByteExtract { read, multiplier, align, variable: draft.variables.define(name)? };
    draft.inspections.push_following(read.relative, Operation::ByteExtract(Box::new(extract)));
    Ok(())
}

fn math(draft: &mut Draft, value: &str) -> Parsed {
    let ([], mut named) = Named::after(value, "")?;
    let place = [named.required("bytes")?, named.required("offset")?];
    let operator = choice(named.required("oper")?, OPERATORS)?;
    let operand = operand(&draft.variables, named.required("rvalue")?)?;
    if operator == MathOperator::Divide && operand == Value::Number(0) {
        return Err("it divides by zero".into());
    }
    let name = named.required("result")?;
    // Here it is hexadecimal with or without `0x`.
    let digits =
        named.value("bitmask").map(|it| it.trim_start_matches("0x").trim_start_matches("0X"));
    let bitmask = digits.map(|digits| bitmask(&format!("0x{digits}"))).transpose()?;
    let read = not_empty(named.finish(&draft.variables, place, 10)?)?;
    let math =
        ByteMath { read, operator, operand, bitmask, variable: draft.variables.define(name)? };
    draft.inspections.push_following(read.relative, Operation::ByteMath(Box::new(math)));
    Ok(())
}
