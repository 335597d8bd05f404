//! Reads and writes `payload` and `dns`.

use serde_json::{Value, json};

use super::Error;
use super::node::{Fields, Node};
use super::values::{any_of, not_empty};
use super::write::Object;
use crate::names::{DNS_TYPES, look_up};
use crate::{Dns, Payload, PayloadValue};

/// Also as packet dumps show bytes: `0xffff`, `ff ff` or `ff:ff`.
fn bytes(node: Node) -> Result<Vec<u8>, Error> {
    node.parse_string(|text| {
        let words = text.split([' ', ':']).map(|word| word.trim_start_matches("0x"));
        hex::decode(String::from_iter(words))
            .map_err(|_| r#"expected pairs of hexadecimal digits, such as "ffff54""#.to_owned())
    })
}

pub fn read_payload(node: Node) -> Result<Payload, Error> {
    let fields = Fields::of(node, &["offset", "hex", "text", "mask"])?;
    let value = match (fields.optional("hex", bytes)?, fields.optional("text", Node::string)?) {
        (Some(bytes), None) => PayloadValue::Hex(bytes),
        (None, Some(text)) => PayloadValue::Text(text),
        _ => return Err(node.error(r#"it needs either "hex" or "text""#)),
    };
    let offset = fields.optional("offset", Node::number)?.unwrap_or(0);
    Ok(Payload { offset, value, mask: fields.optional("mask", bytes)? })
}

pub fn read_dns(node: Node) -> Result<Dns, Error> {
    let fields = Fields::of(node, &["response", "type", "name", "except"])?;
    let kind = |item: Node| match item.is_string() {
        true => {
            item.parse_string(|name| name.parse().or_else(|_| look_up("type", name, DNS_TYPES)))
        }
        false => item.number(),
    };
    let names = |key| fields.optional(key, |list| not_empty(list, any_of(list, Node::string)?));
    let types = fields.optional("type", |list| not_empty(list, any_of(list, kind)?))?;
    Ok(Dns {
        response: fields.optional("response", Node::boolean)?,
        types: types.unwrap_or_default(),
        names: names("name")?.unwrap_or_default(),
        except: names("except")?.unwrap_or_default(),
    })
}

pub fn payload_value(payload: &Payload) -> Value {
    let mut object = Object::default();
    object.put("offset", Some(payload.offset));
    match &payload.value {
        PayloadValue::Hex(bytes) => object.put("hex", Some(hex::encode(bytes))),
        PayloadValue::Text(text) => object.put("text", Some(text.as_str())),
    }
    object.put("mask", payload.mask.as_ref().map(hex::encode));
    object.0.into()
}

pub fn dns_value(dns: &Dns) -> Value {
    let kind = |number: &u32| {
        let named = DNS_TYPES.iter().find(|(_, known)| known == number);
        named.map_or(json!(number), |(name, _)| json!(name))
    };
    let mut object = Object::default();
    object.put("response", dns.response);
    if !dns.types.is_empty() {
        object.put_any_of("type", &dns.types, kind);
    }
    for (key, names) in [("name", &dns.names), ("except", &dns.except)] {
        if !names.is_empty() {
            object.put_any_of(key, names, |name| json!(name));
        }
    }
    object.0.into()
}
