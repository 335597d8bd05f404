//! Rules in a `.tar.gz`.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use sanitizer_signatures::limits::{ARCHIVE_BYTES, FILE_BYTES};
use sanitizer_signatures::{Source, Variables, files, load};
use tar::{EntryType, Header};

use crate::{refusals, rule, sids};

/// The name is put in by hand, since `tar` refuses to write one that leads outside.
fn header(name: &str, kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

fn gzipped(mut content: impl Read) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    io::copy(&mut content, &mut packer).and_then(|_| packer.flush()).unwrap();
    packer.finish().unwrap()
}

fn archive(members: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, text) in members {
        builder
            .append(&header(name, EntryType::Regular, text.len() as u64), text.as_bytes())
            .unwrap();
    }
    gzipped(&builder.into_inner().unwrap()[..])
}

fn unpack(bytes: &[u8], mut room: u64) -> Result<Vec<Source>, String> {
    files::unpack("a.tgz".into(), bytes, &mut room).map_err(|problem| problem.to_string())
}

#[test]
fn rules_classes_and_lists_are_taken_and_the_rest_is_not() {
    let listed = rule("classtype:lab; dns.query; dataset:isset,bad,type string,load lists/bad;");
    let bytes = archive(&[
        ("./rules/lists/bad", "a.example"),
        ("./rules/a.rules", &listed),
        ("./rules/._a.rules", "\0\x05"),
        ("./rules/sid-msg.map", "1 || a"),
        ("./rules/suricata-open.yaml", "vars: {address-groups: {HOME_NET: any}}"),
        ("./so_rules/b.rules", &rule("gid:3;")),
        ("./etc/classification.config", "config classification: lab,From the lab,4"),
    ]);
    let sources = unpack(&bytes, FILE_BYTES).unwrap();
    let names = Vec::from_iter(sources.iter().map(|source| &source.name["a.tgz/".len()..]));
    assert_eq!(names, ["etc/classification.config", "rules/a.rules", "rules/lists/bad"]);
    let loaded = load(&sources, &Variables::default());
    assert_eq!((sids(&loaded), refusals(&loaded)), (vec![1], vec![]));
    assert_eq!((loaded.signatures[0].priority, loaded.lists[0].counts().listed), (4, 1));
    assert_eq!(*unpack(&gzipped(listed.as_bytes()), FILE_BYTES).unwrap()[0].text, listed);
}

#[test]
fn a_bad_archive_is_refused_whole() {
    let good = archive(&[("a.rules", &rule("").repeat(100))]);
    let alone =
        |header: Header, bytes| gzipped(header.as_bytes().chain(io::repeat(b'a').take(bytes)));
    let mut damaged = good.clone();
    damaged[good.len() - 6] ^= 1;
    for (bytes, cause) in [
        (good[..good.len() - 4].to_vec(), "cut short"),
        (damaged, "cannot be unpacked"),
        (archive(&[("README", "a")]), "no *.rules file"),
        (archive(&[("a.rules", ""), ("../b.rules", "")]), "leads out of the archive"),
        (archive(&[("/etc/a.rules", "")]), "leads out of the archive"),
        (archive(&[("a.rules", "\0")]), "its member a.rules: line 1 has a NUL"),
        (alone(header("a.rules", EntryType::Symlink, 0), 0), "it is a link"),
        (alone(header("big", EntryType::Regular, ARCHIVE_BYTES + 1), 0), "over the limit"),
        (alone(header("name", EntryType::GNULongName, 1 << 30), 4 << 20), "more than its headers"),
    ] {
        let refusal = unpack(&bytes, FILE_BYTES).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(unpack(&good, 1000).unwrap_err().contains("larger than the limit"));
}
