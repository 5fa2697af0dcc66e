//! Which machines a provider may touch: this installation's, and those that it has adopted.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{Result, not_ours};
use crate::model::{GroupName, InstallationId, Inventory, Machine, VmName};

#[derive(Clone)]
pub(crate) struct Owner {
    pub id: InstallationId,
    adopted: Arc<Mutex<HashSet<VmName>>>,
}

impl Owner {
    pub fn new(id: InstallationId) -> Self {
        Self { id, adopted: Arc::default() }
    }

    fn adopted(&self) -> MutexGuard<'_, HashSet<VmName>> {
        self.adopted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn adopt(&self, name: &VmName) {
        self.adopted().insert(name.clone());
    }

    /// The installation whose mark a machine of this name must have, if it is any installation's name.
    pub fn maker_of(&self, name: &VmName) -> Option<InstallationId> {
        name.group_in(&self.id).map(|_| self.id.clone()).or_else(|| Some(name.origin()?.1))
    }

    /// The group of a machine that may be touched.
    pub fn group_of(&self, name: &VmName) -> Result<GroupName> {
        let adopted = || name.origin().filter(|_| self.adopted().contains(name)).map(|(group, _)| group);
        name.group_in(&self.id).or_else(adopted).ok_or_else(|| not_ours(name))
    }

    /// `marked` are the machines whose mark is that of their name's installation.
    pub fn inventory(&self, identity: String, marked: BTreeMap<VmName, Machine>) -> Inventory {
        let (machines, foreign) = marked.into_iter().partition(|(name, _)| name.group_in(&self.id).is_some());
        Inventory { identity, machines, foreign, ..Inventory::default() }
    }
}
