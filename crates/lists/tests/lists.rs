//! Lists of addresses, in each form in which they are published.

use std::io::Write;
use std::net::Ipv4Addr;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sanitizer_abi::limits::MAX_LIST_ENTRIES;
use sanitizer_lists::{self as lists, Error, Length};
use sanitizer_policy::json::read_policy;
use sanitizer_policy::sets::Entries;

fn read(bytes: impl AsRef<[u8]>, skip_bad: bool) -> Result<String, Error> {
    let mut entries = Entries::default();
    lists::read(bytes.as_ref(), skip_bad, &mut entries)?;
    Ok(entries.finish().iter().map(|entry| entry.to_string()).collect::<Vec<_>>().join(" "))
}

#[track_caller]
fn assert_reads(bytes: impl AsRef<[u8]>, expected: &str) {
    assert_eq!(read(bytes, false).unwrap(), expected);
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

#[test]
fn an_entry_a_line_with_comments() {
    assert_reads(
        "#\n# A netset\n\n192.0.2.0/24\n 198.51.100.7 # one\n2001:DB8::/32",
        "192.0.2.0/24 198.51.100.7 2001:db8::/32",
    );
    assert_reads(
        "; A \"list\n192.0.2.0/24 ; SBL1\n203.0.113.0/25;SBL2\n",
        "192.0.2.0/24 203.0.113.0/25",
    );
}

#[test]
fn json_lines_with_a_closing_record() {
    let text = r#"{"cidr":"192.0.2.0/24","sblid":"SBL1; #1","rir":"x"}
        {"cidr":"2001:db8::/32"}
        {"type":"metadata","timestamp":1,"records":2}"#;
    assert_reads(text, "192.0.2.0/24 2001:db8::/32");
}

#[test]
fn a_closing_record_must_be_there_and_count_right() {
    let record = "{\"cidr\":\"192.0.2.0/24\",\"sblid\":\"SBL1\"}\n";
    let closed = |count| format!("{record}{{\"type\":\"metadata\",\"records\":{count}}}\n");
    assert_reads(closed(1).repeat(2), "192.0.2.0/24");
    for (text, words) in [
        (closed(2), "line 2: it closes a list of 2 records, but 1 came"),
        (format!("{record}{}", closed(1)), "line 3: it closes a list of 1 records, but 2 came"),
        (format!("{}{record}", closed(1)), "line 3: no closing record"),
        (format!("{record}{{\"type\":\"metadata\",}}\n"), "line 2: "),
    ] {
        let error = read(&text, false).unwrap_err().to_string();
        assert!(error.starts_with(words), "{error}");
        assert_eq!(read(&text, true).unwrap(), "192.0.2.0/24");
    }
}

#[test]
fn banners_and_headers_are_named_and_comments_are_not() {
    let text = "# A feed\nhost,score\n\nexample.org,5\n192.0.2.1,3\n";
    let skipped = lists::read(text.as_bytes(), false, &mut Entries::default()).unwrap();
    assert_eq!(
        skipped.notes().collect::<Vec<_>>(),
        [
            r#"skipped line 2: "host,score" is taken for a banner or a header"#,
            r#"skipped line 4: "example.org,5" is taken for a banner or a header"#,
        ]
    );
}

#[test]
fn an_address_with_further_columns() {
    assert_reads(
        "# IP\tlists\n192.0.2.1\t10\n192.0.2.9  3 - seen 1.1.1.1\n192.0.2.20 - a scanner",
        "192.0.2.1 192.0.2.9 192.0.2.20",
    );
    assert_reads(
        "192.0.2.0\t192.0.2.255\t24\n10.0.0.0 255.0.0.0\n1.1.1.1,seen,9.9.9.9",
        "1.1.1.1 10.0.0.0/8 192.0.2.0/24",
    );
}

#[test]
fn csv_with_a_header_or_a_banner() {
    let rows =
        "\"2026-01-01 10:00:00\",\"a, b; #c\",\"192.0.2.1\",443\n\"x\",\"\",\"2001:db8::1\",80\n";
    for start in [
        "",
        "#####\n# Feed\n#####\n",
        "\"seen\",\"note\",\"dst_ip\",\"port\"\n",
        "A feed, v2.1\nseen,note,ip,port\n",
    ] {
        assert_reads(format!("{start}{rows}"), "192.0.2.1 2001:db8::1");
    }
    assert_reads("ip_address\n192.0.2.1\n", "192.0.2.1");
    assert_reads("ip;score\n192.0.2.1;3\n", "192.0.2.1");
    assert_reads("seen;ip\ntoday;192.0.2.1\n;;\n,,\n", "192.0.2.1");
    assert_reads("start_ip,end_ip,country\n192.0.2.1,192.0.2.9,ZZ\n", "192.0.2.1-192.0.2.9");
}

#[test]
fn ranges_duplicates_overlaps_and_host_bits() {
    assert_reads(
        "192.0.2.1-192.0.2.9\n192.0.2.5 - 192.0.2.20 x\n192.0.2.3\n10.1.2.3/8\n10.0.0.0/8\n::1-::2",
        "10.0.0.0/8 192.0.2.1-192.0.2.9 192.0.2.5-192.0.2.20 ::1-::2",
    );
}

#[test]
fn the_output_of_ipset_save() {
    let text = "create bad hash:net family inet hashsize 1024 maxelem 65536\n\
        add bad 192.0.2.0/24\nadd bad 198.51.100.7 timeout 60 comment \"a nomatch b\"\n";
    assert_reads(text, "192.0.2.0/24 198.51.100.7");
}

#[test]
fn gzip_and_what_editors_make_of_a_file() {
    assert_reads([gzip("192.0.2.1\n"), gzip("192.0.2.3\n")].concat(), "192.0.2.1 192.0.2.3");
    let utf16: Vec<_> =
        "\u{feff}192.0.2.1\r\n192.0.2.3".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        &utf16[..],
        b"\xef\xbb\xbf192.0.2.1\r192.0.2.3\r",
        b"# Z\xfcrich\n192.0.2.1\n\xef\xbb\xbf192.0.2.3",
    ] {
        assert_reads(bytes, "192.0.2.1 192.0.2.3");
    }
}

