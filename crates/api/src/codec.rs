//! Refuses writes with fields that this version does not know.
//!
//! Protobuf drops such fields. A rule from a newer client would lose a match field, and so match more.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::LazyLock;

use prost::bytes::Buf;
use prost::{Message, Name};
use prost_reflect::{DynamicMessage, MessageDescriptor, Value};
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
        if let Some(descriptor) = WRITES.get(&In::full_name()) {
            let message =
                DynamicMessage::decode(descriptor.clone(), bytes.clone()).map_err(garbled)?;
            if let Some(path) = first_unknown(&message) {
                let cause = "this daemon does not know the field with this number, and will not guess; upgrade it";
                return Err(Failure::of_field(ErrorReason::UnknownField, path, cause).into());
            }
        }
        Ok(Some(In::decode(bytes).map_err(garbled)?))
    }
}

/// The path of an unknown field, ending in its number.
fn first_unknown(message: &DynamicMessage) -> Option<String> {
    let inside = |value: &Value| value.as_message().and_then(first_unknown);
    let own = message.unknown_fields().next().map(|field| field.number().to_string());
    own.or_else(|| {
        message.fields().find_map(|(field, value)| match value {
            Value::List(items) => items.iter().enumerate().find_map(|(index, item)| {
                inside(item).map(|path| format!("{}[{index}].{path}", field.name()))
            }),
            _ => inside(value).map(|path| format!("{}.{path}", field.name())),
        })
    })
}
