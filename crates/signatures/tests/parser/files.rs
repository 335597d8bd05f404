use std::fs;

use sanitizer_signatures::files::{Problem, read};
use sanitizer_text::Undecodable::Binary;

#[test]
fn a_folder_means_its_rules_and_its_configuration() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let wanted = ["a.rules", "b.rules", "classification.config", "threshold.config"];
    for name in wanted.into_iter().rev().chain(["._a.rules", "a.rules.bak", "LICENSE"]) {
        fs::write(path(name), name).unwrap();
    }
    let texts = |paths: &[_]| -> Vec<_> {
        read(paths).unwrap().into_iter().map(|it| it.text.to_string()).collect()
    };
    assert_eq!(texts(&[path(""), path("./b.rules")]), wanted);
    assert_eq!(texts(&[path("b.rules")]), ["b.rules", "classification.config"]);
}

#[test]
fn what_cannot_hold_rules_is_an_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("rules.tar.gz");
    assert!(read(&[&archive]).unwrap_err().to_string().contains("rules.tar.gz: No such file"));
    fs::write(&archive, b"\x1f\x8b\x08\0\0").unwrap();
    assert!(matches!(read(&[&archive]).unwrap_err().problem, Problem::Broken(_)));
    fs::write(&archive, b"PK\x03\x04\0\0").unwrap();
    assert!(matches!(read(&[archive]).unwrap_err().problem, Problem::NotText(Binary { line: 1 })));
    assert!(matches!(read(&[&folder]).unwrap_err().problem, Problem::NoRules));
}
