//! Finds test data. Public data is not in the repository, because its licences differ.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use pcap_parser::{Block, PcapBlockOwned, PcapError};

/// A path from the top of the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// The files of one folder of public data. If it is missing there are none, and CI fails.
pub fn public(folder: &str) -> Vec<PathBuf> {
    let root = std::env::var_os("SANITIZER_TEST_DATA")
        .map_or(in_repository("../shared/data"), PathBuf::from);
    let folder = root.join(folder);
    let Ok(entries) = folder.read_dir() else {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", folder.display());
        // Written past the test harness, which would hide it.
        let note = format!("skipped: {} is missing; set SANITIZER_TEST_DATA\n", folder.display());
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
        return Vec::new();
    };
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty(), "{} is empty", folder.display());
    files.sort();
    files
}

/// The public captures of ordinary traffic.
pub fn captures() -> Vec<PathBuf> {
    let mut files = public("captures");
    files.retain(|path| path.extension().is_some_and(|it| it == "pcap" || it == "pcapng"));
    files
}

/// The frames of a pcap or pcapng file.
pub fn frames(capture: &Path) -> Vec<Vec<u8>> {
    frames_in(File::open(capture).unwrap())
}

pub fn frames_in(capture: impl Read + Send) -> Vec<Vec<u8>> {
    read_frames(capture).expect("a capture is damaged")
}

/// Those of a public case. Some of their captures are damaged, and give none.
pub fn frames_of_case(case: &Path) -> Vec<Vec<u8>> {
    read_frames(File::open(case.join("input.pcap")).unwrap()).unwrap_or_default()
}

fn read_frames(capture: impl Read + Send) -> Option<Vec<Vec<u8>>> {
    let mut reader = pcap_parser::create_reader(1 << 20, capture).unwrap();
    let mut frames = Vec::new();
    loop {
        match reader.next() {
            Ok((length, block)) => {
                match block {
                    PcapBlockOwned::Legacy(record) => frames.push(record.data.to_vec()),
                    PcapBlockOwned::NG(Block::EnhancedPacket(block)) => {
                        frames.push(block.data[..block.caplen as usize].to_vec());
                    }
                    _ => {}
                }
                reader.consume(length);
            }
            Err(PcapError::Incomplete(_)) => reader.refill().unwrap(),
            Err(PcapError::Eof) => return Some(frames),
            Err(_) => return None,
        }
    }
}
