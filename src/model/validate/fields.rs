//! Reads a JSON object field by field, so that every fault is found in one go.

use std::{collections::BTreeMap, fmt, marker::PhantomData, str::FromStr};

use serde::{Deserializer, Serialize, de, de::DeserializeOwned};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::model::{clip, decode};

/// More than any list or map of a real definition holds.
const MAX_ITEMS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize, ToSchema)]
pub enum FaultType {
    Required,
    Invalid,
    Forbidden,
    NotFound,
}

/// What is wrong with one field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize, ToSchema)]
pub struct Fault {
    /// A path such as `zones[1]` or `labels[tier]`.
    pub field: String,
    #[serde(rename = "type")]
    pub kind: FaultType,
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    pub fn one(field: &str, kind: FaultType, detail: impl Into<String>) -> Self {
        let mut faults = Self::default();
        faults.add(field, kind, detail);
        faults
    }

    pub fn add(&mut self, field: &str, kind: FaultType, detail: impl Into<String>) {
        // Both may quote the input, whatever its size.
        if self.0.len() < MAX_ITEMS {
            self.0.push(Fault { field: clip(field, 400), kind, detail: clip(&detail.into(), 1000) });
        }
    }

    /// The value, or a fault on `field`.
    pub fn check<T>(&mut self, field: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|detail| self.add(field, FaultType::Invalid, detail)).ok()
    }

    pub fn read<T: DeserializeOwned>(&mut self, field: &str, value: Value) -> Option<T> {
        self.check(field, decode(&value).map_err(|error| error.to_string()))
    }

    /// Reads `value` as an object. Fields that `read` leaves are unknown, and so faults.
    pub fn object<T>(
        &mut self,
        path: &str,
        value: Value,
        read: impl FnOnce(&mut Fields) -> Option<T>,
    ) -> Option<T> {
        let unread = self.read(path, value)?;
        let mut fields = Fields { unread, known: Vec::new(), path, faults: self };
        let result = read(&mut fields);
        for key in std::mem::take(&mut fields.unread).keys().take(MAX_ITEMS) {
            let suggestion = did_you_mean(key, fields.known.iter().map(String::as_str));
            fields.fault(key, FaultType::Forbidden, format!("unknown field{suggestion}"));
        }
        result
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults: Vec<_> =
            self.0.iter().map(|fault| format!("{}: {}", fault.field, fault.detail)).collect();
        f.write_str(&faults.join("; "))
    }
}

/// Reads a whole request body, and succeeds only if it holds no fault.
pub fn read_object<T>(body: Value, read: impl FnOnce(&mut Fields) -> Option<T>) -> Result<T, Faults> {
    let mut faults = Faults::default();
    match faults.object("", body, read) {
        Some(value) if faults.0.is_empty() => Ok(value),
        _ => Err(faults),
    }
}

/// The fields of one object. A null counts as absent.
pub struct Fields<'a> {
    unread: Map<String, Value>,
    /// The keys that were asked for.
    known: Vec<String>,
    path: &'a str,
    faults: &'a mut Faults,
}

impl Fields<'_> {
    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }

    pub fn has(&self, key: &str) -> bool {
        self.unread.get(key).is_some_and(|value| !value.is_null())
    }

    pub fn fault(&mut self, key: &str, kind: FaultType, detail: impl Into<String>) {
        self.faults.add(&self.path_of(key), kind, detail);
    }

    pub fn check<T>(&mut self, key: &str, result: Result<T, String>) -> Option<T> {
        self.faults.check(&self.path_of(key), result)
    }

    pub fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        self.known.push(key.into());
        let value = self.unread.remove(key).filter(|value| !value.is_null())?;
        self.faults.read(&self.path_of(key), value)
    }

    pub fn required<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        if !self.has(key) {
            self.fault(key, FaultType::Required, "is required");
        }
        self.optional(key)
    }

    /// Reads the object under `key`, if there is one.
    pub fn object<T>(&mut self, key: &str, read: impl FnOnce(&mut Fields) -> Option<T>) -> Option<T> {
        let value = self.optional(key)?;
        self.faults.object(&self.path_of(key), value, read)
    }

    /// Reads each item of a list; `read` gets the item's path.
    pub fn list<T>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&mut Faults, &str, Value) -> Option<T>,
    ) -> Vec<T> {
        let items: Vec<Value> = self.optional(key).unwrap_or_default();
        let path = self.path_of(key);
        if self.is_too_long(key, items.len()) {
            return Vec::new();
        }
        let read_item = |(index, item)| read(self.faults, &format!("{path}[{index}]"), item);
        items.into_iter().enumerate().filter_map(read_item).collect()
    }

    /// Like [`Self::list`], for a list that must not be empty.
    pub fn required_list<T>(
        &mut self,
        key: &str,
        read: impl FnMut(&mut Faults, &str, Value) -> Option<T>,
    ) -> Vec<T> {
        if !self.has(key) || self.unread[key].as_array().is_some_and(Vec::is_empty) {
            self.fault(key, FaultType::Required, "needs at least one entry");
        }
        self.list(key, read)
    }

    /// Reads a map of strings; `check` gets each entry's path, key and value.
    pub fn string_map(
        &mut self,
        key: &str,
        check: fn(&mut Faults, &str, &str, &str),
    ) -> BTreeMap<String, String> {
        let entries: Map<String, Value> = self.optional(key).unwrap_or_default();
        let path = self.path_of(key);
        if self.is_too_long(key, entries.len()) {
            return BTreeMap::new();
        }
        let read_entry = |(name, value): (String, Value)| {
            let path = format!("{path}[{name}]");
            let value: String = self.faults.read(&path, value)?;
            check(self.faults, &path, &name, &value);
            Some((name, value))
        };
        entries.into_iter().filter_map(read_entry).collect()
    }

    fn is_too_long(&mut self, key: &str, length: usize) -> bool {
        if length > MAX_ITEMS {
            self.fault(key, FaultType::Invalid, format!("has {length} entries; the limit is {MAX_ITEMS}"));
        }
        length > MAX_ITEMS
    }
}

/// Deserializes a type from its text, and says what was `expected` when given anything else.
pub fn deserialize_text<'de, D, T>(deserializer: D, expected: &'static str) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err = String>,
{
    struct Text<T>(&'static str, PhantomData<T>);

    impl<T: FromStr<Err = String>> de::Visitor<'_> for Text<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }

    deserializer.deserialize_str(Text(expected, PhantomData))
}

/// `; did you mean ...?`, or nothing if no candidate is close.
pub fn did_you_mean<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    // No name is longer, and a comparison's time grows with the length.
    let letters =
        |word: &str| word.chars().take(64).filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase();
    let scored = candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&letters(given), &letters(candidate)), candidate));
    let best = scored.filter(|(likeness, _)| *likeness > 0.82).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, candidate)| format!("; did you mean `{candidate}`?")).unwrap_or_default()
}
