//! The live VMs of each group and the fleet's totals as last committed, because reading them is most of a pass.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::model::{Fleet, GroupName, Phase, Vm};

/// In VMs. Past it, everything is read anew.
const CAPACITY: usize = 32_768;

/// Sorted by name.
#[derive(Clone, Default)]
pub struct LiveVms(Arc<Vec<Arc<Vm>>>);

impl LiveVms {
    pub(super) fn new(by_name: Vec<Vm>) -> Self {
        Self(Arc::new(by_name.into_iter().map(Arc::new).collect()))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Vm> {
        self.0.iter().map(Arc::as_ref)
    }

    pub fn to_vec(&self) -> Vec<Vm> {
        self.iter().cloned().collect()
    }

    fn put(&mut self, vm: &Vm) {
        let vms = Arc::make_mut(&mut self.0);
        match (vms.binary_search_by(|other| other.name.cmp(&vm.name)), vm.phase()) {
            (Ok(index), Phase::Deleted) => drop(vms.remove(index)),
            (Ok(index), _) => vms[index] = Arc::new(vm.clone()),
            (Err(_), Phase::Deleted) => {}
            (Err(index), _) => vms.insert(index, Arc::new(vm.clone())),
        }
    }
}

/// A group's VMs to work on. Copying them is much of a pass, so only those that have changed are copied again.
#[derive(Default)]
pub(crate) struct WorkingCopy {
    source: LiveVms,
    /// Whoever changes one must save it, or drop the whole copy.
    pub vms: Vec<Vm>,
}

impl WorkingCopy {
    pub fn refresh(&mut self, source: &LiveVms) {
        self.vms.truncate(source.0.len().min(self.source.0.len()));
        for (copy, (now, then)) in self.vms.iter_mut().zip(source.0.iter().zip(self.source.0.iter())) {
            if !Arc::ptr_eq(now, then) {
                copy.clone_from(now);
            }
        }
        self.vms.extend(source.iter().skip(self.vms.len()).cloned());
        self.source = source.clone();
        debug_assert!(self.vms.iter().eq(source.iter()), "a VM was changed and not saved");
    }
}

enum Entry {
    Current(LiveVms),
    /// By the writer of this number, which may never commit.
    BeingChanged(u64),
}

#[derive(Default)]
struct State {
    groups: HashMap<GroupName, Entry>,
    fleet: Option<Fleet>,
    writers: u64,
    /// How many VMs may be added before it is worth counting them again.
    slack: usize,
}

impl State {
    fn keep(&mut self, group: GroupName, vms: LiveVms) {
        self.groups.remove(&group);
        let weight = |entry: &Entry| if let Entry::Current(vms) = entry { vms.0.len() + 1 } else { 1 };
        let added = vms.0.len() + 1;
        if added > self.slack {
            self.slack = CAPACITY.saturating_sub(self.groups.values().map(weight).sum());
        }
        if added > self.slack {
            self.groups.clear();
        }
        self.slack = self.slack.saturating_sub(added);
        self.groups.insert(group, Entry::Current(vms));
    }
}

#[derive(Clone, Default)]
pub(super) struct VmCache(Arc<Mutex<State>>);

impl VmCache {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, group: &GroupName) -> Option<LiveVms> {
        match self.state().groups.get(group)? {
            Entry::Current(vms) => Some(vms.clone()),
            Entry::BeingChanged(_) => None,
        }
    }

    /// For whoever holds the writing connection, since only they can know that what they read stays true.
    pub fn cache_writer(&self) -> CacheWriter {
        let mut state = self.state();
        state.writers += 1;
        CacheWriter {
            cache: self.clone(),
            number: state.writers,
            changed: HashMap::new(),
            may_change_fleet: false,
        }
    }
}

/// One writing transaction's share in [`VmCache`].
pub(super) struct CacheWriter {
    cache: VmCache,
    number: u64,
    /// What each group will be after the commit, where that is known.
    changed: HashMap<GroupName, Option<LiveVms>>,
    may_change_fleet: bool,
}

impl CacheWriter {
    pub fn get(&self, group: &GroupName) -> Option<LiveVms> {
        self.cache.get(group)
    }

