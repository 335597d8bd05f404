//! The types of event that can be asked for.

use std::str::FromStr;

use sanitizer_protocols::{AppProtocol, ProtocolSet};
use sanitizer_text::quoted;

/// A choice among EVE's `event_type`s. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventTypes {
    pub alerts: bool,
    /// Of the policy's `log`.
    pub drops: bool,
    pub bans: bool,
    /// One for each flow that ends.
    pub flows: bool,
    /// One for each transaction of these protocols.
    pub transactions: ProtocolSet,
    pub files: bool,
    pub anomalies: bool,
    pub stats: bool,
}

type Switch = fn(&mut EventTypes) -> &mut bool;

const SWITCHES: [(&str, Switch); 7] = [
    ("alert", |it| &mut it.alerts),
    ("drop", |it| &mut it.drops),
    ("ban", |it| &mut it.bans),
    ("flow", |it| &mut it.flows),
    ("fileinfo", |it| &mut it.files),
    ("anomaly", |it| &mut it.anomalies),
    ("stats", |it| &mut it.stats),
];

impl EventTypes {
    pub fn names() -> impl Iterator<Item = &'static str> {
        SWITCHES
            .into_iter()
            .map(|(name, _)| name)
            .chain(recorded().map(|it| it.descriptor().event_type))
    }

    /// Whether packets have to be tracked and parsed even without signatures.
    pub fn needs_packets(self) -> bool {
        self.flows || self.needs_parsers()
    }

    pub fn needs_parsers(self) -> bool {
        self.files || self.anomalies || !self.transactions.is_empty()
    }

    fn add(&mut self, name: &str) -> Result<(), UnknownType> {
        if let Some((_, switch)) = SWITCHES.iter().find(|(known, _)| *known == name) {
            *switch(self) = true;
        } else if let Some(protocol) = recorded().find(|it| it.descriptor().event_type == name) {
            self.transactions = self.transactions.iter().chain([protocol]).collect();
        } else {
            match name {
                "all" => Self::names().try_for_each(|name| self.add(name))?,
                // Its name in Suricata's settings.
                "files" => self.files = true,
                _ => return Err(UnknownType(name.into())),
            }
        }
        Ok(())
    }
}

/// The protocols that have transactions, and a type of record for them.
fn recorded() -> impl Iterator<Item = AppProtocol> {
    AppProtocol::all()
        .filter(|it| !it.descriptor().buffers.is_empty() && !it.descriptor().borrows_records)
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is no type of event; there are {}, and all",
    quoted(.0),
    Vec::from_iter(EventTypes::names()).join(", ")
)]
pub struct UnknownType(String);

/// From names with commas between them.
impl FromStr for EventTypes {
    type Err = UnknownType;

    fn from_str(list: &str) -> Result<Self, UnknownType> {
        let (mut types, list) = (Self::default(), list.to_ascii_lowercase());
        let names = list.trim().trim_end_matches(',').split(',');
        names.map(str::trim).try_for_each(|name| types.add(name))?;
        Ok(types)
    }
}

#[test]
fn a_list_is_read_as_people_type_it() {
    let read = |list: &str| list.parse::<EventTypes>().map_err(|error| error.to_string());
    let transactions = [AppProtocol::named("dns")].into_iter().collect();
    let expected = EventTypes { alerts: true, files: true, transactions, ..Default::default() };
    assert_eq!(read("alert,dns,fileinfo"), Ok(expected));
    assert_eq!(read(" Alert, DNS ,files,"), Ok(expected));
    assert_eq!(read("all"), read(&Vec::from_iter(EventTypes::names()).join(",")));
    assert!(read("alert,htp").unwrap_err().starts_with("\"htp\" is no type of event; there are"));
    assert!(read("").is_err());
}
