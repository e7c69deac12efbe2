//! One change as the lines of a diff, in the engine's notation.

use serde_json::Value;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::cli::ui::text::{counted, wrapped};
use crate::engine::{Action, Change, HIDDEN, PlanValue, UNKNOWN};

/// A list or a map that is longer gets a line for each of its parts.
const LONGEST_INLINE: usize = 70;
const WIDTH_OF_COMMENTS: usize = 80;
/// Unchanged lines of a text that are shown on each side of a change.
const CONTEXT_LINES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sign {
    Heading,
    Comment,
    Same,
    Add,
    Remove,
    Change,
}

/// Its values are kept apart from its frame, so that the lines of several nodes can be compared.
#[derive(Clone, Debug)]
pub struct Line {
    pub frame: Frame,
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub sign: Sign,
    pub depth: usize,
    /// What comes before the values, such as `ami = `.
    pub label: String,
    pub forces_replacement: bool,
}

impl Line {
    pub fn plain(sign: Sign, depth: usize, label: String) -> Self {
        Self { frame: Frame { sign, depth, label, forces_replacement: false }, old: None, new: None }
    }

    /// "old -> new", or the one that there is.
    pub fn values(&self) -> String {
        [&self.old, &self.new].into_iter().flatten().cloned().collect::<Vec<_>>().join(" -> ")
    }

    /// Without sign and indent.
    pub fn text(&self) -> String {
        let mark = if self.frame.forces_replacement { " # forces replacement" } else { "" };
        format!("{}{}{mark}", self.frame.label, self.values())
    }
}

pub fn of_change(change: &Change) -> Vec<Line> {
    let mut writer = Writer { lines: Vec::new(), depth: 0, is_exact: false };
    writer.plain(Sign::Heading, format!("{} {}", change.action, change.address));
    writer.depth = 1;
    match (&change.before, &change.after) {
        (PlanValue::Unknown, PlanValue::Unknown) => {}
        (before, after) if change.is_output() => {
            let is_set = |value: &&PlanValue| **value != PlanValue::NULL;
            writer.value("value = ", Some(before).filter(is_set), Some(after).filter(is_set));
        }
        _ if change.action == Action::Forget => writer.comment("it leaves the state, and stays in the cloud"),
        _ => writer.resource(change),
    }
    writer.lines
}

/// `None` where there is no value.
type Side<'a> = Option<&'a PlanValue>;

struct Writer {
    lines: Vec<Line>,
    depth: usize,
    /// Null, `[]` and `{}` each mean something, as in a document. Otherwise they all stand for no value.
    is_exact: bool,
}

impl Writer {
    /// What forces a replacement comes first, and what the cloud will choose last.
    fn resource(&mut self, change: &Change) {
        let Change { before, after, action, .. } = change;
        let is_named = |key: &str| change.attributes.iter().any(|attribute| attribute.name == key);
        let forces = |key: &str| *action == Action::Replace && is_named(key);
        let mut keys: Vec<_> = before.keys_with(after).into_iter().collect();
        keys.sort_by_key(|key| (!forces(key), after.get(key).has(is_unknown)));

        let tidy = [before, after].map(|side| without_empty_texts(side, *action != Action::Update));
        let (mut unchanged, mut computed) = (0, Vec::new());
        for key in keys {
            self.is_exact = false;
            // The plan says that this one changes, so it is shown however slight that is.
            self.is_exact = is_named(key) && self.same(Some(tidy[0].get(key)), Some(tidy[1].get(key)));
            let [before, after] = if self.is_exact { [before, after] } else { tidy.each_ref() };
            match (self.present(before.get(key)), self.present(after.get(key))) {
                (None, None) => {}
                (None, Some(PlanValue::Unknown)) if !forces(key) => computed.push(name(key)),
                (old, new) if self.same(old, new) && !is_named(key) => unchanged += 1,
                (old, new) => {
                    let first = self.lines.len();
                    self.value(&label(key), old, new);
                    self.lines[first].frame.forces_replacement = forces(key);
                }
            }
        }
        if !computed.is_empty() {
            let list = format!("known after apply: {}", computed.join(", "));
            wrapped(&list, WIDTH_OF_COMMENTS).iter().for_each(|line| self.comment(line));
        }
        self.hidden(unchanged, "attribute");
    }

