//! The manual's table of operators is complete, and true to the profiles.

use sanitizer_policy::{Named, Operator, Profile};

#[test]
fn the_manual_has_every_operator_with_its_profile() {
    let manual = include_str!("../../../docs/operators.md");
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` | "));
    let rows = rows.filter(|(name, _)| Operator::ALL.iter().any(|it| it.name() == *name));
    let listed: Vec<_> =
        rows.map(|(name, rest)| (name, rest.split('|').next().unwrap().trim())).collect();
    let profile =
        |operator| Profile::ALL.iter().find(|it| it.has(operator)).map_or("", |it| it.name());
    assert_eq!(listed, Vec::from_iter(Operator::ALL.iter().map(|&it| (it.name(), profile(it)))));
}
