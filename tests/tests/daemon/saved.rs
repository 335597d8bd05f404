//! Each kind of file, in each way that editors save it, gives the clean file's result or names the cause.

use std::fs;
use std::process::Command;

use sanitizer_policy::json;
use sanitizer_signatures::{Source, Variables, files, load};
use sanitizer_tests::daemon::Daemon;
use sanitizer_tests::hosts::Host;
use sanitizer_tests::program::{Finished, built, run};

use crate::credentials::{ADDRESS, secured_daemon};

type Save = fn(&str) -> Vec<u8>;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

const WAYS: [(&str, Save); 12] = [
    ("CRLF", |text| text.replace('\n', "\r\n").into()),
    ("CR", |text| text.replace('\n', "\r").into()),
    ("a mark", |text| format!("\u{feff}{text}").into()),
    ("PowerShell", |text| {
        utf16(&format!("\u{feff}{text}").replace('\n', "\r\n"), u16::to_le_bytes)
    }),
    ("big UTF-16", |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
    ("bare UTF-16", |text| utf16(text, u16::to_le_bytes)),
    ("Windows-1252", |text| text.chars().map(|it| u8::try_from(it).unwrap()).collect()),
    ("stray spaces", |text| format!("\n  {}", text.replace('\n', " \t\n  ")).into()),
    ("no last newline", |text| text.trim_end().into()),
    ("UTF-32", |text| {
        format!("\u{feff}{text}").chars().flat_map(|it| u32::from(it).to_le_bytes()).collect()
    }),
    ("UTF-16 appended", |text| [text.into(), utf16("more\r\n", u16::to_le_bytes)].concat()),
    ("cut UTF-16", |text| {
        utf16(&format!("\u{feff}{text}"), u16::to_le_bytes).split_last().unwrap().1.into()
    }),
];

const NOT_TEXT: [(&str, &str); 4] = [
    ("UTF-32", "NUL byte"),
    ("bare UTF-16", "NUL byte"),
    ("UTF-16 appended", "NUL byte"),
    ("cut UTF-16", "begins as UTF-16"),
];
const ONLY_UNICODE: (&str, &str) = ("Windows-1252", "is not UTF-8");

/// `refused` has the ways besides [`NOT_TEXT`] that must fail, with words of the message.
fn try_each_way(
    clean: &str,
    refused: &[(&str, &str)],
    read: impl Fn(&[u8]) -> Result<String, String>,
) {
    let expected = read(clean.as_bytes()).unwrap();
    for (way, save) in WAYS {
        let outcome = read(&save(clean));
        match refused.iter().chain(&NOT_TEXT).find(|(name, _)| *name == way) {
            None => assert_eq!(outcome.as_ref(), Ok(&expected), "{way}: {clean}"),
            Some((_, words)) => {
                assert!(outcome.as_ref().is_err_and(|it| it.contains(words)), "{way}: {outcome:?}");
            }
        }
    }
}

fn outcome(finished: Finished) -> Result<String, String> {
    if finished.status == Some(0) { Ok(finished.stdout) } else { Err(finished.stderr) }
}

const POLICY: &str = r#"{"version": "1",
"rules": [{"name": "Zürich", "src": "192.0.2.0/24", "action": "drop"}]}
"#;

#[test]
fn policies_and_lists_by_name_and_on_standard_input() {
    let (daemon, _client) = Daemon::with_client();
    let list = "# Zürich\n192.0.2.1\n2001:db8::/32\n";
    for (clean, refused, write, show) in [
        (POLICY, &[ONLY_UNICODE][..], "apply -f saved", "get"),
        (POLICY, &[ONLY_UNICODE], "apply -f -", "get"),
        (list, &[], "set load a saved", "set list a"),
        ("city,end,start\nZürich,192.0.2.9,192.0.2.1\n", &[], "set load a -", "set list a"),
    ] {
        try_each_way(clean, refused, |bytes| {
            daemon.write("saved", bytes);
            let mut command = daemon.sanctl_command(&write.split(' ').collect::<Vec<_>>());
            outcome(run(command.stdin(fs::File::open(daemon.path("saved")).unwrap())))?;
            Ok(daemon.sanctl(show).ok())
        });
    }
}

