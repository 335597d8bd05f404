//! A list of addresses. What is read is searched rightly, and is the same in each form it takes.

use std::sync::Arc;

use sanitizer_lists as lists;
use sanitizer_policy::sets::{Entries, Entry, List, SetId};

use super::{Target, assert_printable, seeds, with_crlf};

pub const LISTS: Target = Target { name: "lists", check, seeds };

fn read(file: &[u8], skip_bad: bool) -> Option<List> {
    let mut entries = Entries::default();
    let report = lists::read(file, skip_bad, &mut entries).map_err(assert_printable).ok()?;
    report.notes().chain(report.cut_off.clone()).for_each(assert_printable);
    Some(entries.finish())
}

fn check(input: &[u8]) -> bool {
    let (strict, lenient) = (read(input, false), read(input, true));
    assert!(strict.is_none() || strict == lenient);
    if let Some(saved) = with_crlf(input) {
        assert_eq!(read(&saved, true), lenient);
    }
    let Some(list) = lenient else { return false };

    let text: String = list.iter().map(|entry| format!("{entry}\n")).collect();
    assert_eq!(read(text.as_bytes(), false).as_ref(), Some(&list), "{text}");
    assert_eq!(List::from_bytes(&list.to_bytes(), list.digest()).as_ref(), Some(&list));
    let mut unpacked = Entries::default();
    unpacked.unpack(&list.pack(0..list.len())).unwrap();
    assert_eq!(unpacked.finish(), list);

    let holes: List = list.iter().step_by(2).flat_map(Entry::prefixes).map(Entry::from).collect();
    let rest = list.without(&holes);
    for address in list.iter().take(100).flat_map(|entry| [entry.first(), entry.last()]) {
        let holder =
            |list: &List| list.iter().find(|it| (it.first()..=it.last()).contains(&address));
        assert_eq!(list.find(address.into()), holder(&list));
        assert_ne!(holder(&rest).is_some(), holder(&holes).is_some(), "{address}");
    }
    sanitizer_compiler::set_table(SetId::of("owner", "name"), &[Arc::new(list)]);
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let plain = [
        "# A list\n192.0.2.0/24 ; SBL1\n2001:db8::/32\n::1\n0.0.0.0/1\n",
        "192.0.2.1-192.0.2.9\n192.0.2.5 - 192.0.2.77\n2001:db8::1-2001:db8::ff:0\n",
        "192.0.2.1 10\n198.51.100.0 255.255.255.0\n203.0.113.0\t203.0.113.255\n",
        "A banner\n\"date\",\"ip\",\"port\"\n\"2026-01-01\",\"192.0.2.1\",443\n",
        "start,end,country\n192.0.2.1,192.0.2.9,ZZ\n",
        "{\"cidr\": \"192.0.2.0/24\", \"sblid\": \"1\"}\n{\"type\": \"metadata\", \"records\": 1}\n",
        "{\"version\": \"1.2.3.4\", \"a\": [{\"start\": \"192.0.2.1\", \"end\": \"192.0.2.9\"}],\n\"b\": [[\"10.0.0.0\", 8], \"::1\"]}",
        "network;prefix_length;note\n::ffff:192.0.2.0;120;\"two\nlines\"\n",
        "a|ZZ|ipv4|192.0.2.0|256|20260101|allocated\n",
        "set bad { /* a */\n elements = { 192.0.2.1, 10.0.0.0/8 }\n}\ndeny ip 192.0.2.0 0.0.0.255 any comment \"a\"\n",
        "A name:192.000.002.000-192.000.002.009\n[2001:db8::1]:443\nhttp://192.0.2[.]1/a\n10.1.*.*\n",
        "create bad hash:net\nadd bad 192.0.2.0/24 timeout 5\n",
    ];
    let utf16 = "\u{feff}192.0.2.1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    plain.map(Vec::from).into_iter().chain([seeds::gzip(plain[0].as_bytes()), utf16]).collect()
}
