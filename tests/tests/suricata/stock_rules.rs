//! What suricata-update makes of ET Open, with the rules that come with Suricata, must load.

use std::fs;
use std::process::Command;

use sanitizer_tests::data;
use sanitizer_tests::program::{built, run, suricata_home, suricata_settings};
use tempfile::TempDir;

/// Writes `rules/suricata.rules` in a folder.
fn update(folder: &TempDir, rules: &std::path::Path) {
    let (home, settings) = (suricata_home(), suricata_settings());
    let archive = folder.path().join("rules.tar.gz");
    run(Command::new("tar").arg("-czf").arg(&archive).arg("-C").arg(rules).arg(".")).ok();
    let own = format!("dist-rule-directory: {}\n", settings.join("rules").display());
    fs::write(folder.path().join("update.yaml"), own).unwrap();
    let mut command = Command::new("/usr/bin/python3");
    command.current_dir(folder).env("PYTHONPATH", home.join("usr/lib/python3/dist-packages"));
    command.arg(home.join("usr/bin/suricata-update"));
    command.args("--config update.yaml --data-dir . --no-test --no-reload".split(' '));
    command.arg("--suricata").arg(home.with_file_name("bin/suricata"));
    command.arg("--suricata-conf").arg(settings.join("suricata.yaml"));
    run(command.arg(format!("--url=file://{}", archive.display()))).ok();
}

/// Whether a rule is for a protocol that has no parser here, or has Lua.
fn is_excused(rule: &str) -> bool {
    const PARSED: &str = "ip ipv4 ipv6 pkthdr tcp tcp-pkt tcp-stream udp icmp http http1 dns tls ssh smtp pop3 ftp smb dcerpc krb5 \
        http2 doh2 websocket mdns quic";
    const UNPARSED_KEYWORDS: [&str; 1] = ["lua"];
    let has = |keyword: &&str| rule.contains(&format!("; {keyword}"));
    !PARSED.split(' ').any(|protocol| rule.split(' ').nth(1) == Some(protocol))
        || UNPARSED_KEYWORDS.iter().any(has)
}

#[test]
fn the_output_of_suricata_update_loads_strictly() {
    let Some(rules) = data::public("rules").into_iter().find(|it| it.ends_with("et-open")) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    update(&folder, &rules);
    let path = folder.path().join("rules/suricata.rules");
    let check = |arguments: &[&str]| {
        let mut command = Command::new(built("sanctl"));
        run(command.args(["check", "-o", "json", "--signatures"]).arg(&path).args(arguments))
    };
    let (text, report) = (fs::read_to_string(&path).unwrap(), check(&[]).json());
    let mut lines = Vec::from_iter(text.lines());
    for refused in report["refused"].as_array().unwrap() {
        let rule = std::mem::take(&mut lines[refused["line"].as_u64().unwrap() as usize - 1]);
        assert!(is_excused(rule), "{refused}");
    }
    assert!(text.contains("SURICATA STREAM") && report["loaded"].as_u64() > Some(37_000));
    fs::write(&path, lines.join("\n")).unwrap();
    check(&["--strict"]).ok();
}
