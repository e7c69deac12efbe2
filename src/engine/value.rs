//! A value as a plan has it: parts of it may be unknown or secret.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{HIDDEN, Redactor};
use crate::files::digest;

/// How an unknown value is shown.
#[doc(hidden)]
pub const UNKNOWN: &str = "(known after apply)";

/// Holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PlanValue {
    /// It is known only after the apply.
    #[default]
    Unknown,
    /// A keyed digest, which tells whether two are the same. It is never shown.
    Sensitive(String),
    /// Null, a boolean, a number or a text.
    Plain(Value),
    /// A list, whose elements may be unknown or sensitive.
    List(Vec<PlanValue>),
    /// A map or an object, whose values may be unknown or sensitive.
    Map(BTreeMap<String, PlanValue>),
}

/// Turns the engine's values into [`PlanValue`]s.
pub(super) struct Concealer<'a> {
    /// For the secrets that have lost their mark on the way through a plugin.
    pub redactor: &'a Redactor,
    pub key: &'a str,
}

impl Concealer<'_> {
    /// `unknown` and `sensitive` are the engine's masks.
    pub fn conceal(&self, value: &Value, unknown: &Value, sensitive: &Value) -> PlanValue {
        let is_secret = *sensitive == true || self.redactor.hides(value);
        match value {
            _ if *unknown == true || is_secret && marks_any(unknown) => PlanValue::Unknown,
            Value::Null => PlanValue::NULL,
            _ if is_secret => PlanValue::Sensitive(digest(json!([self.key, value]).to_string())),
            Value::Array(items) => {
                let each = items.iter().enumerate();
                PlanValue::List(each.map(|(at, item)| self.conceal(item, &unknown[at], &sensitive[at])).collect())
            }
            Value::Object(entries) => {
                // The engine leaves an unknown entry out of the value.
                let keys = entries.keys().chain(unknown.as_object().into_iter().flat_map(|mask| mask.keys()));
                let entry = |key: &String| (key.clone(), self.conceal(&value[key], &unknown[key], &sensitive[key]));
                PlanValue::Map(keys.map(entry).collect())
            }
            plain => PlanValue::Plain(plain.clone()),
        }
    }
}

impl PlanValue {
    /// What stands for an object or an attribute that is absent.
    pub const NULL: Self = Self::Plain(Value::Null);

    /// An entry of a map. All of an unknown value is unknown.
    pub fn get(&self, key: &str) -> &Self {
        static NULL: PlanValue = PlanValue::NULL;
        match self {
            Self::Map(entries) => entries.get(key).unwrap_or(&NULL),
            Self::Unknown | Self::Sensitive(_) => self,
            _ => &NULL,
        }
    }

    /// The keys of two maps together.
    pub(crate) fn keys_with<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a String> {
        let maps =
            [self, other].into_iter().filter_map(|value| if let Self::Map(map) = value { Some(map) } else { None });
        maps.flat_map(BTreeMap::keys).collect()
    }

    /// Plugins turn null into an empty collection and back without meaning anything.
    pub(crate) fn is_blank(&self) -> bool {
        match self {
            Self::Plain(value) => value.is_null(),
            Self::List(items) => items.is_empty(),
            Self::Map(entries) => entries.is_empty(),
            Self::Unknown | Self::Sensitive(_) => false,
        }
    }

    /// Whether this or any part of it passes `test`.
    pub(crate) fn has(&self, test: fn(&Self) -> bool) -> bool {
        match self {
            Self::List(items) => items.iter().any(|item| item.has(test)),
            Self::Map(entries) => entries.values().any(|entry| entry.has(test)),
            leaf => test(leaf),
        }
    }

    /// What the two agree on. The rest is unknown.
    pub(crate) fn common_with(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Map(_), Self::Map(_)) => {
                let entry = |key: &String| (key.clone(), self.get(key).common_with(other.get(key)));
                Self::Map(self.keys_with(other).into_iter().map(entry).collect())
            }
            (Self::List(own), Self::List(others)) if own.len() == others.len() => {
                Self::List(own.iter().zip(others).map(|(one, other)| one.common_with(other)).collect())
            }
            _ if self == other || self.is_blank() && other.is_blank() => self.clone(),
            _ => Self::Unknown,
        }
    }

    /// As people and reports see it, with words in place of what is unknown or secret.
    pub fn shown(&self) -> Value {
        match self {
            Self::Unknown => json!(UNKNOWN),
            Self::Sensitive(_) => json!(HIDDEN),
            Self::Plain(value) => value.clone(),
            Self::List(items) => items.iter().map(Self::shown).collect(),
            Self::Map(entries) => entries.iter().map(|(key, entry)| (key.clone(), entry.shown())).collect(),
        }
    }
}

impl From<&Value> for PlanValue {
    /// Of a value that is known and no secret.
    fn from(value: &Value) -> Self {
        Concealer { redactor: &Redactor::default(), key: "" }.conceal(value, &Value::Null, &Value::Null)
    }
}

/// Whether one of the engine's masks marks anything.
pub(super) fn marks_any(mask: &Value) -> bool {
    match mask {
        Value::Array(items) => items.iter().any(marks_any),
        Value::Object(entries) => entries.values().any(marks_any),
        other => *other == true,
    }
}
