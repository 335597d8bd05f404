//! An event as bytes: a header with what filters ask about, and then its line of EVE.
//!
//! The journal keeps these bytes, so a change of their layout needs another `journal::FORMAT`.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use serde::Serialize;

use super::eve;
use super::position::{Lane, PerLane, Position};

// Where each field of the header begins. Numbers are little-endian. The type's name, the
// interface's name and the line follow the header.
const LINE_LENGTH: usize = 0;
const TYPE_LENGTH: usize = 4;
const INTERFACE_LENGTH: usize = 5;
const ALERT_COUNT: usize = 6;
const RECORD_COUNT: usize = 14;
const NANOSECONDS: usize = 22;
const SID: usize = 30;
const PROTOCOL: usize = 34;
/// Each end has its IP version or 0, its address as IPv6, and its port.
const ENDS: [usize; 2] = [35, 54];
const HEADER_BYTES: usize = 73;

/// What is known of an event without parsing its line.
#[derive(Clone, Copy, Default)]
pub struct Header<'a> {
    pub type_name: &'a str,
    /// Since 1970.
    pub time: Duration,
    pub interface: &'a str,
    pub protocol: u8,
    /// The source and the destination.
    pub ends: Option<[SocketAddr; 2]>,
    /// 0 unless it is an alert.
    pub sid: u32,
}

/// Replaces what `buffer` holds with an entry that is not yet [numbered](number).
pub fn encode(buffer: &mut Vec<u8>, header: &Header, line: &impl Serialize) {
    let [type_name, interface] = [header.type_name, header.interface]
        .map(|name| &name.as_bytes()[..name.len().min(u8::MAX.into())]);
    buffer.clear();
    buffer.resize(HEADER_BYTES, 0);
    buffer.extend_from_slice(type_name);
    buffer.extend_from_slice(interface);
    let start = buffer.len();
    eve::append_line(buffer, line);

    let line_length = (buffer.len() - start) as u32;
    put(buffer, LINE_LENGTH, line_length.to_le_bytes());
    buffer[TYPE_LENGTH] = type_name.len() as u8;
    buffer[INTERFACE_LENGTH] = interface.len() as u8;
    put(buffer, NANOSECONDS, (header.time.as_nanos() as u64).to_le_bytes());
    put(buffer, SID, header.sid.to_le_bytes());
    buffer[PROTOCOL] = header.protocol;
    for (end, at) in header.ends.into_iter().flatten().zip(ENDS) {
        let (version, address) = match end.ip() {
            IpAddr::V4(address) => (4, address.to_ipv6_mapped()),
            IpAddr::V6(address) => (6, address),
        };
        buffer[at] = version;
        put(buffer, at + 1, address.octets());
        put(buffer, at + 17, end.port().to_le_bytes());
    }
}

pub fn number(entry: &mut [u8], counts: PerLane<u64>) {
    put(entry, ALERT_COUNT, counts.alerts.to_le_bytes());
    put(entry, RECORD_COUNT, counts.records.to_le_bytes());
}

fn put<const N: usize>(entry: &mut [u8], at: usize, field: [u8; N]) {
    entry[at..at + N].copy_from_slice(&field);
}

fn get<const N: usize>(header: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
    *header[at..].first_chunk().expect("the field lies in the header")
}

/// One encoded event. Only what every reader needs is decoded at once.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub lane: Lane,
    pub position: Position,
    /// With its line feed.
    pub line: &'a [u8],
    header: &'a [u8; HEADER_BYTES],
    names: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Takes the first entry off `bytes`.
    pub fn split_off(bytes: &mut &'a [u8], run: u64, lane: Lane) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk()?;
        let names = usize::from(header[TYPE_LENGTH]) + usize::from(header[INTERFACE_LENGTH]);
        let (names, rest) = rest.split_at_checked(names)?;
        let line;
        (line, *bytes) =
            rest.split_at_checked(u32::from_le_bytes(get(header, LINE_LENGTH)) as usize)?;
        let counts = PerLane {
            alerts: u64::from_le_bytes(get(header, ALERT_COUNT)),
            records: u64::from_le_bytes(get(header, RECORD_COUNT)),
        };
        Some(Self { lane, position: Position { run, counts }, line, header, names })
    }

    /// The place in front of the event.
    pub fn start(&self) -> Position {
        let mut position = self.position;
        position.counts[self.lane] = position.counts[self.lane].saturating_sub(1);
        position
    }

    pub fn header(&self) -> Header<'a> {
        let header = self.header;
        let (type_name, interface) = self.names.split_at(header[TYPE_LENGTH].into());
        let end = |at: usize| {
            let address = Ipv6Addr::from(get::<16>(header, at + 1));
            let address = if header[at] == 4 { address.to_canonical() } else { address.into() };
            SocketAddr::new(address, u16::from_le_bytes(get(header, at + 17)))
        };
        Header {
            type_name: str::from_utf8(type_name).unwrap_or_default(),
            time: Duration::from_nanos(u64::from_le_bytes(get(header, NANOSECONDS))),
            interface: str::from_utf8(interface).unwrap_or_default(),
            protocol: header[PROTOCOL],
            ends: (header[ENDS[0]] != 0).then(|| ENDS.map(end)),
            sid: u32::from_le_bytes(get(header, SID)),
        }
    }
}

#[test]
fn an_entry_reads_back_and_a_part_of_one_does_not() {
    let ends = ["192.0.2.1:80", "[::ffff:192.0.2.2]:65535"].map(|end| end.parse().unwrap());
    let (time, counts) = (Duration::new(1_700_000_000, 9), PerLane { alerts: 3, records: 1 << 40 });
    let header =
        Header {
            type_name: "alert", time, interface: "é0", protocol: 6, ends: Some(ends), sid: 7
        };
    let mut bytes = Vec::new();
    encode(&mut bytes, &header, &[1, 2]);
    number(&mut bytes, counts);

    let entry = Entry::split_off(&mut &bytes[..], 5, Lane::Alerts).unwrap();
    assert_eq!((entry.position, entry.line), (Position { run: 5, counts }, &b"[1,2]\n"[..]));
    let read = entry.header();
    assert_eq!((read.type_name, read.time, read.interface), ("alert", time, "é0"));
    assert_eq!((read.protocol, read.ends, read.sid), (6, Some(ends), 7));
    assert!(
        (0..bytes.len()).all(|cut| Entry::split_off(&mut &bytes[..cut], 5, Lane::Alerts).is_none())
    );
}