    fn value(&mut self, label: &str, old: Side, new: Side) {
        use PlanValue::{List, Map};
        match (old, new) {
            (None, None) => {}
            (None, Some(new)) => self.whole(Sign::Add, label, new),
            (Some(old), None) => self.whole(Sign::Remove, label, old),
            (Some(_), Some(same)) if self.same(old, new) => self.whole(Sign::Same, label, same),
            (Some(old @ Map(_)), Some(new @ Map(_))) => self.map(label, old, new, false),
            (Some(List(old)), Some(List(new))) => {
                let are_blocks = old.iter().chain(new).all(|item| matches!(item, Map(_)));
                let write = if are_blocks { Self::blocks } else { Self::elements };
                self.nested(Sign::Change, label, ["[", "]"], |inner| write(inner, old, new));
            }
            (Some(old), Some(new)) => self.replaced(label, old, new),
        }
    }

    /// Two texts, or two values that have no parts to compare.
    fn replaced(&mut self, label: &str, old: &PlanValue, new: &PlanValue) {
        let documents = document(old).zip(document(new)).filter(|(old, new)| old != new);
        let texts = text(old).zip(text(new)).filter(|(old, new)| old.contains('\n') || new.contains('\n'));
        if let Some((old, new)) = documents {
            self.in_document(Sign::Change, label, |inner| inner.value("", Some(&old), Some(&new)));
        } else if let Some((old, new)) = texts {
            self.nested(Sign::Change, label, ["<<-EOT", "EOT"], |inner| inner.text_lines(old, new));
        } else if let Some((old, new)) = self.inline(old).zip(self.inline(new)) {
            self.push(Sign::Change, label, Some(old), Some(new));
        } else if is_unknown(new) {
            let first = self.lines.len();
            self.whole(Sign::Remove, label, old);
            self.lines[first].frame.sign = Sign::Change;
            self.lines.last_mut().into_iter().for_each(|close| close.frame.label += &format!(" -> {UNKNOWN}"));
        } else {
            self.whole(Sign::Remove, label, old);
            self.whole(Sign::Add, label, new);
        }
    }

    fn map(&mut self, own_label: &str, old: &PlanValue, new: &PlanValue, shows_unchanged: bool) {
        self.nested(Sign::Change, own_label, ["{", "}"], |inner| {
            let mut unchanged = 0;
            for key in old.keys_with(new) {
                match (inner.entry(old, key), inner.entry(new, key)) {
                    (None, None) => {}
                    (old, new) if inner.same(old, new) && !shows_unchanged => unchanged += 1,
                    (old, new) => inner.value(&label(key), old, new),
                }
            }
            inner.hidden(unchanged, "attribute");
        });
    }

    /// A set is sorted by content, so a block that changes may move. Each new one is compared with the old one that is
    /// most like it.
    fn blocks(&mut self, old: &[PlanValue], new: &[PlanValue]) {
        let has_several = old.len().max(new.len()) > 1;
        let mut pairs = Vec::new();
        for ((to, new), (from, old)) in
            new.iter().enumerate().flat_map(|new| old.iter().enumerate().map(move |old| (new, old)))
        {
            let entries = old.keys_with(new).into_iter().map(|key| (self.entry(old, key), self.entry(new, key)));
            let (kept, changed): (Vec<_>, Vec<_>) =
                entries.filter(|sides| *sides != (None, None)).partition(|(old, new)| self.same(*old, *new));
            if !has_several || kept.len() >= changed.len() {
                pairs.push((changed.len(), to, from));
            }
        }
        pairs.sort_unstable();
        let (mut origins, mut is_kept) = (vec![None; new.len()], vec![false; old.len()]);
        for (_, to, from) in pairs {
            if origins[to].is_none() && !is_kept[from] {
                (origins[to], is_kept[from]) = (Some(from), true);
            }
        }

        old.iter().zip(is_kept).filter(|(_, is_kept)| !is_kept).for_each(|(old, _)| self.whole(Sign::Remove, "", old));
        let mut unchanged = 0;
        for (new, origin) in new.iter().zip(&origins) {
            match origin.map(|from| &old[from]) {
                None => self.whole(Sign::Add, "", new),
                Some(old) if self.same(Some(old), Some(new)) => unchanged += 1,
                // Only the other attributes say which block this is: the rule for which port, an Allow or a Deny.
                Some(old) => self.map("", old, new, has_several || self.is_exact),
            }
        }
        self.hidden(unchanged, "block");
        if !origins.iter().flatten().is_sorted() {
            self.comment("(the blocks are in a new order)");
        }
    }

