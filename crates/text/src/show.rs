//! Shows users' text in messages, so that it stays text.

/// A message if `rest` begins with what word processors and web pages put for a quote or a space. A
/// parser's own message would puzzle, since the text looks right.
pub fn stray_character(rest: &str) -> Option<String> {
    let character = rest.chars().next().filter(|character| !character.is_ascii())?;
    let (what, remedy) = match character {
        '‘'..='‟' => ("a curly quote", "type a straight one"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
            ("an invisible character", "delete it")
        }
        _ if character.is_whitespace() => ("a special space", "type a plain one"),
        _ => return None,
    };
    Some(format!("there is {what} (U+{:04X}); {remedy}", u32::from(character)))
}

/// Whether a terminal would act on this character, or reorder the text around it.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with escapes in place of whatever a terminal would act on.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// The text in quotes for a message: escaped, and cut if it is long.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 100;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Says that `name` is unknown, and which of `known` is nearest; or all of a few, if none is near.
pub fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    const FEW: usize = 8;
    let start: String = name.chars().take(64).flat_map(char::to_lowercase).collect();
    let alike = |known: &str| strsim::normalized_damerau_levenshtein(&start, known);
    let likeness = |known: &str| alike(known) + strsim::jaro_winkler(&start, known);
    let known: Vec<_> = known.collect();
    let hint = match known.iter().max_by(|left, right| likeness(left).total_cmp(&likeness(right))) {
        None => String::new(),
        Some(nearest) if (2..=FEW).contains(&known.len()) && alike(nearest) < 0.5 => {
            format!("; the choices are \"{}\"", known.join("\", \""))
        }
        Some(nearest) => format!("; the nearest is \"{nearest}\""),
    };
    format!("unknown {what} {}{hint}", quoted(name))
}

#[test]
fn terminal_controls_are_escaped_and_letters_are_not() {
    assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
}
