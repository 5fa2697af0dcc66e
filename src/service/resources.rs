//! Groups that follow a `NodeGroup` resource.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    Error, Request, Resize, Result, Service,
    change::{Change, Draft},
    sizing::within_bounds,
};
use crate::{
    display,
    model::{
        Approval, Caller, EventReason, Group, GroupName, RESOURCE_ACTOR, ResourceLink, Role, Vm, VmName,
    },
};

/// What a resource asks of its group.
#[derive(Debug, PartialEq)]
pub(crate) struct Declaration {
    pub definition: Value,
    pub size: Option<u32>,
    pub link: ResourceLink,
}

/// Why a group stops following its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(crate) enum Release {
    #[strum(to_string = "its NodeGroup resource is gone")]
    Missing,
    #[strum(to_string = "its NodeGroup resource or its Secret is older than before, as after a restore")]
    Restored,
    #[strum(to_string = "the CustomResourceDefinition was deleted")]
    DefinitionDeleted,
    #[strum(
        to_string = "its NodeGroup resource was deleted while nodeherd did not watch, perhaps with --cascade=orphan"
    )]
    Unwatched,
    #[strum(to_string = "someone asked to keep the group")]
    Kept,
    #[strum(to_string = "kube.node_groups is off")]
    TurnedOff,
}

fn request() -> Request {
    Request::by(Caller::internal(RESOURCE_ACTOR, Role::Admin))
}

impl Group {
    pub(crate) fn follows(&self, uid: &str) -> bool {
        self.resource.as_ref().is_some_and(|link| link.uid == uid)
    }

    pub(crate) fn check_editable(&self) -> Result<()> {
        let name = self.name();
        match self.resource {
            Some(_) => Err(Error::WrongPhase(format!(
                "node group `{name}` comes from the resource `nodegroups.nodeherd.io/{name}`; change or delete that instead"
            ))),
            None => Ok(()),
        }
    }
}

impl Service {
    /// Creates the group, edits it or takes it over.
    pub(crate) async fn follow_resource(&self, name: &GroupName, declaration: Declaration) -> Result<Group> {
        self.change(&request().reviewed(), Role::Admin, async |change| {
            let found = change.find(name).await?;
            let is_takeover = |draft: &&Draft| !draft.group.follows(&declaration.link.uid);
            let taken = found.as_ref().filter(is_takeover).map(|it| (it.group.clone(), !it.vms.is_empty()));
            let group = change.declare(name, found, declaration).await?;
            if let Some((before, has_vms)) = taken {
                if let Some(why) = change.why_no_takeover(&before, &group).filter(|_| has_vms) {
                    return Err(Error::WrongPhase(why));
                }
                let event =
                    change.event(EventReason::GroupTakenOver, "it now follows its NodeGroup resource");
                change.record(event.on_group(name));
            }
            Ok(group)
        })
        .await
    }

    /// Does nothing unless the group still follows the resource of that `uid`.
    pub(crate) async fn delete_with_resource(&self, name: &GroupName, uid: &str) -> Result<Group> {
        self.change(&request(), Role::Admin, async |change| {
            let mut draft = change.load(name).await?;
            if !draft.group.follows(uid) {
                return Ok(draft.group);
            }
            change.begin_deletion(&mut draft);
            let was_staying = draft.stored_vms.iter().map(|vm| vm.is_active() && vm.has_served());
            for (vm, _) in draft.vms.iter_mut().zip(was_staying).filter(|(_, was_staying)| *was_staying) {
                vm.make_removal_await(Some(Approval::Confirmation));
            }
            change.save(&mut draft).await
        })
        .await
    }

    pub(crate) async fn live_vms(&self, group: &GroupName) -> Result<Vec<Vm>> {
        Ok(self.store.read().await?.live_vms(group).await?.to_vec())
    }

    /// Lets the removal of these VMs go on, of those that await the confirmation of their resource's deletion.
    pub(crate) async fn confirm_removals(
        &self,
        name: &GroupName,
        vms: &HashSet<VmName>,
        why: &str,
    ) -> Result<()> {
        self.change(&request(), Role::Admin, async |change| {
            let mut draft = change.load(name).await?;
            for vm in
                draft.vms.iter_mut().filter(|vm| vm.awaits(Approval::Confirmation) && vms.contains(&vm.name))
            {
                vm.make_removal_await(None);
                change.record(change.event(EventReason::Removing, why).on_vm(vm));
            }
            change.save(&mut draft).await.map(drop)
        })
        .await
    }

