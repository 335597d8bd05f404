//! A signature's text, and the URLs of its references.

use crate::{load_files, load_text, refusals, rule, with};

#[test]
fn references_become_urls() {
    let signature = with(
        r#"reference:cve,2021-44228; msg:"reference:url,no"; reference: URL, example.org/a?b=1&c\;d;
           reference:url,http://example.org/; reference:lab,17;"#,
    );
    let expected = [
        "https://cve.mitre.org/cgi-bin/cvename.cgi?name=2021-44228",
        "https://example.org/a?b=1&c;d",
        "http://example.org/",
        "lab,17",
    ];
    assert_eq!(Vec::from_iter(signature.references()), expected);
}

#[test]
fn reference_config_adds_and_replaces_schemes_wherever_it_is_listed() {
    let config = "# schemes\nconfig reference: Lab\thttps://lab.example/\nconfig reference: url http://\nlab";
    let rule = rule("reference:lab,17; reference:url,example.org;");
    let loaded = load_files(&[("a.rules", &rule), ("etc/reference.config", config)]);
    let urls = Vec::from_iter(loaded.signatures[0].references());
    assert_eq!(urls, ["https://lab.example/17", "http://example.org"]);
    let [refusal] = refusals(&loaded).try_into().unwrap();
    assert!(refusal.starts_with("etc/reference.config:4: reference: expected"), "{refusal}");
}

#[test]
fn the_text_is_as_written_with_its_lines_joined() {
    let first = rule("msg:\"Zürich\";");
    let loaded = load_text(&format!("# a\n  {first} \r\nalert ip any any -> any any \\\n(sid:2;)"));
    let texts = Vec::from_iter(loaded.signatures.iter().map(|it| it.text.as_str()));
    assert_eq!(texts, [&first, "alert ip any any -> any any (sid:2;)"]);
}
