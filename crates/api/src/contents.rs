//! Converts `payload` and `dns`. The policy's validation checks their values.

use sanitizer_policy::{Dns, Payload, PayloadValue};

use crate::v1::payload::Value;
use crate::{Failure, v1};

pub fn payloads_to_api(payloads: &[Payload]) -> v1::PayloadList {
    let convert = |Payload { offset, value, mask }| v1::Payload {
        offset,
        value: Some(match value {
            PayloadValue::Hex(bytes) => Value::Data(bytes),
            PayloadValue::Text(text) => Value::Text(text),
        }),
        mask: mask.unwrap_or_default(),
    };
    v1::PayloadList { any_of: payloads.iter().cloned().map(convert).collect() }
}

pub fn payloads_from_api(list: v1::PayloadList) -> Result<Vec<Payload>, Failure> {
    let convert = |(index, v1::Payload { offset, value, mask })| {
        let lack =
            || Failure::invalid(format!("match.payload.any_of[{index}]"), "it needs data or text");
        let value = match value.ok_or_else(lack)? {
            Value::Data(bytes) => PayloadValue::Hex(bytes),
            Value::Text(text) => PayloadValue::Text(text),
        };
        Ok(Payload { offset, value, mask: Some(mask).filter(|mask| !mask.is_empty()) })
    };
    list.any_of.into_iter().enumerate().map(convert).collect()
}

pub fn dns_to_api(dns: &Dns) -> v1::Dns {
    let Dns { response, types, names, except } = dns.clone();
    v1::Dns { response, types, names, except }
}

pub fn dns_from_api(v1::Dns { response, types, names, except }: v1::Dns) -> Box<Dns> {
    Box::new(Dns { response, types, names, except })
}
