//! Reading the small text files of `/proc`, `/sys` and `/etc`.

use std::fs;

/// The trimmed text of the first of these files that has any.
pub fn first_of(paths: &[&str]) -> String {
    let texts = paths.iter().filter_map(|path| fs::read_to_string(path).ok());
    texts.map(|text| text.trim().to_owned()).find(|text| !text.is_empty()).unwrap_or_default()
}

/// The rest of the line that starts with `key`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}
