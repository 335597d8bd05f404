//! Finds the kernel's counters and verdicts in the API's messages, by the field names that they are
//! declared with. So neither the daemon nor a client has to list them.

use prost::{Message, Name};
use prost_reflect::{DynamicMessage, MapKey, Value};
pub use sanitizer_abi::counters::{COUNTERS, Count, Counter, Shape, Topic};
use sanitizer_abi::counters::{Tally, VerdictTallies};
pub use sanitizer_abi::{Named, PacketVerdict};

use crate::schema::{descriptor, reflect};
use crate::v1;

/// A `Stats` that has a count for each of [`COUNTERS`], and nothing else.
pub fn stats_with(count: impl Fn(&Counter) -> Count) -> v1::Stats {
    let mut stats = DynamicMessage::new(descriptor::<v1::Stats>());
    for counter in COUNTERS {
        let value = match count(counter) {
            Count::Single(number) => Value::U64(number),
            Count::ByName(numbers) => {
                let entry = |(name, number)| (MapKey::String(name), Value::U64(number));
                Value::Map(numbers.into_iter().map(entry).collect())
            }
        };
        set(&mut stats, counter.field, value);
    }
    stats.transcode_to().expect("a message of its own type")
}

fn set(message: &mut DynamicMessage, path: &str, value: Value) {
    match path.split_once('.') {
        None => message.set_field_by_name(path, value),
        Some((first, rest)) => {
            let inner = message.get_field_by_name_mut(first).and_then(Value::as_message_mut);
            set(inner.expect("every counter is in the API"), rest, value);
        }
    }
}

/// Each of [`COUNTERS`] with its count, but for those in a message that `stats` lacks.
pub fn counts(stats: &v1::Stats) -> Vec<(&'static Counter, Count)> {
    let stats = reflect(stats);
    COUNTERS.iter().filter_map(|counter| Some((counter, get(&stats, counter.field)?))).collect()
}

fn get(message: &DynamicMessage, path: &str) -> Option<Count> {
    if let Some((first, rest)) = path.split_once('.') {
        let inner =
            message.get_field_by_name(first).filter(|_| message.has_field_by_name(first))?;
        return get(inner.as_message()?, rest);
    }
    match &*message.get_field_by_name(path)? {
        Value::Map(numbers) => {
            let entries = numbers.iter().map(|(k, v)| Some((k.as_str()?.to_owned(), v.as_u64()?)));
            entries.collect::<Option<_>>().map(Count::ByName)
        }
        value => value.as_u64().map(Count::Single),
    }
}

/// A message that counts packets by their verdicts.
pub trait ByVerdict: Message + Name + Default {
    /// One that has the totals and each verdict's count, and nothing else.
    fn of(tallies: &VerdictTallies) -> Self {
        let mut message = DynamicMessage::new(descriptor::<Self>());
        let mut set = |field, number| message.set_field_by_name(field, Value::U64(number));
        let Tally { packets, bytes } = tallies.total();
        set("packets", packets);
        set("bytes", bytes);
        set("dropped_bytes", tallies.of(PacketVerdict::Drop).bytes);
        for &verdict in PacketVerdict::ALL {
            set(verdict.participle(), tallies.of(verdict).packets);
        }
        message.transcode_to().expect("a message of its own type")
    }

    /// Each verdict with its packets, in the order of [`PacketVerdict::ALL`].
    fn by_verdict(&self) -> Vec<(PacketVerdict, u64)> {
        let message = reflect(self);
        let packets = |verdict: PacketVerdict| {
            let value = message.get_field_by_name(verdict.participle());
            value.and_then(|it| it.as_u64()).expect("every verdict is in the API")
        };
        PacketVerdict::ALL.iter().map(|&verdict| (verdict, packets(verdict))).collect()
    }
}

impl ByVerdict for v1::Traffic {}
impl ByVerdict for v1::InterfaceTraffic {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::Twin;

    #[test]
    fn every_counter_has_a_field_of_its_own() {
        let count = |counter: &Counter| {
            let number = COUNTERS.iter().position(|it| it.metric == counter.metric).unwrap() as u64;
            match counter.shape {
                Shape::Single { .. } => Count::Single(number),
                Shape::ByName { .. } => Count::ByName([("name".into(), number)].into()),
            }
        };
        let read = counts(&stats_with(count)).into_iter().map(|(_, count)| count);
        assert_eq!(Vec::from_iter(read), Vec::from_iter(COUNTERS.iter().map(count)));
    }

    #[test]
    fn every_verdict_has_a_value_and_its_fields() {
        let packets = |verdict: PacketVerdict| verdict.number() as u64;
        let tallies = VerdictTallies::from_fn(|it| Tally { packets: packets(it), bytes: 0 });
        let expected = Vec::from_iter(PacketVerdict::ALL.iter().map(|&it| (it, packets(it))));
        assert_eq!(v1::Traffic::of(&tallies).by_verdict(), expected);
        assert_eq!(v1::InterfaceTraffic::of(&tallies).by_verdict(), expected);
    }
}
