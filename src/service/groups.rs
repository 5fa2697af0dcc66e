//! Creating, editing and deleting groups.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Error, Request, Result, Service,
    change::{Change, Draft},
    review::Scope,
    sizing::within_bounds,
};
use crate::model::{
    Cause, Definition, EventReason, FaultType, Faults, Group, GroupName, Revision, Role, ScaledBy, VmName,
};

/// A group after a change that can make VMs go.
#[derive(Serialize, Deserialize)]
pub struct Edited {
    pub group: Group,
    /// The VMs that are to be replaced.
    pub replaces: Vec<VmName>,
    /// The VMs that this change takes away.
    pub removes: Vec<VmName>,
}

impl Service {
    pub async fn create_group(&self, request: &Request, body: Value) -> Result<Group> {
        self.create_group_at(request, body, None).await
    }

    /// Without a `size`, the group starts at its minimum.
    pub(crate) async fn create_group_at(
        &self,
        request: &Request,
        body: Value,
        size: Option<u32>,
    ) -> Result<Group> {
        self.change(request, Role::Admin, async |change| {
            let definition = Definition::read(body, &change.catalog, None)?;
            if let Some(namesake) = change.tx.group(&definition.name).await? {
                Draft::new(namesake).check_not_deleting()?;
                return Err(Error::NodeGroupExists(definition.name));
            }
            let group = Group::new(definition, change.now);
            let target = within_bounds(&group, size.unwrap_or(group.target).into())?;
            change.create(Group { target, ..group }).await
        })
        .await
    }

    /// Creates the group or replaces its definition; also tells whether it was created.
    pub async fn put_group(
        &self,
        request: &Request,
        name: &GroupName,
        body: Value,
    ) -> Result<(Edited, bool)> {
        self.change(request, Role::Admin, async |change| match change.find(name).await? {
            Some(draft) => Ok((change.redefine(draft, body).await?, false)),
            None => {
                let group =
                    change.create(Group::new(change.read_definition(name, body, None)?, change.now)).await?;
                Ok((Edited { group, replaces: Vec::new(), removes: Vec::new() }, true))
            }
        })
        .await
    }

    /// `patch` is a JSON merge patch of the definition.
    pub async fn patch_group(&self, request: &Request, name: &GroupName, patch: Value) -> Result<Edited> {
        self.change(request, Role::Admin, async |change| {
            let draft = change.load(name).await?;
            if patch.as_object().is_some_and(|patch| patch.len() == 1 && patch.contains_key("status")) {
                return Err(Faults::one(
                    "status",
                    FaultType::Forbidden,
                    "cannot be set; to scale, PUT the group's /size",
                )
                .into());
            }
            let mut body = serde_json::to_value(&draft.group.definition)?;
            json_patch::merge(&mut body, &patch);
            change.redefine(draft, body).await
        })
        .await
    }

    /// The group stays, as `Deleting`, until its VMs are gone.
    pub async fn delete_group(&self, request: &Request, name: &GroupName) -> Result<Edited> {
        self.change(request, Role::Admin, async |change| {
            let mut draft = change.load(name).await?;
            // Once the resource is deleted, this is how an admin forces the drains.
            if !draft.group.deleting {
                draft.group.check_editable()?;
            }
            change.begin_deletion(&mut draft);
            change.save_edit(&mut draft).await
        })
        .await
    }
}

impl Change<'_> {
    /// Reads a definition that must be of the group `name`, and need not say so.
    pub(super) fn read_definition(
        &self,
        name: &GroupName,
        mut body: Value,
        current: Option<&Definition>,
    ) -> Result<Definition> {
        let given = body.as_object_mut().and_then(|body| body.insert("name".into(), name.as_str().into()));
        let definition = Definition::read(body, &self.catalog, current);
        if given.is_none_or(|given| given == name.as_str()) {
            return Ok(definition?);
        }
        let mut faults = definition.err().unwrap_or_default();
        faults.add("name", FaultType::Invalid, format!("must be `{name}`; a group cannot be renamed"));
        Err(faults.into())
    }

    pub(super) async fn create(&mut self, mut group: Group) -> Result<Group> {
        let (floor, _) = group.floor_at(&self.catalog, self.now);
        group.target = group.target_on(floor.as_ref());
        let scheduled = group.take_floor(floor, self.now);
        let definition = &group.definition;
        if self.request.if_generation.is_some() {
            return Err(Error::Stale(format!("there is no node group `{}` to match", definition.name)));
        }
        let message = format!("created with a target of {}", group.target);
        self.record(self.event(EventReason::GroupCreated, message).on_group(&definition.name));
        scheduled.into_iter().for_each(|event| self.record(event));
        if self.tx.is_sweep_paused().await? {
            group.paused = true;
            let message = "it starts paused, because it may have machines that the database does not know; adopt those \
                           and resume it. New groups start so until `nodeherd resume-sweep`";
            self.record(self.event(EventReason::GroupPaused, message).on_group(group.name()).warning());
        }
        self.save(&mut Draft::new(group)).await
    }

    async fn redefine(&mut self, mut draft: Draft, body: Value) -> Result<Edited> {
        draft.check_not_deleting()?;
        draft.group.check_editable()?;
        self.take_definition(&mut draft, body).await?;
        self.save_edit(&mut draft).await
    }

    pub(super) fn begin_deletion(&mut self, draft: &mut Draft) {
        if !draft.group.deleting {
            draft.group.deleting = true;
            draft.group.paused = false;
            let event = self.event(EventReason::GroupDeleting, "removing the group's VMs");
            self.record(event.on_group(draft.group.name()));
        }
        draft.scope = Scope::All;
        self.set_target(draft, 0);
    }

    pub(super) async fn take_definition(&mut self, draft: &mut Draft, body: Value) -> Result<()> {
        let current = &draft.group.definition;
        let definition = self.read_definition(&current.name, body, Some(current))?;
        if definition != *current {
            let message = format!("changed {}", current.changed_fields(&definition).join(", "));
            self.record(self.event(EventReason::GroupUpdated, message).on_group(&definition.name));
            if definition.sizing != current.sizing {
                self.end_consolidation(draft, "the group's sizing was edited");
            }
            let current = &draft.group.definition;
            draft.group.deferred.take_if(|_| definition.scaled_by != ScaledBy::Api);
            let revision = |group| Revision::current(group, &self.catalog, &definition.zones[0], None);
            if revision(current).drift_to(&revision(&definition)).is_some_and(|drift| drift.is_edit) {
                draft.vms.iter_mut().for_each(|vm| vm.end_exemption(Cause::Edited));
                draft.scope = Scope::Replacements;
            }
            draft
                .group
                .cloud_init_secret
                .take_if(|_| definition.cloud_init != draft.group.definition.cloud_init);
            draft.group.definition = definition;
            draft.group.note_zones(&self.catalog, self.now);
            // Whoever edits it means to keep it.
            draft.group.provisioned = false;
            // The edit may be the cure.
            draft.group.backoff.clear();
            draft.group.consolidation_pause = None;
            if draft.group.definition.scaled_by != ScaledBy::PendingPods {
                draft.group.note_blocked(None, self.now);
            }
            draft.group.corrections.mismatches.clear();
            self.propose_replacements(draft).await?;
            let (floor, _) = draft.group.floor_at(&self.catalog, self.now);
            let target = draft.group.target_on(floor.as_ref());
            self.set_target(draft, target);
            draft.group.take_floor(floor, self.now).into_iter().for_each(|event| self.record(event));
        }
        Ok(())
    }
}
