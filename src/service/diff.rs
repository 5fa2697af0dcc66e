//! What a file would change, for callers who may change nothing.

use serde_json::{Value, json};

use super::{Declaration, Error, Request, Result, Service, change::Change};
use crate::{
    api::{DiffAction, GroupDiff, field_changes},
    model::{Caller, Definition, Group, GroupName, ResourceLink, ResourceSpec, Role},
};

pub(crate) enum Proposal {
    Definition(Value),
    /// A resource's `spec`.
    Spec(Value),
    Deletion,
}

impl Service {
    pub(crate) async fn diff(
        &self,
        caller: &Caller,
        name: &GroupName,
        proposal: Proposal,
    ) -> Result<GroupDiff> {
        let _turn = self.diff_turn.lock().await;
        let request =
            Request { dry_run: true, ..Request::by(Caller::internal("diff", Role::Admin)) }.reviewed();
        self.change(&request, Role::Admin, async |change| match proposal {
            Proposal::Definition(definition) => {
                let spec = ResourceSpec { definition, replicas: None, secret: None };
                change.diff(caller, name, spec, false).await
            }
            Proposal::Spec(spec) => change.diff(caller, name, ResourceSpec::read(spec)?, true).await,
            Proposal::Deletion => {
                let mut draft = change.load(name).await?;
                let before = draft.group.clone();
                change.begin_deletion(&mut draft);
                let after = change.save(&mut draft).await?;
                Ok(GroupDiff { action: DiffAction::Delete, ..change.difference(Some(&before), &after) })
            }
        })
        .await
    }
}

impl Change<'_> {
    async fn diff(
        &mut self,
        caller: &Caller,
        name: &GroupName,
        mut spec: ResourceSpec,
        is_resource: bool,
    ) -> Result<GroupDiff> {
        if !spec.definition.is_object() {
            return Err(Error::invalid("", "must be a mapping of a group's fields"));
        }
        let found = self.find(name).await?;
        let has_vms = found.as_ref().is_some_and(|draft| !draft.vms.is_empty());
        let before = found.as_ref().map(|draft| draft.group.clone());
        let mut notes = Vec::new();
        if let Some(before) = &before {
            notes.extend(self.hide_cloud_init(caller, before, &mut spec)?);
        }
        let size = spec.asked_size(before.as_ref().and_then(|group| group.resource.as_ref()));
        let link = ResourceLink { secret: spec.secret, replicas: spec.replicas, ..ResourceLink::default() };
        let after =
            self.declare(name, found, Declaration { definition: spec.definition, size, link }).await?;
        match &before {
            Some(before) if !is_resource => {
                notes.extend(before.check_editable().err().map(|error| error.to_string()))
            }
            Some(before) if before.resource.is_none() && has_vms => {
                notes.extend(self.why_no_takeover(before, &after))
            }
            _ => {}
        }
        Ok(GroupDiff { notes, ..self.difference(before.as_ref(), &after) })
    }

    /// Puts the stored text in the place of one that is not to be compared, and says so. To learn whether a text is
    /// the stored one, also from the nodes that it would replace, is to try out passwords.
    fn hide_cloud_init(
        &self,
        caller: &Caller,
        group: &Group,
        spec: &mut ResourceSpec,
    ) -> Result<Option<String>> {
        let stored = &group.definition.cloud_init;
        let is_given = !spec.definition["cloudInit"].is_null();
        let note = match &spec.secret {
            Some(secret) if group.resource.is_some() && group.cloud_init_secret.as_ref() == Some(secret) => {
                None
            }
            Some(_) => Some("the Secret is not read"),
            None if is_given && stored.is_some() && !caller.is(Role::Admin) => {
                let without = Definition { cloud_init: None, ..group.definition.clone() };
                self.read_definition(group.name(), spec.definition.clone(), Some(&without))?;
                Some("only an admin's token may compare cloudInit")
            }
            None => return Ok(None),
        };
        spec.definition["cloudInit"] = json!(stored);
        Ok(note.map(|why| format!("{why}; if the user data differs, every node of the group is replaced")))
    }

    fn difference(&self, before: Option<&Group>, after: &Group) -> GroupDiff {
        let changes = field_changes(before, after);
        GroupDiff {
            name: after.name().clone(),
            action: match before {
                None => DiffAction::Create,
                Some(_) if changes.is_empty() => DiffAction::None,
                Some(_) => DiffAction::Update,
            },
            changes,
            impact: self.impact.vms.clone(),
            notes: Vec::new(),
        }
    }
}
