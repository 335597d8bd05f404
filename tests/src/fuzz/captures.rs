//! A capture. Its packets are the same from a pipe, up to any cut, and when written out again.

use std::io::Read;
use std::time::Duration;

use sanitizer_ids::Settings;
use sanitizer_pcapng::{ETHERNET, Packet, Reader, write_interface, write_packet, write_section};

use super::packets::Watcher;
use super::{Target, assert_printable, seeds};

pub const CAPTURES: Target = Target { name: "captures", check, seeds };

/// The time, the length on the wire, and the bytes.
type Record = (Duration, usize, Vec<u8>);

/// Gives a few bytes at a time.
struct Pipe<'a>(&'a [u8]);

impl Read for Pipe<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.by_ref().take(7).read(buffer)
    }
}

/// The packets up to any fault, and whether the end came first.
fn read(capture: impl Read + Send) -> (Vec<Record>, bool) {
    let mut records = Vec::new();
    let end = Reader::new(capture).and_then(|mut reader| {
        while let Some(record) = reader.next_record()? {
            records.push((record.time, record.length, record.bytes));
        }
        Ok(())
    });
    (records, end.map_err(assert_printable).is_ok())
}

fn as_pcapng(records: &[Record]) -> Vec<u8> {
    let mut file = Vec::new();
    write_section(&mut file).and_then(|()| write_interface(&mut file, ETHERNET, "eth0")).unwrap();
    for &(time, length, ref bytes) in records {
        let packet = Packet { interface: 0, time, length: length as u32, bytes, comment: "odd" };
        write_packet(&mut file, &packet).unwrap();
    }
    file
}

fn check(input: &[u8]) -> bool {
    let whole = read(input);
    assert_eq!(read(Pipe(input)), whole);
    let (mut records, _) = whole;
    assert!(records.starts_with(&read(&input[..input.len() / 2]).0));

    let mut watcher = Watcher::with_usual_rules(Settings::default());
    for (time, _, frame) in &records {
        watcher.time = *time;
        watcher.inspect(frame);
    }
    watcher.finish();

    // What is written counts nanoseconds in 64 bits.
    records.retain(|(time, ..)| u64::try_from(time.as_nanos()).is_ok());
    assert_eq!(read(&as_pcapng(&records)[..]), (records.clone(), true));
    !records.is_empty()
}

fn seeds() -> Vec<Vec<u8>> {
    let flows = super::packets::flows().into_iter().map(|it| crate::conversation::capture(&it));
    let pcaps = flows.chain([seeds::file("tests/reference/input.pcap")]);
    pcaps.flat_map(|pcap| [as_pcapng(&read(&pcap[..]).0), pcap]).collect()
}
