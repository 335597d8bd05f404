//! Refuses writes with fields that this version does not know, and messages that would take too
//! much memory once decoded.
//!
//! Protobuf drops unknown fields. A rule from a newer client would lose a match field, and so match
//! more.

use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;
use std::sync::LazyLock;

use prost::bytes::Buf;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message, Name};
use prost_reflect::{Kind, MessageDescriptor};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use crate::v1::{ErrorReason, Rule};
use crate::{Failure, schema};

/// An empty rule is two bytes on the wire and most of a kilobyte once decoded. This has room for a
/// batch that deletes the most rules and creates as many.
const MAX_MESSAGE_RULES: usize = 200_000;

/// The requests of the RPCs that write, by name.
static WRITES: LazyLock<HashMap<String, MessageDescriptor>> = LazyLock::new(|| {
    let requests =
        schema::methods().into_iter().filter(schema::is_write).map(|method| method.input());
    requests.map(|request| (request.full_name().to_owned(), request)).collect()
});

/// The messages that are or hold a rule, by name.
static RULE_HOLDERS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let own = schema::POOL.all_messages().filter(|it| it.package_name() == Rule::PACKAGE);
    own.filter(holds_rule).map(|message| message.full_name().to_owned()).collect()
});

pub struct StrictCodec<Out, In>(PhantomData<(Out, In)>);

impl<Out, In> Default for StrictCodec<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Message + 'static, In: Message + Name + Default + 'static> Codec
    for StrictCodec<Out, In>
{
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Out, In: Message + Name + Default> Decoder for StrictCodec<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        let garbled = |error| Failure::new(ErrorReason::InvalidField, format!("{error}"));
        if bytes.len() > 2 * MAX_MESSAGE_RULES
            && let Some(descriptor) = schema::POOL.get_message_by_name(&In::full_name())
            && count_rules(&descriptor, &bytes).map_err(garbled)? > MAX_MESSAGE_RULES
        {
            let cause = format!("the message has more rules than the limit of {MAX_MESSAGE_RULES}");
            return Err(Failure::new(ErrorReason::LimitExceeded, cause).into());
        }
        let message = In::decode(bytes.clone()).map_err(garbled)?;
        if let Some(descriptor) = WRITES.get(&In::full_name())
            && let Some(path) = first_unknown(descriptor, &bytes).map_err(garbled)?
        {
            let cause = "this daemon does not know the field with this number, and will not guess; upgrade it";
            return Err(Failure::of_field(ErrorReason::UnknownField, path, cause).into());
        }
        Ok(Some(message))
    }
}

/// Counts the list items that each take a rule's memory once decoded, even if they are empty.
fn count_rules(descriptor: &MessageDescriptor, mut bytes: &[u8]) -> Result<usize, DecodeError> {
    let mut count = 0;
    while !bytes.is_empty() {
        let (number, content) = next_field(&mut bytes)?;
        if let Some((field, content)) = descriptor.get_field(number).zip(content)
            && let Kind::Message(inner) = field.kind()
            && RULE_HOLDERS.contains(inner.full_name())
        {
            count += if field.is_list() { 1 } else { count_rules(&inner, content)? };
        }
    }
    Ok(count)
}

fn holds_rule(descriptor: &MessageDescriptor) -> bool {
    descriptor.name() == Rule::NAME
        || descriptor.fields().any(|field| field.kind().as_message().is_some_and(holds_rule))
}

/// Takes a field off the front. Returns its number, and its content if it has a length.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Option<&'a [u8]>), DecodeError> {
    let (number, wire_type) = decode_key(bytes)?;
    let start = *bytes;
    skip_field(wire_type, number, bytes, DecodeContext::default())?;
    if wire_type != WireType::LengthDelimited {
        return Ok((number, None));
    }
    let mut content = &start[..start.len() - bytes.len()];
    decode_varint(&mut content)?;
    Ok((number, Some(content)))
}

/// The path of an unknown field, ending in its number. This walks the bytes, since a dynamic
/// message of 10,000 rules takes longer to build than they take to compile.
fn first_unknown(
    descriptor: &MessageDescriptor,
    mut bytes: &[u8],
) -> Result<Option<String>, DecodeError> {
    let mut passed = Vec::new();
    while !bytes.is_empty() {
        let (number, content) = next_field(&mut bytes)?;
        let Some(field) = descriptor.get_field(number) else {
            return Ok(Some(number.to_string()));
        };
        if let (Kind::Message(inner), Some(content)) = (field.kind(), content) {
            if let Some(path) = first_unknown(&inner, content)? {
                let index = passed.iter().filter(|&&earlier| earlier == number).count();
                let index = if field.is_list() { format!("[{index}]") } else { String::new() };
                return Ok(Some(format!("{}{index}.{path}", field.name())));
            }
            passed.extend(field.is_list().then_some(number));
        }
    }
    Ok(None)
}
