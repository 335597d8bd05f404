//! The rule sets that people use, as far as reading them goes.

use sanitizer_signatures::{Loaded, Reason, Variables, files, load};
use sanitizer_tests::data;

fn load_path(path: &std::path::Path) -> Loaded {
    load(&files::read(&[path]).unwrap(), &Variables::default())
}

#[test]
fn nearly_all_public_rules_load() {
    for set in data::public("rules").iter().filter(|path| path.is_dir()) {
        let Loaded { signatures, refused, .. } = load_path(set);
        let sources = files::read(&[set]).unwrap();
        let lines = sources.iter().flat_map(|source| source.text.lines());
        let written = lines.filter(|line| line.starts_with("alert ")).count();
        assert_eq!(signatures.len() + refused.len(), written, "{set:?}");
        assert!(signatures.len() * 100 >= written * 98, "{set:?}: {refused:#?}");
        assert!(!refused.iter().any(|it| matches!(it.reason, Reason::Syntax(_))), "{refused:#?}");
    }
}