#[test]
fn a_line_that_cannot_be_read_is_named_or_skipped() {
    for (bad, good) in [
        ("192.0.2.256", "10.0.0.1"),
        ("192.0.2.0/33", "10.0.0.1"),
        ("192.0.2.9-192.0.2.1", "10.0.0.1"),
        ("192.0.2.1 - 192.0.2.300", "10.0.0.1"),
        ("example.org", "10.0.0.1"),
        ("@self", "10.0.0.1"),
        ("192.0.2.256,192.0.2.1", "10.0.0.1,a"),
        ("192.0.2.256,a", "10.0.0.1,a"),
        (r#"{"cidr":"192.0."#, r#"{"cidr":"10.0.0.1"}"#),
        (r#"{"error":"rate limited"}"#, r#"{"cidr":"10.0.0.1"}"#),
        ("add bad 192.0.2.0/24 nomatch", "add bad 10.0.0.1"),
    ] {
        for (text, line) in
            [(format!("# x\n{bad}\n{good}"), 2), (format!("{good}\r\n\r\n{bad}"), 3)]
        {
            let error = read(&text, false).unwrap_err().to_string();
            assert!(error.starts_with(&format!("line {line}: ")), "{text}: {error}");
            assert_eq!(read(&text, true).unwrap(), "10.0.0.1", "{text}");
        }
    }
}

#[test]
fn a_failed_download_is_never_a_list() {
    let packed = gzip(&"192.0.2.1\n".repeat(100));
    for (bytes, words) in [
        (&b""[..], "no entries"),
        (b"# only a banner\n", "no entries"),
        (br#"{"type":"metadata"}"#, "no entries"),
        (b"\n<!DOCTYPE html>\n<p>Your address is\n192.0.2.1\n", "web page"),
        (b"Too Many Requests", "line 1"),
        (b"Invalid IP", "line 1"),
        (b"PK\x03\x04\x14\0\0\0", "unpack it"),
        (&packed[..packed.len() - 4], "cut short"),
    ] {
        let error = read(bytes, true).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn an_error_that_names_an_address_is_no_list() {
    let page = "HTTP/1.1 403 Forbidden\r\n\r\n<html>\n<body>Denied, 203.0.113.5\n";
    assert!(matches!(read(page, true), Err(Error::WebPage)));
    assert!(read("Too many requests from your address, 203.0.113.5", false).is_err());
}

#[test]
fn a_range_or_a_mask_is_neither_guessed_nor_dropped() {
    assert_reads("first_seen_ip,reporter\n192.0.2.1,203.0.113.2", "192.0.2.1");
    for text in [
        "start,end\n192.0.2.9,192.0.2.1",
        "start,end\n192.0.2.1,192.0.2.999",
        "192.0.2.0 255.0.255.0",
    ] {
        assert!(matches!(read(text, false), Err(Error::Unclear(_))), "{text}");
    }
}

#[test]
fn the_ends_of_a_range_may_be_in_any_columns() {
    for text in [
        "country,end_ip,start_ip\nZZ,192.0.2.9,192.0.2.1",
        "First IP;Number;Last IP\n192.0.2.1;3221225985;192.0.2.9",
    ] {
        assert_reads(text, "192.0.2.1-192.0.2.9");
    }
    for header in ["low,high", "ip_min,ip_max", "LowerBound,UpperBound", "RangeStart,RangeEnd"] {
        assert_reads(format!("{header}\n192.0.2.1,192.0.2.9"), "192.0.2.1-192.0.2.9");
    }
    for header in ["flow_src,to_ip", "admin_ip,max_ip"] {
        assert_reads(format!("{header}\n192.0.2.1,203.0.113.2"), "192.0.2.1");
    }
    assert_reads("ip,from,to\n192.0.2.1,10.0.0.1,203.0.113.2", "192.0.2.1");
    assert_reads("first_seen_ip,last_seen_ip\n192.0.2.1,203.0.113.2", "192.0.2.1");
}

#[test]
fn a_column_of_addresses_that_is_left_out_is_named() {
    let text = "src,dst\n192.0.2.1,203.0.113.2\n";
    let report = lists::read(text.as_bytes(), false, &mut Entries::default()).unwrap();
    let note = r#"skipped line 1: the addresses under "dst" are not read"#;
    assert_eq!(report.notes().last().unwrap(), note);
}

#[test]
fn lines_are_limited_in_length_and_number() {
    let long = |bytes| format!("::1\r\n{}\n::3", "#".repeat(bytes));
    assert_reads(long(65_536), "::1 ::3");
    assert!(matches!(read(long(65_537), true), Err(Error::LongLine(2))));
    for ending in ["\n", "\r"] {
        assert!(matches!(read(ending.repeat(16_000_001), true), Err(Error::TooManyLines)));
    }
}

#[test]
fn a_full_list_takes_no_further_file() {
    let mut entries = Entries::default();
    let entry = "192.0.2.1".parse().unwrap();
    (0..MAX_LIST_ENTRIES).for_each(|_| entries.push(entry).unwrap());
    assert!(matches!(lists::read(&b"::1"[..], true, &mut entries), Err(Error::TooMany(_))));
}

#[test]
fn the_files_of_a_policy_are_read_no_further_than_a_daemon_can_hold() {
    let addresses = (0..10_000).map(|index| format!("{}\n", Ipv4Addr::from_bits(index)));
    let file: String = addresses.collect();
    let sets: Vec<_> =
        (0..1000).map(|index| format!(r#""s{index:03}": {{"files": "a"}}"#)).collect();
    let mut policy =
        read_policy(&format!(r#"{{"version": "1", "sets": {{{}}}}}"#, sets.join(","))).unwrap();
    let error =
        sanitizer_lists::read_set_files(&mut policy, |_| Ok((file.as_bytes(), Length::Saved)))
            .unwrap_err()
            .to_string();
    assert!(error.starts_with(r#"set "s800""#) && error.ends_with("limit of 8000000"), "{error}");
}

fn cut_off(text: &str) -> Option<String> {
    lists::read(text.as_bytes(), true, &mut Entries::default()).unwrap().cut_off
}

/// Twenty rows, with 100 to 119 in place of `N`.
fn rows(row: &str) -> String {
    (100..120).map(|number| row.replace('N', &number.to_string()) + "\n").collect()
}

#[test]
fn a_last_line_that_is_unlike_the_others_looks_cut_off() {
    for (row, last, words) in [
        ("45.9.N.0/24", "45.9.148.0/2", "far too short"),
        ("45.9.N.0/24", "64.0.0.0/2", "far wider"),
        ("45.9.N.0/24", "45.9.148.0/", "only the beginning"),
        ("45.9.N.0/24", "45.9.148.0", "a bare address"),
        ("45.9.N.0/24", "45.9.148.12", "a bare address"),
        ("45.9.N.0/24\n45.8.N.1", "45.9.148.0", "a bare address"),
        ("45.9.N.0/24", "45.9.14", "only the beginning"),
        ("45.9.N.0/24", "4", "only the beginning"),
        ("2001:db8:N::/48", "2001:db8:200::/4", "far too short"),
        ("2001:db8:N::/48", "2001:db8:200::", "a bare address"),
        ("1.2.3.N", "1.2.3.12", "another digit"),
        ("1.2.N.0-1.2.N.255", "1.2.200.0-1.2.200.25", "ends unlike"),
        ("1.2.N.7\t3", "1.2.200.7", "fewer columns"),
        ("1.2.N.0/24 ; SBLN", "1.2.200.0/24", "fewer columns"),
        ("today,1.2.N.7,443", "today,1.2.200.7", "fewer columns"),
    ] {
        let reason = cut_off(&(rows(row) + last)).unwrap_or_default();
        assert!(reason.contains(words) && reason.contains(last), "{last}: {reason}");
        assert_eq!(cut_off(&format!("{}{last}\n", rows(row))), None, "{last}");
    }
    assert!(cut_off("45.9.148.0/2").is_some());
}

#[test]
fn a_list_that_only_lacks_its_last_line_break_is_whole() {
    for row in ["45.9.N.0/24", "1.2.3.N", "2001:db8:N::/48", "1.2.N.7\t3", "today,1.2.N.7,443"] {
        assert_eq!(cut_off(rows(row).trim_end()), None, "{row}");
    }
    for last in ["224.0.0.0/3", "10.1.2.3/8", "ff00::/8", "# The end", "example.org"] {
        assert_eq!(cut_off(&(rows("45.9.N.0/24") + last)), None, "{last}");
    }
    for text in ["192.0.2.0/24\n198.51.100.7", "0.0.0.0/1\n128.0.0.0/1", "0.0.0.0/0"] {
        assert_eq!(cut_off(text), None, "{text}");
    }
}

#[test]
fn a_cut_in_what_widens_an_address_is_seen() {
    for (header, row, cuts) in [
        ("network,prefix_length\n", "45.9.N.0,24", &["45.9.148.0,2"][..]),
        ("", "45.9.N.0 24", &["45.9.148.0 2", "45.9.148.0 ", "45.9.148.0"]),
        ("", "45.9.N.0,/24", &["45.9.148.0,/2", "45.9.148.0,/", "45.9.148.0,"]),
        ("net;prefix\n", "2001:db8:N::;48", &["2001:db8:200::;4"]),
        ("", "45.9.N.0 255.255.255.0", &["45.9.148.0 2", "45.9.148.0 255", "45.9.148.0 255.255.2"]),
        ("", "45.9.N.0/255.255.255.0", &["45.9.148.0/25"]),
        ("network,netmask\n", "45.9.N.0,255.255.255.0", &["45.9.148.0,2", "45.9.148.0,25"]),
        ("start,end\n", "45.9.N.0,45.9.N.255", &["45.9.148.0,45.9.148.25", "45.9.148.0,"]),
        ("", "45.9.N.0 45.9.N.255", &["45.9.148.0 45.9.148.2", "45.9.148.0 45"]),
        ("start,count\n", "45.9.N.0,256", &["45.9.148.0,2"]),
    ] {
        for (count, cut) in [3, 12].into_iter().flat_map(|it| cuts.iter().map(move |cut| (it, cut)))
        {
            let above: String = rows(row).split_inclusive('\n').take(count).collect();
            let text = format!("{header}{above}{cut}");
            assert!(cut_off(&text).is_some(), "{text}");
        }
    }
}

#[test]
fn no_whole_list_looks_cut_off_without_its_last_line_break() {
    let forms = [
        "A/24,NL,NL-NH,T,Z",
        "A/24,\"T\",Z",
        "A/24;T;Z",
        "A/24\tT\tZ",
        "A/24 | T | Z",
        "H T",
        "H # T, T",
        "A/24 ; T",
        "T:A-E",
        "T, T:A-E",
        "T,H",
        "H,Q,Z",
        "A,E,T",
        "A 24",
        "A 255.255.255.0",
        "deny H; # T",
        "add address=A/24 comment=Q list=bad",
        "-A INPUT -s H -m comment --comment Q -j drop",
    ];
    let texts = ["New York", "Berlin", "Some big Corp", "Bogon"];
    let quoted = ["\"Washington, DC\"", "Berlin", "\"x y\""];
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for form in forms.iter().cycle().take(40 * forms.len()) {
        let count = random.random_range(3..25);
        // The last row's cells are chosen apart from those that all the others share.
        let [usual, last] = [(); 2].map(|()| {
            [&texts[..], &quoted, &["1098", ""]].map(|all| *all.choose(&mut random).unwrap())
        });
        let row = |number: usize| {
            let [text, quote, zip] = if number == count { last } else { usual };
            let cell = |(at, mark): (usize, char)| match mark {
                _ if form[..at].ends_with(|it: char| it.is_alphabetic() || it == '-')
                    && mark != 'E' =>
                {
                    mark.into()
                }
                'A' => format!("45.9.{number}.0"),
                'E' => format!("45.9.{number}.255"),
                'H' => format!("45.9.{number}.7"),
                'T' => text.into(),
                'Q' => quote.into(),
                'Z' => zip.into(),
                _ => String::from(mark),
            };
            form.char_indices().map(cell).collect::<String>()
        };
        let text = (1..=count).map(row).collect::<Vec<_>>().join("\n");
        assert_eq!(cut_off(&text), None, "{text}");
        let list = read(&text, false).unwrap();
        assert_eq!(list.split(' ').count(), count, "{text}");
        assert_eq!(list, read(text + "\n", false).unwrap());
    }
}

fn saved_file_cut_off(text: &str) -> Option<String> {
    let entries = &mut Entries::default();
    lists::read_with_progress(text.as_bytes(), Length::Saved, true, entries, &|_, _| ())
        .unwrap()
        .cut_off
}

#[test]
fn a_saved_file_may_end_in_a_line_that_was_typed() {
    for (row, last) in [
        ("45.9.N.0/24", "198.51.100.7"),
        ("45.9.N.0-45.9.N.255", "198.51.100.7"),
        ("45.9.N.0-45.9.N.255", "198.51.100.1-198.51.100.9"),
        ("1.2.N.7 scanner", "198.51.100.7"),
        ("1.2.N.0/24 ; SBLN", "198.51.100.0/24"),
        ("1.2.N.7,today,scanner", "198.51.100.7"),
        ("today,1.2.N.7,scanner", "today,198.51.100.7"),
        ("add bad 1.2.N.7 timeout 60", "add bad 198.51.100.7"),
        ("1.2.3.N", "1.2.3.5"),
    ] {
        let text = rows(row) + last;
        assert_eq!(saved_file_cut_off(&text), None, "{last}");
        assert!(cut_off(&text).is_some(), "{last}");
    }
}

#[test]
fn a_cut_anywhere_in_a_prefix_is_seen_in_a_stream_and_in_a_saved_file() {
    let last = "45.9.148.0/24";
    for text in (1..last.len()).map(|end| rows("45.9.N.0/24") + &last[..end]) {
        assert!(cut_off(&text).is_some() && saved_file_cut_off(&text).is_some(), "{text}");
    }
    for (row, last) in [
        ("45.9.N.0-45.9.N.255", "45.9.148.0-45.9.148.25"),
        ("today,1.2.N.7,443,a", "today,1.2.200.7"),
        ("deny 1.2.N.7;", "deny 1.2.200.7"),
    ] {
        assert!(saved_file_cut_off(&(rows(row) + last)).is_some(), "{last}");
    }
}

#[test]
fn a_verified_length_leaves_only_the_strong_signs() {
    let verified = |last: &str| {
        let (text, entries) = (rows("45.9.N.0/24") + last, &mut Entries::default());
        let report = lists::read_with_progress(
            text.as_bytes(),
            Length::Verified,
            false,
            entries,
            &|_, _| (),
        );
        report.unwrap().cut_off
    };
    assert_eq!(verified("45.9.148.12"), None);
    assert!(verified("45.9.148.0/2").unwrap().contains("far too short"));
}

#[test]
fn a_banner_that_counts_more_entries_than_came_shows_a_cut() {
    let with = |count: &str| cut_off(&format!("#\n# Entries : {count}\n{}", rows("45.9.N.0/24")));
    assert_eq!(with("1,500 subnets").unwrap(), "its banner counts 1500 entries, but 20 came");
    assert_eq!(with("20 subnets, 5120 unique IPs"), None);
    assert_eq!(with("5120 unique IPs"), None);
}
