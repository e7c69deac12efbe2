//! The manual: its code blocks, and the pages that are generated from the code.

use super::testbed::repository;

/// Fails unless the repository's file at `path` holds `text`. With `UPDATE_DOCS=1`, writes it first.
#[track_caller]
pub fn assert_generated(path: &str, text: &str) {
    let file = repository().join(path);
    if std::env::var_os("UPDATE_DOCS").is_some_and(|value| value == "1") {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, text).unwrap();
    }
    let found = std::fs::read_to_string(file).unwrap_or_default();
    let line = 1 + found.lines().zip(text.lines()).take_while(|(found, wanted)| found == wanted).count();
    assert!(
        found == text,
        "{path} is stale from line {line}. Run this test with UPDATE_DOCS=1, and commit the result."
    );
}

pub fn page(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The page's shell block that holds `text`.
#[track_caller]
pub fn script(path: &str, text: &str) -> String {
    blocks(&page(path), "sh").find(|block| block.contains(text)).expect("the page has such a block").to_owned()
}