    /// The group and its VMs stay, and the API can edit it again.
    pub(crate) async fn release_group(&self, name: &GroupName, why: Release) -> Result<Group> {
        self.change(&request(), Role::Admin, async |change| {
            let mut draft = change.load(name).await?;
            if why == Release::Kept && draft.group.deleting {
                change.keep_all(&mut draft, Vm::can_be_kept, "its group's deletion is called off");
            }
            change.keep_unconfirmed(&mut draft);
            change.release(&mut draft.group, why);
            change.save(&mut draft).await
        })
        .await
    }

    pub(crate) async fn release_all_groups(&self, why: Release) -> Result<()> {
        for group in self.all_groups().await?.iter().filter(|group| group.resource.is_some()) {
            match self.release_group(group.name(), why).await {
                Ok(_) | Err(Error::NodeGroupNotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Change<'_> {
    pub(super) async fn declare(
        &mut self,
        name: &GroupName,
        found: Option<Draft>,
        Declaration { definition, size, link }: Declaration,
    ) -> Result<Group> {
        let of_replicas = |error: Error| Error::invalid("replicas", error.to_string());
        let cloud_init_secret = link.secret.clone();
        let Some(mut draft) = found else {
            let group = Group::new(self.read_definition(name, definition, None)?, self.now);
            let target = within_bounds(&group, size.unwrap_or(group.target).into()).map_err(of_replicas)?;
            return self.create(Group { target, resource: Some(link), cloud_init_secret, ..group }).await;
        };
        draft.check_not_deleting()?;
        self.take_definition(&mut draft, definition).await?;
        if let Some(size) = size.filter(|size| *size != draft.group.target) {
            self.resize(&mut draft, Resize::To(size)).map_err(of_replicas)?;
        }
        draft.group.resource = Some(link);
        draft.group.provisioned = false;
        draft.group.cloud_init_secret = cloud_init_secret;
        self.save(&mut draft).await
    }

    /// A resource that is new to a group may come from an old backup or a wrong export, so it may cost no VM.
    pub(super) fn why_no_takeover(&self, before: &Group, after: &Group) -> Option<String> {
        let mut fields = before.definition.changed_fields(&after.definition);
        if let Some((field, secret)) =
            fields.iter_mut().find(|it| *it == "cloudInit").zip(after.cloud_init_secret.as_ref())
        {
            *field = format!("the text in Secret `{}`", secret.name);
        }
        let is_resized = after.resource.as_ref().is_some_and(|link| link.replicas == Some(after.target));
        if is_resized && after.target < before.target {
            fields.push(format!("replicas (the target is {})", before.target));
        }
        let cost = match self.impact.vms.len() {
            0 if after.target >= before.target && !before.definition.keeps_more_than(&after.definition) => {
                return None;
            }
            0 => "let VMs go".into(),
            count => format!("replace or remove {}", display::counted(count, "VM")),
        };
        Some(format!(
            "node group `{name}` exists, and taking it over with this change of {} would {cost}; undo that \
             difference to `nodeherd get groups {name} -o crd`, or first make the change in nodeherd",
            fields.join(", "),
            name = before.name(),
        ))
    }

    /// Calls off what is left of a deletion that nobody can confirm any more.
    pub(super) fn keep_unconfirmed(&mut self, draft: &mut Draft) {
        self.keep_all(
            draft,
            |vm| vm.awaits(Approval::Confirmation),
            "its group's deletion was never confirmed",
        );
    }

    fn keep_all(&mut self, Draft { group, vms, .. }: &mut Draft, is_kept: impl Fn(&Vm) -> bool, why: &str) {
        let mut kept = 0;
        for vm in vms.iter_mut().filter(|vm| is_kept(vm)) {
            vm.call_off(self.now);
            let event = self.event(EventReason::RemovalCalledOff, why);
            self.record(event.on_vm(vm));
            kept += 1;
        }
        if kept > 0 {
            group.deleting = false;
            let target = (group.target + kept).max(group.min_size()).min(group.definition.max_size);
            self.note_target(group, target);
        }
    }

    pub(super) fn release(&mut self, group: &mut Group, why: Release) {
        if group.resource.take().is_some() && !group.deleting {
            let message = format!("{why}; the group and its VMs stay, and the API can edit it again");
            let event = self.event(EventReason::GroupReleased, message).on_group(group.name());
            self.record(if why == Release::Kept { event } else { event.warning() });
        }
    }
}
