//! Keeps what is costly to make from a group's VMs, for as long as none of them is written.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::model::GroupName;

/// Groups share these by hash, which costs only a miss and keeps their number fixed.
const COUNTERS: usize = 4096;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For each group, a number that grows whenever one of its VMs is written.
#[derive(Default)]
pub(super) struct Versions(Mutex<HashMap<usize, u64>>);

impl Versions {
    fn slot(group: &GroupName) -> usize {
        std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), group) as usize % COUNTERS
    }

    pub fn of(&self, group: &GroupName) -> u64 {
        lock(&self.0).get(&Self::slot(group)).copied().unwrap_or(0)
    }

    pub fn raise(&self, group: &GroupName) {
        *lock(&self.0).entry(Self::slot(group)).or_default() += 1;
    }
}

struct Entry<V> {
    version: u64,
    weight: usize,
    value: V,
}

/// When its entries together weigh more than its capacity, it starts afresh.
pub struct Memo<K, V> {
    capacity: usize,
    entries: Mutex<HashMap<K, Entry<V>>>,
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::default() }
    }

    pub fn get(&self, key: &K, version: u64) -> Option<V> {
        lock(&self.entries).get(key).filter(|entry| entry.version == version).map(|entry| entry.value.clone())
    }

    pub fn put(&self, key: K, version: u64, weight: usize, value: V) {
        let mut entries = lock(&self.entries);
        entries.remove(&key);
        if entries.values().map(|entry| entry.weight).sum::<usize>() + weight > self.capacity {
            entries.clear();
        }
        entries.insert(key, Entry { version, weight, value });
    }
}