    pub fn note_read(&self, group: &GroupName, vms: &LiveVms) {
        if !self.changed.contains_key(group) {
            self.cache.state().keep(group.clone(), vms.clone());
        }
    }

    pub fn fleet(&self) -> Option<Fleet> {
        self.cache.state().fleet.clone()
    }

    pub fn note_fleet(&self, fleet: &Fleet) {
        if !self.may_change_fleet {
            self.cache.state().fleet = Some(fleet.clone());
        }
    }

    pub fn forget_fleet(&mut self) {
        self.may_change_fleet = true;
        self.cache.state().fleet = None;
    }

    pub fn note_write(&mut self, vm: &Vm) {
        let withdraw = |group: &GroupName| match self
            .cache
            .state()
            .groups
            .insert(group.clone(), Entry::BeingChanged(self.number))?
        {
            Entry::Current(vms) => Some(vms),
            Entry::BeingChanged(_) => None,
        };
        if let Some(vms) = self.changed.entry(vm.group.clone()).or_insert_with_key(withdraw) {
            vms.put(vm);
        }
    }

    /// The next writer may be at work by now. What it has touched is left to it.
    pub fn note_commit(self) {
        let mut state = self.cache.state();
        for (group, vms) in self.changed {
            if matches!(state.groups.get(&group), Some(Entry::BeingChanged(by)) if *by == self.number) {
                match vms {
                    Some(vms) => state.keep(group, vms),
                    None => drop(state.groups.remove(&group)),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::model::Definition;

    fn vm(name: &str, phase: Phase) -> Vm {
        let group = Definition { name: "web".into(), ..Definition::default() };
        let mut record = serde_json::json!(Vm::requested(name.into(), &group, Timestamp::UNIX_EPOCH));
        record["phase"] = serde_json::json!(phase);
        serde_json::from_value(record).unwrap()
    }

    fn with_b_and_c() -> VmCache {
        let cache = VmCache::default();
        cache
            .cache_writer()
            .note_read(&"web".into(), &LiveVms::new(vec![vm("b", Phase::Ready), vm("c", Phase::Ready)]));
        cache
    }

    fn web(cache: &VmCache) -> Option<Vec<Vm>> {
        cache.get(&"web".into()).map(|vms| vms.to_vec())
    }

    #[test]
    fn a_change_shows_once_it_is_committed() {
        let cache = with_b_and_c();
        let mut writer = cache.cache_writer();
        for changed in [vm("c", Phase::NotReady), vm("a", Phase::Pending), vm("b", Phase::Deleted)] {
            writer.note_write(&changed);
        }
        writer.note_read(&"web".into(), &LiveVms::default());
        assert_eq!(web(&cache), None);
        writer.note_commit();
        assert_eq!(web(&cache), Some(vec![vm("a", Phase::Pending), vm("c", Phase::NotReady)]));
    }

    #[test]
    fn a_writer_that_is_slow_to_tell_of_its_commit_does_not_undo_the_next() {
        let cache = with_b_and_c();
        let mut slow = cache.cache_writer();
        let mut next = cache.cache_writer();
        slow.note_write(&vm("b", Phase::NotReady));
        next.note_write(&vm("b", Phase::Deleted));
        next.note_commit();
        slow.note_commit();
        assert_eq!(web(&cache), None);
    }

    #[test]
    fn a_working_copy_follows_changes_additions_and_removals() {
        let cache = with_b_and_c();
        let mut copy = WorkingCopy::default();
        let steps =
            [("c", Phase::NotReady), ("a", Phase::Pending), ("d", Phase::Ready), ("b", Phase::Deleted)];
        for (name, phase) in steps {
            let mut writer = cache.cache_writer();
            writer.note_write(&vm(name, phase));
            writer.note_commit();
            copy.refresh(&cache.get(&"web".into()).unwrap());
            assert_eq!(Some(&copy.vms), web(&cache).as_ref());
            // As a pass adds a new VM: at the end, not where its name belongs.
            copy.vms.push(vm("a", Phase::Launching));
        }
    }
}
