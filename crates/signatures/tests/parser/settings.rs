//! The variables of a `suricata.yaml`.

use std::fs;

use sanitizer_signatures::{Variables, files};
use tempfile::TempDir;

/// The first file is read, and may include the others.
fn read(texts: &[(&str, &str)], assignments: &[String]) -> Result<Variables, String> {
    let folder = TempDir::new().unwrap();
    texts.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let sources = files::read(&[folder.path().join(texts[0].0)]).map_err(|it| it.to_string())?;
    assert!(!sources[0].text.contains("secret"));
    Variables::with_sources(&sources, assignments).map_err(|error| error.to_string())
}

#[test]
fn variables_come_from_the_file_and_its_includes_and_then_from_var() {
    let main = r#"%YAML 1.1
---
outputs:
  - eve-log: {redis: {password: secret}, include: nothing.yaml}
lab: &lab "10.9.0.0/16"
vars:
  address-groups:
    HOME_NET: "[192.0.2.0/24, $DMZ]"
    EXTERNAL_NET: "!$HOME_NET"
    DNS_SERVERS:
      - 192.0.2.53
      - [ "2001:db8::53", *lab ]
  port-groups: !include ports.yaml
include: dmz.yaml
include:
  - later.yaml
"#;
    let texts = [
        ("suricata.yaml", main),
        ("ports.yaml", "%YAML 1.1\n---\nHTTP_PORTS: 8080\nSSH_PORTS: 22\nFTP_PORTS: 20:21"),
        ("dmz.yaml", "\u{feff}vars:\r\n  address-groups:\r\n    DMZ: 10.1.0.0/16\r\n"),
        ("later.yaml", "vars.port-groups.SSH_PORTS: '2222'"),
    ];
    let assignments = ["HTTP_PORTS=81".into(), "SQL_SERVERS=$DMZ".into()];
    let expected = Variables::new([
        "HOME_NET=[192.0.2.0/24, $DMZ]",
        "EXTERNAL_NET=!$HOME_NET",
        "DNS_SERVERS=[192.0.2.53,[2001:db8::53,10.9.0.0/16]]",
        "DMZ=10.1.0.0/16",
        "SQL_SERVERS=$DMZ",
        "HTTP_PORTS=81",
        "SSH_PORTS=2222",
        "FTP_PORTS=20:21",
    ]);
    assert_eq!(read(&texts, &assignments).unwrap(), expected.unwrap());
}

#[test]
fn each_mistake_is_named() {
    let group = |line: &str| format!("vars:\n  address-groups:\n    {line}\n");
    for (text, cause) in [
        (group("EXTERNAL_NET: !$HOME_NET"), "in quotes if they have a \"!\""),
        (group("HOME_NET:"), "\"HOME_NET\" has no value"),
        (group("HOME_NET: 10.0.0.256"), "variable HOME_NET"),
        (group("HOME_NET: \"10.0.0.1"), "it is not YAML"),
        ("outputs: []".into(), "no address-groups or port-groups"),
        ("include: a.yaml".into(), "includes itself"),
        ("include: b.yaml".into(), "b.yaml: No such file"),
        ("[".repeat(100) + &"]".repeat(100), "nested too deeply"),
    ] {
        let refusal = read(&[("a.yaml", &text)], &[]).unwrap_err();
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
}