#[test]
fn signatures_and_their_side_files() {
    let clean = [
        ("a.rules", "alert tcp any any -> any 80 (msg:\"Zürich\"; \\\nclasstype:own; sid:1;)\n"),
        ("classification.config", "# Own\nconfig classification: own,Très mal,1\n"),
        ("threshold.config", "# Zürich\nsuppress gen_id 1, \\\nsig_id 1\n"),
    ];
    let read = |saved: [(&str, &[u8]); 3]| {
        let folder = tempfile::tempdir().unwrap();
        saved.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        let sources = files::read(&[&folder]).map_err(|error| error.to_string())?;
        let loaded = load(&sources, &Variables::default());
        let (priority, suppressed) =
            (loaded.signatures[0].priority, &loaded.thresholds.suppressions);
        assert_eq!((priority, suppressed.len(), loaded.refused.len()), (1, 1, 0));
        // A message shows where it had a byte that is not UTF-8.
        Ok(format!("{loaded:?}").replace(['ü', 'è'], "\u{fffd}"))
    };
    let unchanged = clean.map(|(name, text)| (name, text.as_bytes()));
    for (changed, text) in clean {
        try_each_way(text, &[], |bytes| {
            read(unchanged.map(|(name, own)| (name, if name == changed { bytes } else { own })))
        });
    }
    let capitals = [
        ("A.RULES", unchanged[0].1),
        ("Classification.Config", "Config Classification : Own,Très mal,1".as_bytes()),
        ("THRESHOLD.CONF", b"SUPPRESS GEN_ID 1, SIG_ID 1"),
    ];
    assert_eq!(read(capitals), read(unchanged));
}

#[test]
fn a_byte_that_is_not_utf8_refuses_only_what_it_would_change() {
    let rules = b"alert tcp any any -> any any (msg:\"\xe4\"; content:\"a\"; sid:1;) # \xe4\n\
        alert tcp any any -> any any (content:\"\xe4\"; sid:2;)\n\
        alert tcp any any -> any any (pcre:\"/\xe4/\"; sid:3;)\n";
    let source = Source { name: "a.rules".into(), text: files::decode(rules).unwrap() };
    let loaded = load(&[source], &Variables::default());
    assert_eq!(Vec::from_iter(loaded.signatures.iter().map(|it| it.sid)), [1]);
    assert_eq!(Vec::from_iter(loaded.refused.iter().map(|it| it.line)), [2, 3]);
    assert!(loaded.refused.iter().all(|it| it.to_string().contains("is not UTF-8")));

    let daemon = Daemon::on(&Host::create());
    daemon.write("saved", b"# \xe4\ninterface = \"\xe4\"\n");
    let Finished { status, stderr, .. } = daemon.attempt("doctor --config saved");
    assert_eq!(status, Some(2));
    assert!(stderr.contains(":2: interface: it has a byte that is not"), "{stderr}");
    let policy =
        b"{\"version\": \"1\", \"rules\": [{\"description\": \"\xe4\", \"action\": \"drop\"}]}";
    assert_eq!(json::read_file(&policy[..]).unwrap().rules.len(), 1);
}

#[test]
fn settings_and_the_policy_of_sansock() {
    let daemon = Daemon::on(&Host::create());
    let settings = "# Zürich\nephemeral = true\ninterface = \"absent0\"\n";
    try_each_way(settings, &[("CR", "carriage return")], |bytes| {
        daemon.write("saved", bytes);
        let report = daemon.attempt("doctor --config saved");
        report.stdout.find("absent0").map(|_| String::new()).ok_or(report.stderr)
    });
    try_each_way(POLICY, &[ONLY_UNICODE], |bytes| {
        daemon.write("saved", bytes);
        let mut command = Command::new(built("sansock"));
        command.args("--listen udp:127.0.0.1:7000 --policy saved -- echo started".split(' '));
        daemon.host.enter(|| outcome(run(command.current_dir(daemon.path("")))))
    });
}

#[test]
fn the_credentials_of_both_ends() {
    let (daemon, authority) = secured_daemon();
    authority.install(&daemon, "admin");
    daemon.write("token", "admin-token\n");
    fs::copy(daemon.path("ca.pem"), daemon.path("trusted.pem")).unwrap();
    let not_pem = NOT_TEXT.map(|(way, _)| (way, "in PEM"));
    let certified = "--cert admin.pem --key admin.key";
    for (names, refused, flags) in [
        (&["token"][..], &[][..], "--token-file token"),
        (&["trusted.pem", "admin.pem", "admin.key"], &not_pem, certified),
        (&["ca.pem", "server.pem", "server.key"], &not_pem, certified),
        (&["access.json"], &[], certified),
    ] {
        for name in names {
            let clean = fs::read_to_string(daemon.path(name)).unwrap();
            try_each_way(&clean, refused, |bytes| {
                let logged = daemon.log().len();
                // A new file has a new stamp, however coarse the clock.
                daemon.write("new", bytes);
                fs::rename(daemon.path("new"), daemon.path(name)).unwrap();
                let call = format!("get --server https://{ADDRESS} --ca trusted.pem {flags}");
                let answer = daemon.host.enter(|| outcome(daemon.sanctl(&call)));
                // The daemon goes on with the files before, and only says that these are bad.
                let log = daemon.log().split_off(logged);
                if log.contains("cannot reload") { Err(log) } else { answer }
            });
            daemon.write(name, clean);
        }
    }
}
