//! Writing to the terminal. Text from files, clouds and hooks never reaches it as control characters.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use console::{Style, Term, measure_text_width};
use serde::Serialize;
use serde_json::Value;

/// Lines, each with its style.
#[derive(Default)]
pub struct Text(Vec<(Style, String)>);

impl Text {
    pub fn of(line: impl Into<String>) -> Self {
        Self(vec![(Style::new(), line.into())])
    }

    /// A column for each of the `keys` that any row has a value for.
    pub fn table(keys: &[&str], rows: &[Value]) -> Self {
        let cell = |value: &Value| match value {
            Value::Null => "-".to_owned(),
            Value::String(text) => printable(text).replace('\n', " "),
            other => other.to_string(),
        };
        let title = |key: &str| {
            key.chars()
                .flat_map(|letter| letter.is_uppercase().then_some(' ').into_iter().chain(letter.to_uppercase()))
                .collect()
        };
        let used = keys.iter().filter(|key| rows.is_empty() || rows.iter().any(|row| !row[**key].is_null()));
        let mut lines = vec![String::new(); rows.len() + 1];
        for key in used {
            let column: Vec<String> = [title(key)].into_iter().chain(rows.iter().map(|row| cell(&row[*key]))).collect();
            let width = column.iter().map(|cell| measure_text_width(cell)).max().unwrap_or(0) + 2;
            lines
                .iter_mut()
                .zip(&column)
                .for_each(|(line, cell)| *line += &console::pad_str(cell, width, console::Alignment::Left, None));
        }
        let style = |row| if row == 0 { Style::new().bold() } else { Style::new() };
        Self(lines.iter().enumerate().map(|(row, line)| (style(row), line.trim_end().to_owned())).collect())
    }

    pub fn line(&mut self, line: impl Into<String>) {
        self.styled(Style::new(), line);
    }

    pub fn heading(&mut self, line: impl Into<String>) {
        self.styled(Style::new().bold(), line);
    }

    pub fn styled(&mut self, style: Style, line: impl Into<String>) {
        self.0.push((style, line.into()));
    }

    pub fn append(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// With long lines broken between words, if `screen` is a terminal.
    pub fn fitted(self, screen: &Term) -> Self {
        let Some((_, width)) = screen.size_checked().filter(|_| screen.is_term()) else { return self };
        let fit = |(style, line): (Style, String)| {
            if measure_text_width(&line) <= width.into() || line.contains('\n') {
                return vec![(style, line)];
            }
            let indent = line.len() - line.trim_start_matches(' ').len();
            let parts = wrapped(&line, usize::from(width).saturating_sub(indent + 2)).into_iter().enumerate();
            parts.map(|(row, part)| (style.clone(), " ".repeat(indent + 2 * row.min(1)) + &part)).collect()
        };
        Self(self.0.into_iter().flat_map(fit).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Without styles.
    pub fn plain(&self) -> String {
        self.render(|_| Style::new())
    }

    /// To standard output.
    pub fn print(&self) -> Result<()> {
        print_bytes(self.render(Style::for_stdout).as_bytes())
    }

    /// To standard error, whose being closed must not stop an apply.
    pub fn say(&self) {
        let _ = std::io::stderr().write_all(self.render(Style::for_stderr).as_bytes());
    }

    fn render(&self, adapt: impl Fn(Style) -> Style) -> String {
        self.0.iter().map(|(style, line)| format!("{}\n", adapt(style.clone()).apply_to(printable(line)))).collect()
    }
}

/// Shows control characters, and those that reverse the direction of text, as escapes.
pub fn printable(text: &str) -> String {
    let is_unsafe = |letter: char| {
        letter.is_control() && !"\n\t".contains(letter)
            || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|letter| if is_unsafe(letter) { letter.escape_default().to_string() } else { letter.to_string() })
        .collect()
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_bytes(format!("{}\n", serde_json::to_string_pretty(value)?).as_bytes())
}

/// A reader that has gone, such as `head`, is no error.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("can't write to standard output"),
    }
}

/// The words, in lines of at most `width` columns unless one word is longer. What is in backticks stays whole, to be
/// copied.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    let (mut words, mut lines) = (Vec::<String>::new(), Vec::<String>::new());
    for word in text.split_whitespace() {
        match words.last_mut().filter(|last| last.matches('`').count() % 2 == 1) {
            Some(open) => *open += &format!(" {word}"),
            None => words.push(word.to_owned()),
        }
    }
    for word in words {
        match lines.last_mut().filter(|line| measure_text_width(line) + measure_text_width(&word) < width) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word),
        }
    }
    lines
}

/// "1 node", "2 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Names with commas between, up to as many as anybody reads.
pub fn listed<S: AsRef<str>>(names: &[S]) -> String {
    const MOST: usize = 20;
    let shown: Vec<_> = names.iter().take(MOST).map(AsRef::as_ref).collect();
    let more = if names.len() > MOST { format!(" and {} more", names.len() - MOST) } else { String::new() };
    shown.join(", ") + &more
}

/// Those that have the same key together, in the order in which each key first comes.
pub fn grouped<T, K: Hash + Eq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}