    fn elements(&mut self, old: &[PlanValue], new: &[PlanValue]) {
        let keys = |items: &[PlanValue]| items.iter().map(|item| format!("{item:?}")).collect::<Vec<_>>();
        let mut unchanged = 0;
        for step in capture_diff_slices(Algorithm::Myers, &keys(old), &keys(new)) {
            match (&old[step.old_range()], &new[step.new_range()]) {
                (same, _) if step.tag() == DiffTag::Equal => unchanged += same.len(),
                ([old], [new]) => self.value("", Some(old), Some(new)),
                (old, new) => {
                    old.iter().for_each(|item| self.whole(Sign::Remove, "", item));
                    new.iter().for_each(|item| self.whole(Sign::Add, "", item));
                }
            }
        }
        self.hidden(unchanged, "element");
    }

    fn text_lines(&mut self, old: &str, new: &str) {
        let (old, new) = old.strip_suffix('\n').zip(new.strip_suffix('\n')).unwrap_or((old, new));
        let (old, new): (Vec<_>, Vec<_>) = (old.split('\n').collect(), new.split('\n').collect());
        let mut shown_up_to = 0;
        for hunk in similar::group_diff_ops(capture_diff_slices(Algorithm::Myers, &old, &new), CONTEXT_LINES) {
            self.hidden(hunk[0].old_range().start.saturating_sub(shown_up_to), "line");
            for step in hunk {
                let sign = if step.tag() == DiffTag::Equal { Sign::Same } else { Sign::Remove };
                old[step.old_range()].iter().for_each(|line| self.single(sign, "", line.to_string()));
                if sign != Sign::Same {
                    new[step.new_range()].iter().for_each(|line| self.single(Sign::Add, "", line.to_string()));
                }
                shown_up_to = shown_up_to.max(step.old_range().end);
            }
        }
        self.hidden(old.len() - shown_up_to, "line");
    }

    /// All of a value that comes, goes or stays.
    fn whole(&mut self, sign: Sign, own_label: &str, value: &PlanValue) {
        if let Some(short) = self.inline(value) {
            return self.single(sign, own_label, short);
        }
        match (value, document(value)) {
            (_, Some(document)) => self.in_document(sign, own_label, |inner| inner.whole(sign, "", &document)),
            (PlanValue::List(items), _) => {
                self.nested(sign, own_label, ["[", "]"], |inner| {
                    items.iter().for_each(|item| inner.whole(sign, "", item));
                });
            }
            (PlanValue::Map(entries), _) => self.nested(sign, own_label, ["{", "}"], |inner| {
                for (key, entry) in entries {
                    inner.present(entry).into_iter().for_each(|entry| inner.whole(sign, &label(key), entry));
                }
            }),
            _ => self.nested(sign, own_label, ["<<-EOT", "EOT"], |inner| {
                let lines = text(value).unwrap_or_default().split_terminator('\n');
                lines.for_each(|line| inner.single(sign, "", line.to_owned()));
            }),
        }
    }

    /// `None` for a value that needs several lines.
    fn inline(&self, value: &PlanValue) -> Option<String> {
        let short = |text: String| (text.len() <= LONGEST_INLINE).then_some(text);
        match value {
            PlanValue::Unknown => Some(UNKNOWN.to_owned()),
            PlanValue::Sensitive(_) => Some(HIDDEN.to_owned()),
            _ if text(value).is_some_and(|text| text.trim_end().contains('\n')) => None,
            PlanValue::Plain(plain) if document(value).is_some() => short(plain.to_string()),
            PlanValue::Plain(plain) => Some(plain.to_string()),
            PlanValue::List(items) => {
                let items: Option<Vec<_>> = items.iter().map(|item| self.inline(item)).collect();
                short(format!("[{}]", items?.join(", ")))
            }
            PlanValue::Map(entries) => {
                let set = entries.iter().filter(|(_, entry)| self.present(entry).is_some());
                let entries: Option<Vec<_>> = set.map(|(key, entry)| Some(label(key) + &self.inline(entry)?)).collect();
                short(format!("{{{}}}", entries?.join(", ")))
            }
        }
    }

