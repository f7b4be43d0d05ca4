//! Holds the source to `docs/architecture.md`.

use std::path::Path;

const PAGE: &str = include_str!("../docs/architecture.md");
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// The folders that follow `crate::` in the text, alone or in braces.
fn imported(text: &str) -> Vec<&str> {
    let is_name = |character: char| character.is_ascii_lowercase() || character == '_';
    let mut folders = Vec::new();
    for path in text.split("crate::").skip(1) {
        match path.strip_prefix('{') {
            Some(group) => folders.extend(group.split('}').next().unwrap().split(',').map(str::trim)),
            None => folders.extend(path.split(|character| !is_name(character)).next()),
        }
    }
    folders
}

#[test]
fn a_folder_imports_only_from_those_above_it() {
    let order: Vec<&str> = PAGE.lines().filter_map(|line| line.strip_prefix("| `")?.split('/').next()).collect();
    let place =
        |folder: &str| order.iter().position(|it| *it == folder).unwrap_or_else(|| panic!("{folder} is unlisted"));
    for file in glob::glob(&format!("{SOURCE}/*/**/*.rs")).unwrap().map(Result::unwrap) {
        let folder = file.strip_prefix(SOURCE).unwrap().iter().next().unwrap().to_str().unwrap();
        for other in imported(&std::fs::read_to_string(&file).unwrap()) {
            assert!(other.is_empty() || place(other) <= place(folder), "{} imports from {other}", file.display());
        }
    }
}

#[test]
fn every_path_on_the_page_exists() {
    for path in PAGE.split('`').skip(1).step_by(2).filter(|code| code.ends_with(".rs") || code.ends_with('/')) {
        assert!(path == "src/" || Path::new(SOURCE).join(path).exists(), "{path}");
    }
}
