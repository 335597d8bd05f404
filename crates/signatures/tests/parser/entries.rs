//! Choosing among rules, those that are commented out included.

use sanitizer_signatures::{Source, Variables, load_chosen};

use crate::sids;

const TEXT: &str = "\u{feff}# alert tcp any any -> any any (msg:\"Old\"; sid:1;)\r
  alert tcp any any -> any any (msg:\"Né\"; \\\r
sid:1;)\r
## drop tcp any any -> any any (msg:\"A\\;b\"; classtype:Mine; sid:2; rev:3;)\r
#alert tcp any any -> any any (sid:2;)\r
#alert tcp any any -> any any (bogus; sid:3;)\r
# alert the team (if need be)\r
alert tcp any any -> any any (gid:7; sid:2;)";

#[test]
fn each_identity_has_one_entry_which_knows_its_place_and_text() {
    let source = Source { name: "test.rules".into(), text: TEXT.into() };
    let (loaded, entries) =
        load_chosen(&[&source], &Variables::default(), Default::default(), |_| false);
    assert!(loaded.signatures.is_empty() && loaded.refused.is_empty());
    let found: Vec<_> = entries.iter().map(|it| (it.gid, it.sid, it.line, it.commented)).collect();
    assert_eq!(found, [(1, 1, 2, false), (7, 2, 8, false), (1, 2, 4, true), (1, 3, 6, true)]);
    assert_eq!(entries[0].text(&source), "alert tcp any any -> any any (msg:\"Né\"; sid:1;)");
    assert_eq!(entries[3].text(&source), "alert tcp any any -> any any (bogus; sid:3;)");
    let skimmed = &entries[2];
    assert_eq!(
        (&*skimmed.message, skimmed.classtype.as_deref(), skimmed.rev),
        ("A;b", Some("mine"), 3)
    );
}

#[test]
fn a_chosen_comment_is_loaded_or_refused_like_any_rule() {
    let source = Source { name: "test.rules".into(), text: TEXT.into() };
    let (loaded, entries) =
        load_chosen(&[&source], &Variables::default(), Default::default(), |it| it.gid == 1);
    assert_eq!((sids(&loaded), &*loaded.signatures[0].message), (vec![1, 2], "Né"));
    assert_eq!((loaded.refused[0].line, loaded.refused[0].sid, entries.len()), (6, Some(3), 3));
}
