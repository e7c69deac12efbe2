//! Pages that are generated from the code.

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
