//! A short text that a regular expression matches.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};
use sanitizer_signatures::Regex;

/// Chosen from a class before any other byte, because they are at home in every buffer.
const PLAIN: &[u8] = b"a0A /=";

/// `None` for what only PCRE understands, such as look-around.
pub fn sample(regex: &Regex) -> Option<Vec<u8>> {
    // PCRE reads these as the plain characters.
    let pattern = regex.pattern.replace(r"\<", "<").replace(r"\>", ">");
    let mut builder = ParserBuilder::new();
    builder.unicode(false).utf8(false).ignore_whitespace(regex.flags.extended);
    write(&builder.build().parse(&pattern).ok()?)
}

fn write(expression: &Hir) -> Option<Vec<u8>> {
    Some(match expression.kind() {
        HirKind::Empty | HirKind::Look(_) => Vec::new(),
        HirKind::Literal(literal) => literal.0.to_vec(),
        HirKind::Class(Class::Unicode(class)) => class.ranges().first()?.start().to_string().into(),
        HirKind::Class(Class::Bytes(class)) => {
            let has = |byte: &&u8| class.iter().any(|it| (it.start()..=it.end()).contains(byte));
            vec![PLAIN.iter().find(has).copied().or(class.iter().next().map(|it| it.start()))?]
        }
        HirKind::Repetition(repeated) => write(&repeated.sub)?.repeat(repeated.min as usize),
        HirKind::Capture(group) => write(&group.sub)?,
        HirKind::Concat(parts) => parts.iter().map(write).collect::<Option<Vec<_>>>()?.concat(),
        HirKind::Alternation(choices) => write(&choices[0])?,
    })
}
