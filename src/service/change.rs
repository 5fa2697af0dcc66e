//! What all changes share: one transaction, roles, preconditions, dry runs, idempotency and the policy's totals.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Edited, Error, Result, Service,
    review::{Impact, Review, Scope},
};
use crate::{
    model::{
        Caller, Catalog, Event, EventReason, Group, GroupName, Role, ScaledBy, Together, Totals, Urgency, Vm,
    },
    plan,
    reconcile::{observed::View, wake::Wake},
    store::{LiveVms, StoredReply, Tx},
};

/// Who asks for a change, and on what terms.
#[derive(Clone, Debug)]
pub struct Request {
    pub caller: Caller,
    pub dry_run: bool,
    /// It holds for each VM that the request makes go.
    pub urgency: Urgency,
    /// Go ahead only if the group is at one of these generations.
    pub if_generation: Option<Generations>,
    pub idempotency: Option<IdempotencyKey>,
    /// An autoscaler sees only its own groups.
    pub scaled_by: Option<ScaledBy>,
    pub review: Option<Arc<Review>>,
}

#[derive(Clone, Debug)]
pub enum Generations {
    /// The group only has to exist.
    Any,
    OneOf(Vec<u64>),
}

#[derive(Clone, Debug)]
pub struct IdempotencyKey {
    pub key: String,
    /// Tells a repeat from another request under the same key.
    pub request_hash: String,
}

impl Request {
    pub(crate) fn is_forced(&self) -> bool {
        self.urgency == Urgency::Forced
    }

    pub fn by(caller: Caller) -> Self {
        Self {
            caller,
            dry_run: false,
            urgency: Urgency::Usual,
            if_generation: None,
            idempotency: None,
            scaled_by: None,
            review: None,
        }
    }
}

/// A change in progress.
pub(super) struct Change<'a> {
    pub service: &'a Service,
    pub request: &'a Request,
    pub tx: Tx,
    /// No reload comes while `tx` is open.
    pub catalog: Arc<Catalog>,
    pub now: Timestamp,
    pub impact: Impact,
    /// The VMs of all groups that this change makes leave, for a review of each group.
    pub leaving: Together,
    events: Vec<Event>,
    wakes: Vec<Wake>,
}

/// A group and its live VMs, being changed.
pub(super) struct Draft {
    pub group: Group,
    pub vms: Vec<Vm>,
    pub stored_group: Option<Group>,
    pub stored_vms: LiveVms,
    pub scope: Scope,
}

impl Draft {
    pub fn new(group: Group) -> Self {
        Self {
            group,
            vms: Vec::new(),
            stored_group: None,
            stored_vms: LiveVms::default(),
            scope: Scope::default(),
        }
    }

    pub fn check_not_deleting(&self) -> Result<()> {
        if !self.group.deleting {
            return Ok(());
        }
        let name = self.group.name();
        Err(Error::WrongPhase(format!(
            "node group `{name}` is being deleted; to call that off, `nodeherd keep` one of its VMs"
        )))
    }
}

impl Service {
    /// Runs `apply` whole or not at all.
    pub(super) async fn change<T: Serialize + DeserializeOwned>(
        &self,
        request: &Request,
        role: Role,
        apply: impl AsyncFnOnce(&mut Change) -> Result<T>,
    ) -> Result<T> {
        if !request.caller.is(role) {
            return Err(Error::needs(role, "this"));
        }
        if request.is_forced() && !request.caller.is(Role::Admin) {
            return Err(Error::needs(Role::Admin, "force"));
        }
        let actor = request.caller.actor();
        let mut tx = self.store.write().await?;
        if let Some(IdempotencyKey { key, request_hash }) = &request.idempotency
            && let Some(stored) = tx.reply(&actor, key).await?
        {
            if stored.request_hash != *request_hash {
                return Err(Error::invalid("Idempotency-Key", "was already used for a different request"));
            }
            return Ok(crate::model::reread(&stored.reply)?);
        }

        let now = self.observed.update(View::now);
        let mut change = Change {
            service: self,
            request,
            tx,
            catalog: self.catalog(),
            now,
            impact: Impact::default(),
            leaving: Together::new(),
            events: Vec::new(),
            wakes: Vec::new(),
        };
        let reply = apply(&mut change).await?;
        change.conclude_review()?;
        if request.dry_run {
            return Ok(reply);
        }
        let Change { mut tx, events, wakes, .. } = change;
        if let Some(IdempotencyKey { key, request_hash }) = &request.idempotency {
            let stored =
                StoredReply { request_hash: request_hash.clone(), reply: serde_json::to_value(&reply)? };
            tx.save_reply(&actor, key, &stored, now).await?;
        }
        tx.add_events(&events).await?;
        let waker = self.waker.clone();
        tx.commit_then(move || wakes.into_iter().for_each(|wake| waker.wake(wake))).await?;
        Ok(reply)
    }
}

