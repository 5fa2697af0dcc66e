//! What a change would do to the VMs, for a dry run; and the proof that it is still what a person has confirmed.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use serde_json::json;

use super::{
    Error, Request, Result,
    change::{Change, Draft},
};
use crate::{
    model::{Vm, VmName, fingerprint},
    plan::{self, VmFate, VmImpact},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Impact {
    pub vms: Vec<VmImpact>,
    /// From and to, if it changes.
    pub target: Option<(u32, u32)>,
}

impl Impact {
    /// Covers all that would be lost. What only delays that may come and go.
    pub fn fingerprint(&self) -> String {
        let losses = self.vms.iter().map(|vm| {
            json!([
                vm.name,
                vm.fate,
                vm.stays,
                vm.awaits_resume,
                vm.is_known,
                vm.evicts,
                vm.destroys,
                vm.also_destroys
            ])
        });
        fingerprint(&json!([self.target, losses.collect::<Vec<_>>()]))
    }
}

/// Goes with a request whose impact is wanted, and receives it.
#[derive(Debug, Default)]
pub struct Review {
    /// The fingerprint of the only impact with which the change may go ahead.
    confirmed: Option<String>,
    found: OnceLock<Impact>,
}

impl Request {
    pub(crate) fn reviewed(self) -> Self {
        Self { review: Some(Arc::default()), ..self }
    }

    /// Fails with [`Error::Stale`] unless the change's impact has this fingerprint.
    pub(crate) fn confirmed_as(self, fingerprint: &str) -> Self {
        let review = Review { confirmed: Some(fingerprint.into()), ..Review::default() };
        Self { review: Some(Arc::new(review)), ..self }
    }

    /// Of the change that this request has been used for.
    pub(crate) fn impact(&self) -> Option<&Impact> {
        self.review.as_ref()?.found.get()
    }
}

/// The VMs that a request is about. They are shown even if it changes nothing for them.
#[derive(Default)]
pub(super) enum Scope {
    #[default]
    Changes,
    Named(HashSet<VmName>),
    Surplus,
    Replacements,
    /// Surplus and replacements.
    Due,
    All,
}

impl Scope {
    fn includes(&self, vm: &Vm, fate: VmFate) -> bool {
        match self {
            Self::Changes => false,
            Self::Named(names) => names.contains(&vm.name),
            Self::Surplus => !vm.is_leaving() && fate == VmFate::Remove,
            Self::Replacements => vm.failure.is_none() && (fate == VmFate::Replace || vm.is_in_pool()),
            Self::Due => !vm.is_leaving() && fate != VmFate::Stop,
            Self::All => true,
        }
    }
}

impl Change<'_> {
    /// Adds what the draft does to the change's impact.
    pub async fn review(&mut self, draft: &Draft) -> Result<()> {
        let Some(stored) = draft.stored_group.as_ref().filter(|_| self.request.review.is_some()) else {
            return Ok(());
        };
        let (fleet, stored_vms, view) =
            (self.tx.fleet().await?, draft.stored_vms.to_vec(), self.service.observed.read());
        let foresee = |group, vms| {
            plan::foresee(group, vms, &self.leaving, &view.cluster, &view.zones, &fleet, self.now)
        };
        let before: HashMap<_, _> =
            foresee(stored, &stored_vms).into_iter().map(|(vm, was)| (&vm.name, was)).collect();
        let is_shown = |(vm, impact): &(&Vm, VmImpact)| {
            draft.scope.includes(vm, impact.fate) || before.get(&vm.name) != Some(impact)
        };
        let shown: Vec<_> = foresee(&draft.group, &draft.vms).into_iter().filter(is_shown).collect();
        self.impact.vms.extend(shown.into_iter().map(|(_, impact)| impact));
        if stored.target != draft.group.target {
            self.impact.target = Some((stored.target, draft.group.target));
        }
        Ok(())
    }

    pub fn conclude_review(&mut self) -> Result<()> {
        let Some(review) = &self.request.review else { return Ok(()) };
        let impact = review.found.get_or_init(|| std::mem::take(&mut self.impact));
        if review.confirmed.as_ref().is_some_and(|confirmed| *confirmed != impact.fingerprint()) {
            return Err(Error::Stale("what this would do has changed since it was confirmed".into()));
        }
        Ok(())
    }
}
