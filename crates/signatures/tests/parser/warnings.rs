//! What loads, and cannot do its job.

use crate::load_text;

#[test]
fn files_are_looked_for_where_none_is_seen() {
    for (header, options, is_blind) in [
        ("tcp any any -> any 2049", "", true),
        ("tcp any any -> any 25", "", false),
        ("tcp any any -> any 445", "", false),
        ("ftp any any -> any any", "", false),
        ("smb any any -> any any", "", false),
        ("tcp any $FILE_DATA_PORTS -> any any", "", true),
        ("tcp any any -> any any", "", true),
        ("tcp any any -> any 80", "service:http,smtp;", false),
        ("tcp any 80 -> any 1024:", "", false),
        ("tcp any any -> any any", r#"http.uri; content:"/";"#, false),
        ("http any any -> any any", "", false),
    ] {
        for file in [r#"file.data; content:"a";"#, r#"filename:"a";"#] {
            let loaded = load_text(&format!("alert {header} ({options} {file} sid:7;)"));
            let warnings = loaded.warnings().concat();
            assert_eq!(loaded.signatures.len(), 1);
            assert_eq!(
                warnings.contains("files are not seen in IMAP or NFS"),
                is_blind,
                "{header} {options}"
            );
        }
    }
}

#[test]
fn each_cause_takes_one_line_however_many_have_it() {
    let needy = (10..1000).map(|sid| format!("alert tcp (flowbits:isset,b|c; sid:{sid};)\n"));
    let text = needy.collect::<String>()
        + "alert tcp (flowbits:set,a; sid:1;)
        alert tcp (flowbits:isset,a|b; flowbits:isnotset,c; flowbits:unset,b; sid:2;)
        threshold gen_id 0, sig_id 0, type limit, track by_src, count 1, seconds 60
        threshold gen_id 0, sig_id 0, type limit, track by_dst, count 1, seconds 60
        suppress gen_id 1, sig_id 2
        suppress gen_id 3, sig_id 2";
    let warnings = load_text(&text).warnings();
    let ends = [
        "they need: sid 10, sid 11, sid 12 and 987 more",
        "takes precedence: all signatures",
        "not in force: sid 3:2",
    ];
    assert_eq!(warnings.len(), ends.len(), "{warnings:?}");
    assert!(warnings.iter().zip(ends).all(|(warning, end)| warning.ends_with(end)), "{warnings:?}");
}
