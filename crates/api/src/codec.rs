//! Refuses writes with fields that this version does not know.
//!
//! Protobuf drops such fields. A rule from a newer client would lose a match field, and so match more.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::LazyLock;

use prost::bytes::Buf;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message, Name};
use prost_reflect::{Kind, MessageDescriptor};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

use crate::v1::ErrorReason;
use crate::{Failure, schema};

/// The requests of the RPCs that write, by name.
static WRITES: LazyLock<HashMap<String, MessageDescriptor>> = LazyLock::new(|| {
    let requests =
        schema::methods().into_iter().filter(schema::is_write).map(|method| method.input());
    requests.map(|request| (request.full_name().to_owned(), request)).collect()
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

/// The path of an unknown field, ending in its number. This walks the bytes, since a dynamic
/// message of 10,000 rules takes longer to build than they take to compile.
fn first_unknown(
    descriptor: &MessageDescriptor,
    mut bytes: &[u8],
) -> Result<Option<String>, DecodeError> {
    let mut passed = Vec::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes)?;
        let Some(field) = descriptor.get_field(number) else {
            return Ok(Some(number.to_string()));
        };
        let start = bytes;
        skip_field(wire_type, number, &mut bytes, DecodeContext::default())?;
        if let (Kind::Message(inner), WireType::LengthDelimited) = (field.kind(), wire_type) {
            let mut content = &start[..start.len() - bytes.len()];
            decode_varint(&mut content)?;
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
