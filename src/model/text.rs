//! Keeps text from outside short, and harmless to a log or a terminal.

/// At most the last `bytes` of `text`.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// At most the first `bytes` of `text`, with a mark if there was more.
pub(crate) fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}

/// The first `shown`, and how many more there are.
pub(crate) fn first_lines(lines: &[String], shown: usize) -> Vec<String> {
    let more = (lines.len() > shown).then(|| format!("and {} more", lines.len() - shown));
    lines.iter().take(shown).cloned().chain(more).collect()
}

/// Spells out what would steer a terminal or reorder a line, as JSON does. Line breaks and tabs stay.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let steers = c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if steers && !matches!(c, '\n' | '\t') {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// As [`printable`], on one line.
pub(crate) fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}