    fn same(&self, old: Side, new: Side) -> bool {
        match (old.and_then(|old| self.present(old)), new.and_then(|new| self.present(new))) {
            (_, Some(PlanValue::Unknown)) => false,
            (Some(old @ PlanValue::Map(_)), Some(new @ PlanValue::Map(_))) => {
                old.keys_with(new).into_iter().all(|key| self.same(self.entry(old, key), self.entry(new, key)))
            }
            (Some(PlanValue::List(old)), Some(PlanValue::List(new))) => {
                old.len() == new.len() && old.iter().zip(new).all(|(old, new)| self.same(Some(old), Some(new)))
            }
            (old, new) => old == new,
        }
    }

    fn entry<'a>(&self, map: &'a PlanValue, key: &str) -> Side<'a> {
        if let PlanValue::Map(entries) = map { self.present(entries.get(key)?) } else { None }
    }

    fn present<'a>(&self, value: &'a PlanValue) -> Side<'a> {
        (self.is_exact || !value.is_blank()).then_some(value)
    }

    fn in_document(&mut self, sign: Sign, label: &str, write: impl FnOnce(&mut Self)) {
        let outside = std::mem::replace(&mut self.is_exact, true);
        self.nested(sign, label, ["jsonencode(", ")"], write);
        self.is_exact = outside;
    }

    fn nested(&mut self, sign: Sign, label: &str, [open, close]: [&str; 2], write: impl FnOnce(&mut Self)) {
        self.plain(sign, format!("{label}{open}"));
        self.depth += 1;
        write(self);
        self.depth -= 1;
        self.plain(Sign::Same, close.to_owned());
    }

    fn hidden(&mut self, count: usize, noun: &str) {
        if count > 0 {
            self.comment(&format!("({} hidden)", counted(count, &format!("unchanged {noun}"))));
        }
    }

    fn comment(&mut self, text: &str) {
        self.plain(Sign::Comment, format!("# {text}"));
    }

    fn plain(&mut self, sign: Sign, label: String) {
        self.lines.push(Line::plain(sign, self.depth, label));
    }

    fn single(&mut self, sign: Sign, label: &str, value: String) {
        let (old, new) = if sign == Sign::Add { (None, Some(value)) } else { (Some(value), None) };
        self.push(sign, label, old, new);
    }

    fn push(&mut self, sign: Sign, label: &str, old: Option<String>, new: Option<String>) {
        self.lines.push(Line { old, new, ..Line::plain(sign, self.depth, label.to_owned()) });
    }
}

/// Plugins store an empty text for much that was never set in a block, and plan null for it.
fn without_empty_texts(value: &PlanValue, is_block: bool) -> PlanValue {
    match value {
        PlanValue::List(items) => PlanValue::List(items.iter().map(|item| without_empty_texts(item, true)).collect()),
        PlanValue::Map(entries) => {
            let set = entries.iter().filter(|(_, entry)| !is_block || text(entry) != Some(""));
            PlanValue::Map(set.map(|(key, entry)| (key.clone(), without_empty_texts(entry, false))).collect())
        }
        other => other.clone(),
    }
}

fn is_unknown(value: &PlanValue) -> bool {
    *value == PlanValue::Unknown
}

fn text(value: &PlanValue) -> Option<&str> {
    if let PlanValue::Plain(plain) = value { plain.as_str() } else { None }
}

/// The JSON object or array that a text holds.
fn document(value: &PlanValue) -> Option<PlanValue> {
    let text = text(value).filter(|text| text.trim_start().starts_with(['{', '[']))?;
    serde_json::from_str::<Value>(text).ok().map(|parsed| PlanValue::from(&parsed))
}

fn label(key: &str) -> String {
    format!("{} = ", name(key))
}

fn name(key: &str) -> String {
    let is_word = !key.is_empty() && key.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
    if is_word { key.to_owned() } else { Value::from(key).to_string() }
}
