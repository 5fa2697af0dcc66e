//! Interned text and labels, for what thousands of nodes and pods repeat.

use std::fmt;

use internment::ArcIntern;

use crate::model::Labels;

/// Compared and hashed by address, and freed with its last user.
pub type Symbol = ArcIntern<String>;

pub fn symbol(text: &str) -> Symbol {
    Symbol::from_ref(text)
}

/// Sorted by key. Sets are so small that a scan beats a search.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelSet(Box<[(Symbol, Symbol)]>);

impl LabelSet {
    pub fn of<'a>(labels: impl IntoIterator<Item = &'a Labels>) -> Self {
        Self(labels.into_iter().flatten().map(|(key, value)| (symbol(key), symbol(value))).collect())
    }

    pub fn get(&self, key: &Symbol) -> Option<&Symbol> {
        self.0.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    /// For a key that is not interned.
    pub fn value_of(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known.as_str() == key).map(|(_, value)| value.as_str())
    }

    pub fn to_labels(&self) -> Labels {
        self.0.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    pub fn pairs(&self) -> &[(Symbol, Symbol)] {
        &self.0
    }
}

impl fmt::Display for LabelSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|(key, value)| format!("{key}={value}")).collect();
        f.write_str(&pairs.join(", "))
    }
}
