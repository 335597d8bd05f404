//! What signatures have noted in a flow, as EVE's `metadata` and `traffic`.

use sanitizer_detect::{Variable, Variables};
use sanitizer_protocols::{Text, members, object};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::Event;

/// A flow bit with such a name identifies the traffic.
const TRAFFIC_PREFIXES: [&str; 2] = ["traffic/id/", "traffic/label/"];

pub fn add<M: SerializeMap>(event: &Event<'_>, object: &mut M) -> Result<(), M::Error> {
    let mut sorted = Sorted::default();
    event.details.variables.into_iter().flat_map(Variables::iter).for_each(|it| sorted.add(it));
    let Sorted { traffic, mut metadata } = sorted;
    let of_packet = event.alert().into_iter().flat_map(|alert| &alert.found.notes.texts);
    metadata.packet_texts.extend(of_packet.map(|(name, text)| Pairs(vec![(&**name, Text(text))])));
    members!(object,
        "traffic"?: (traffic.0.iter().any(|names| !names.is_empty())).then_some(&traffic),
        "metadata"?: (!metadata.is_empty()).then_some(&metadata),
    );
    Ok(())
}

#[derive(Default)]
struct Sorted<'a> {
    traffic: Traffic<'a>,
    metadata: Metadata<'a>,
}

impl<'a> Sorted<'a> {
    fn add(&mut self, (name, variable): (&'a str, &'a Variable)) {
        let mut lists = TRAFFIC_PREFIXES.iter().zip(&mut self.traffic.0);
        match variable {
            Variable::Bit => {
                match lists.find_map(|(prefix, list)| Some((list, name.strip_prefix(prefix)?))) {
                    Some((list, name)) => list.push(name),
                    None => self.metadata.bits.push(name),
                }
            }
            Variable::Counter(count) => self.metadata.counters.0.push((name, *count)),
            Variable::Text(text) => self.metadata.texts.push(Pairs(vec![(name, Text(text))])),
            Variable::Entropy(bits) => self.metadata.entropies.0.push((name, *bits)),
        }
    }
}

/// By [prefix](TRAFFIC_PREFIXES).
#[derive(Default)]
struct Traffic<'a>([Vec<&'a str>; 2]);

impl Serialize for Traffic<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer, "id"?: filled(&self.0[0]), "label"?: filled(&self.0[1]))
    }
}

#[derive(Default)]
struct Metadata<'a> {
    bits: Vec<&'a str>,
    counters: Pairs<'a, u32>,
    texts: Vec<Pairs<'a, Text<'a>>>,
    packet_texts: Vec<Pairs<'a, Text<'a>>>,
    entropies: Pairs<'a, f64>,
}

impl Metadata<'_> {
    fn is_empty(&self) -> bool {
        let Self { bits, counters, texts, packet_texts, entropies } = self;
        bits.len() + counters.0.len() + texts.len() + packet_texts.len() + entropies.0.len() == 0
    }
}

impl Serialize for Metadata<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer,
            "flowbits"?: filled(&self.bits),
            "flowvars"?: filled(&self.texts),
            "flowints"?: filled(&self.counters.0).and(Some(&self.counters)),
            "pktvars"?: filled(&self.packet_texts),
            "entropy"?: filled(&self.entropies.0).and(Some(&self.entropies)),
        )
    }
}

/// An object.
#[derive(Default)]
struct Pairs<'a, T>(Vec<(&'a str, T)>);

impl<T: Serialize> Serialize for Pairs<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

fn filled<T>(list: &[T]) -> Option<&[T]> {
    (!list.is_empty()).then_some(list)
}
