//! Text for people: messages, lists and excerpts of outside input.

use std::error::Error;
use std::fmt::Display;

/// Escapes whatever could move a terminal's cursor or forge a log line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// Quotes the start of a value that came from outside.
pub fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(64).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The innermost cause, which is the one that an operator can act on.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_not_obeyed() {
        assert_eq!(printable("a\n\u{1b}[2J\u{202e}\"é\""), "a\\n\\u{1b}[2J\\u{202e}\"é\"");
    }
}
