//! Numbers and names, made to fit their columns.

use ratatui::text::Span;
use sanitizer_text::printable;

/// Three digits and a prefix, in five columns at most.
pub fn short(number: f64) -> String {
    let (digits, prefix) = scaled(number, &["", "k", "M", "G", "T", "P", "E"]);
    format!("{digits}{prefix}")
}

/// A dash stands for a rate that is not known.
pub fn rate(rate: Option<f64>) -> String {
    rate.map_or("-".into(), short)
}

pub fn nanoseconds(time: f64) -> String {
    let (digits, unit) = scaled(time, &["ns", "µs", "ms", "s"]);
    format!("{digits} {unit}")
}

fn scaled(mut number: f64, units: &[&'static str]) -> (String, &'static str) {
    let mut unit = 0;
    while number >= 999.5 && unit + 1 < units.len() {
        (number, unit) = (number / 1000.0, unit + 1);
    }
    let decimals = match number {
        // A rare packet must not look like none.
        _ if unit == 0 => usize::from(number > 0.0 && number < 0.95),
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    (format!("{number:.decimals$}"), units[unit])
}

/// Anyone's text, escaped, and cut with a mark if it is wider than `width` columns.
pub fn fitted(text: &str, width: u16) -> String {
    let (mut text, width) = (printable(text), usize::from(width));
    let width_of = |text: &str| Span::raw(text).width();
    if width_of(&text) > width {
        let ends = text.char_indices().map(|(index, _)| index);
        let end = ends.take_while(|&end| width_of(&text[..end]) < width).last();
        text.truncate(end.unwrap_or(0));
        text.extend(end.map(|_| '…'));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_across_each_prefix() {
        let numbers = [0.0, 0.2, 1.0, 999.4, 999.5, 9_995.1, 99_951.0, 1.234e6, u64::MAX as f64];
        assert_eq!(numbers.map(short).join(" "), "0 0.2 1 999 1.00k 10.0k 100k 1.23M 18.4E");
        assert_eq!([87.3, 1500.0].map(nanoseconds), ["87 ns", "1.50 µs"]);
    }

    #[test]
    fn text_is_cut_by_columns() {
        let cut = [("abcd", 4), ("abcde", 4), ("日本語", 4), ("a\nb", 9), ("ab", 1), ("ab", 0)];
        assert_eq!(
            cut.map(|(it, width)| fitted(it, width)),
            ["abcd", "abc…", "日…", r"a\nb", "…", ""]
        );
    }
}
