//! The rules that name lists, and where their files may be.

use std::fs;
use std::os::unix::fs::symlink;

use sanitizer_signatures::{Loaded, Variables, files, load};
use tempfile::TempDir;

use crate::{load_files, refusals, sids};

fn rules(options: &[&str]) -> String {
    let rule = |(options, sid)| format!("alert ip any any -> any any ({options} sid:{sid};)\n");
    options.iter().zip(1..).map(rule).collect()
}

fn listed(loaded: &Loaded) -> Vec<(&str, usize)> {
    loaded.lists.iter().map(|it| (it.definition.name.as_str(), it.counts().listed)).collect()
}

#[test]
fn any_rule_may_define_a_list_and_its_file_is_not_read_as_rules() {
    let text = rules(&[
        "dns.query; dataset:isset,bad;",
        "tls.sni; dataset:isset,bad,type string,load ./lists/bad.txt,memcap 10mb,hashsize 1024;",
        "dns.query; dataset:set,seen,type string,state seen.csv;",
        "http.method; bsize:3; filemd5:!good.md5;",
    ]);
    let loaded = load_files(&[
        ("in/lists/bad.txt", "a.example\nb.example"),
        ("in/a.rules", &text),
        ("in/good.md5", "1d5920f4b44b27a802bd77c4f0536f5a  a.exe"),
    ]);
    assert_eq!((refusals(&loaded), loaded.warnings()), (vec![], vec![]));
    assert_eq!(listed(&loaded), [("bad", 2), ("good.md5", 1), ("seen", 0)]);
}

#[test]
fn each_mistake_is_named() {
    let first = "dns.query; dataset:isset,a,type string,load a.lst;";
    for (options, cause) in [
        ("dataset:isset,a;", "must follow a sticky buffer"),
        ("dns.query; dataset:isset,b;", "no rule gives \"b\" a type"),
        ("dns.query; dataset:isset,a,type md5;", "gives \"a\" the type string"),
        ("dns.query; dataset:isset,a,type string,load b.lst;", "reads \"a\" otherwise"),
        ("dns.query; dataset:isset,b,type string,load b.lst;", "there is no list b.lst"),
        ("dns.query; dataset:isset,b,type string,load a.rules;", "there is no list a.rules"),
        ("dns.query; dataset:isset,b,type md5,load a.lst;", "a.lst: line 1: \"a.example\" is not"),
        ("dns.query; dataset:isset,b,type string,load /etc/hosts;", "leaves the folder"),
        ("dns.query; dataset:set,b,type string,save x/../../b;", "leaves the folder"),
        ("filesha1:../b;", "leaves the folder"),
        ("dns.query; dataset:set,b,type string,load b,state b;", "given twice"),
        ("dns.query; dataset:set,b,type string,match subdomain;", "only isset and isnotset"),
        ("dns.query; dataset:isset,b,type string,format json;", "needs a value_key"),
        ("dns.query; datarep:a,>,65536;", "from 0 to 65535"),
        ("ip.src; dataset:set,@blocked;", "changed by `sanctl set`"),
        ("iprep:src,a,isset;", "does not hold addresses"),
        ("iprep:src,CnC,>,30;", "there is no category \"CnC\""),
        ("iprep:src,@a,>,128;", "from 0 to 127"),
    ] {
        let loaded = load_files(&[("a.rules", &rules(&[first, options])), ("a.lst", "a.example")]);
        assert_eq!(sids(&loaded), [1], "{options}");
        assert!(loaded.refused[0].is_for_list());
        assert!(refusals(&loaded)[0].contains(cause), "{options}: {}", loaded.refused[0]);
    }
}

#[test]
fn a_lookup_that_cannot_find_anything_is_warned_of() {
    let text = rules(&[
        "ja3.hash; dataset:isset,digests,type md5;",
        "dns.query; dotprefix; dataset:isset,a,type string,load a.lst;",
        "dns.query; datarep:a,>,5;",
        "dns.query; dotprefix; dataset:isset,a,match subdomain;",
        "dns.query; dataset:isset,b,type string,load b.lst;",
    ]);
    let warnings =
        load_files(&[("a.rules", &text), ("a.lst", "a.example"), ("b.lst", "")]).warnings();
    let named = Vec::from_iter(warnings.iter().map(|it| it.rsplit(": ").next().unwrap()));
    assert_eq!(named, ["sid 1", "sid 2", "sid 3", "\"b\""]);
}

#[test]
fn a_reputation_file_with_a_bad_first_line_is_not_passed_over() {
    let load_with = |second| {
        load_files(&[
            ("a.rules", &rules(&["iprep:src,CnC,>,1;"])),
            ("categories.txt", "1,CnC,Command and control"),
            ("a.list", "ip;cat;score\r\n192.0.2.1;1;100;\r\n;;\r\n"),
            ("b.list", second),
        ])
    };
    assert_eq!(listed(&load_with("192.0.2.2,1,5")), [("CnC", 2)]);
    assert!(refusals(&load_with("Export\n192.0.2.2,1,5"))[0].contains("b.list: line 1"));
}

#[test]
fn lists_are_read_only_from_within_the_folder() {
    let outer = TempDir::new().unwrap();
    let folder = outer.path().join("rules");
    fs::create_dir_all(folder.join("iprep")).unwrap();
    let load_from = |file| format!("dns.query; dataset:isset,{file},type string,load {file};");
    let [inside, outside, through] = ["inside", "outside", "up/secret"].map(load_from);
    let text = rules(&[&inside, &outside, &through, "iprep:any,CnC,>,1;", "iprep:src,tor,isset;"]);
    for (name, text) in [
        ("a.rules", &*text),
        ("real", "a.example"),
        ("../secret", "secret.example"),
        ("iprep/categories.txt", "1,CnC,Command and control\n2,Other,Others"),
        ("iprep/reputation.list", "192.0.2.1,1,100\n192.0.2.0/24,1,5\n192.0.2.9,2,1"),
        ("tor.list", "ExitAddress 198.51.100.7 2026-01-01 00:00:00\n"),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
    for (target, name) in [("real", "inside"), ("../secret", "outside"), ("..", "up")] {
        symlink(target, folder.join(name)).unwrap();
    }
    let sources = files::read(&[folder.join("a.rules")]).unwrap();
    assert!(sources.iter().all(|source| !source.text.contains("secret.example")));
    let loaded = load(&sources, &Variables::default());
    assert_eq!(sids(&loaded), [1, 4, 5], "{:?}", refusals(&loaded));
    assert_eq!(listed(&loaded), [("CnC", 2), ("inside", 1), ("tor", 1)]);
    assert_eq!(loaded.refused.len(), 2);
}