impl Change<'_> {
    /// An event of the caller's doing, to be placed and then [`Self::record`]ed.
    pub fn event(&self, reason: EventReason, message: impl Into<String>) -> Event {
        Event::new(self.now, reason, message).by(self.request.caller.actor())
    }

    pub fn record(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn check_scope(&self, group: &GroupName) -> Result<()> {
        let token = &self.request.caller.token;
        token.covers(group).then_some(()).ok_or_else(|| {
            Error::Forbidden(format!(
                "token {} may change only: {}",
                token.name,
                token.groups.iter().map(GroupName::as_str).collect::<Vec<_>>().join(", ")
            ))
        })
    }

    pub async fn find(&mut self, name: &GroupName) -> Result<Option<Draft>> {
        self.check_scope(name)?;
        let is_visible =
            |group: &Group| self.request.scaled_by.is_none_or(|owner| owner == group.definition.scaled_by);
        let Some(group) = self.tx.group(name).await?.filter(is_visible) else { return Ok(None) };
        if matches!(&self.request.if_generation, Some(Generations::OneOf(seen)) if !seen.contains(&group.generation))
        {
            return Err(Error::Stale(format!(
                "the group has changed; its ETag is now \"{}\"",
                group.generation
            )));
        }
        let vms = self.tx.live_vms(name).await?;
        Ok(Some(Draft {
            stored_group: Some(group.clone()),
            group,
            vms: vms.to_vec(),
            stored_vms: vms,
            scope: Scope::default(),
        }))
    }

    pub async fn load(&mut self, name: &GroupName) -> Result<Draft> {
        self.find(name).await?.ok_or_else(|| Error::NodeGroupNotFound(name.clone()))
    }

    pub fn touch_all_groups(&mut self) {
        self.wakes.push(Wake::All);
    }

    pub async fn propose_replacements(&mut self, draft: &mut Draft) -> Result<()> {
        let (fleet, service) = (self.tx.fleet_without_queues().await?, self.service);
        plan::propose_replacements(
            &draft.group.definition,
            &mut draft.vms,
            &self.catalog,
            &service.observed.read().cluster,
            &fleet,
            self.now,
        );
        Ok(())
    }

    pub async fn save_edit(&mut self, draft: &mut Draft) -> Result<Edited> {
        let replaced = draft.vms.iter().filter(|vm| vm.is_to_be_replaced());
        let removed = draft
            .stored_vms
            .iter()
            .zip(&draft.vms)
            .filter(|(before, after)| before.is_active() && after.is_leaving());
        Ok(Edited {
            replaces: replaced.map(|vm| vm.name.clone()).collect(),
            removes: removed.map(|(_, vm)| vm.name.clone()).collect(),
            group: self.save(draft).await?,
        })
    }

    /// Stores the draft if it differs from what is stored and keeps within the policy.
    pub async fn save(&mut self, draft: &mut Draft) -> Result<Group> {
        self.review(draft).await?;
        if draft.stored_group.as_ref() == Some(&draft.group) && draft.stored_vms.iter().eq(&draft.vms) {
            return Ok(draft.group.clone());
        }
        draft.group.generation += 1;
        plan::summarize(&mut draft.group, &mut draft.vms, &self.service.observed.read().cluster, self.now);
        let demand = |group: &Group| (group.target, group.definition.machine_type.clone());
        let may_grow = draft.stored_group.as_ref().map(demand) != Some(demand(&draft.group));
        let catalog = self.catalog.clone();
        let targeted = |group: &Group| group.targeted(&catalog);
        let own = draft.stored_group.as_ref().map(targeted).unwrap_or_default();
        if may_grow && let Some(limit) = draft.group.definition.limits.passed(own, targeted(&draft.group)) {
            return Err(Error::LimitExceeded(limit));
        }
        let before = if may_grow { Some(self.targeted_totals().await?) } else { None };
        self.tx.save_group_over(draft.stored_group.as_ref(), &draft.group).await?;
        if let Some(before) = before
            && let Some(limit) = catalog.policy.limit_passed(before, self.targeted_totals().await?)
        {
            return Err(Error::LimitExceeded(limit));
        }
        self.save_vms(draft).await?;
        Ok(draft.group.clone())
    }

    pub async fn save_vms(&mut self, draft: &Draft) -> Result<()> {
        self.tx.save_vms(draft.stored_vms.iter(), &draft.vms).await?;
        self.wakes.push(Wake::Group(draft.group.name().clone()));
        Ok(())
    }

    /// To be held against the policy. If that has no totals, nothing is added up.
    pub async fn targeted_totals(&mut self) -> Result<Totals> {
        let Catalog { machine_types, policy, .. } = &*self.catalog;
        if (policy.max_nodes, policy.max_cpus, policy.max_memory) == (None, None, None) {
            return Ok(Totals::default());
        }
        let as_typed =
            |name, target| machine_types.get(name).map(|it| Totals::of(it, target)).unwrap_or_default();
        let (targets, sized) = (self.tx.targets().await?, self.tx.sized_groups().await?);
        let mut totals: Totals = targets.iter().map(|(name, target)| as_typed(name, *target)).sum();
        for group in &sized {
            totals = totals + group.targeted(&self.catalog)
                - as_typed(&group.definition.machine_type, group.target);
        }
        Ok(totals)
    }
}
