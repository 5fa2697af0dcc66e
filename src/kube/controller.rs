//! Takes each resource's steps, whenever a resource, a Secret or a group has changed.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures_util::{StreamExt, stream};
use tokio::{sync::watch, time::Instant};

use super::{
    Resources,
    client::NO_CRD,
    deletion::{drain_movable, unconfirmed},
    objects::{Listing, NodeGroup, UserData},
    status::Status,
    step::{Facts, Step, is_cleanup, refusal_of},
};
use crate::{
    autoscale::Autoscaler,
    cluster::kubernetes::events::Regarding,
    model::{
        Catalog, ConditionReason, ConditionType, Event, EventReason, Group, GroupName, RESOURCE_ACTOR,
        ResourceLink, Verdict,
    },
    reconcile::observed::Observed,
    service::{Release, Service},
    system::clock,
};

const RESOURCES_AT_ONCE: usize = 16;
/// A pass reads every group, so a burst of changes shares one.
const SHORTEST_GAP: Duration = Duration::from_millis(200);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
/// Another group may have made room, or a schedule may have ended.
const REFUSAL_KEPT: Duration = Duration::from_secs(15);
const STEPS_LIMIT: Duration = Duration::from_secs(30);
/// More than any resource needs. The rest would follow in the next pass.
const MAX_STEPS: usize = 8;

struct Controller {
    resources: Resources,
    service: Arc<Service>,
    autoscaler: Arc<Autoscaler>,
    observed: Arc<Observed>,
}

/// What is kept of a resource from one pass to the next.
#[derive(Default)]
struct Memory {
    /// Versions that nodeherd has written over. The watch is behind while it shows one of them.
    superseded: Vec<String>,
    refusal: Option<Refusal>,
}

struct Refusal {
    verdict: Verdict,
    of: ResourceLink,
    group_generation: Option<u64>,
    catalog: Arc<Catalog>,
    at: Instant,
}

impl Resources {
    /// Runs until dropped.
    pub async fn follow(
        self,
        service: Arc<Service>,
        autoscaler: Arc<Autoscaler>,
        observed: Arc<Observed>,
    ) -> anyhow::Result<()> {
        let controller = Controller { resources: self, service, autoscaler, observed };
        let (groups, secrets) = (watch::channel(Listing::Pending), watch::channel(Listing::Pending));
        tokio::join!(
            controller.resources.watch_groups(groups.0),
            controller.resources.watch_secrets(secrets.0),
            controller.run(groups.1, secrets.1),
        );
        Ok(())
    }
}

impl Controller {
    async fn run(
        &self,
        mut resources: watch::Receiver<Listing<NodeGroup>>,
        mut secrets: watch::Receiver<Listing<UserData>>,
    ) {
        let (mut changes, mut memories) = (self.service.watch_changes(), HashMap::new());
        loop {
            tokio::time::sleep(SHORTEST_GAP).await;
            // Only then is it known to be the cluster that the VMs belong to.
            if !self.observed.read().cluster.reach.is_up() {
                self.note_trouble(None);
                continue;
            }
            changes.mark_unchanged();
            let listings = (resources.borrow_and_update().clone(), secrets.borrow_and_update().clone());
            let mut has_deletions = false;
            let trouble = match listings.0 {
                Listing::Pending => None,
                Listing::Whole(all) => {
                    has_deletions = all.values().any(|resource| resource.is_deleted());
                    let passed = self.pass(&all, &listings.1, &mut memories).await;
                    passed.and(drain_movable(&self.service, &self.autoscaler, &all).await).err().map(failed)
                }
                Listing::Failed(failure) => Some(self.explain(failure.message).await),
            };
            // A deletion may wait for room in the cluster, of which nothing here gets word.
            let is_urgent = trouble.is_some() || has_deletions;
            let pause = if is_urgent { AFTER_FAILURE } else { REFUSAL_KEPT };
            let is_waiting = is_urgent || memories.values().any(|it| it.refusal.is_some());
            self.note_trouble(trouble);
            tokio::select! {
                _ = resources.changed() => {}
                _ = secrets.changed() => {}
                _ = changes.changed() => {}
                () = tokio::time::sleep(pause), if is_waiting => {}
            }
        }
    }

    /// Of a failed listing. Without a definition, no resource is left that could unlock a group.
    async fn explain(&self, why: String) -> Verdict {
        match tokio::time::timeout(STEPS_LIMIT, self.resources.definition()).await {
            Ok(Ok(None)) => match self.service.release_all_groups(Release::DefinitionDeleted).await {
                Ok(()) => ConditionReason::NoCustomResourceDefinition.fails(NO_CRD),
                Err(error) => failed(error.into()),
            },
            _ => ConditionReason::Failed.fails(format!("NodeGroup resources cannot be listed: {why}")),
        }
    }

    fn note_trouble(&self, trouble: Option<Verdict>) {
        self.observed.update(|view| {
            let conditions = &mut view.cluster.conditions;
            let Some(trouble) = trouble else { return conditions.withdraw(ConditionType::ResourcesFollowed) };
            if conditions.of(ConditionType::ResourcesFollowed).is_none() {
                tracing::warn!("{}", trouble.message);
            }
            conditions.report(ConditionType::ResourcesFollowed, trouble, clock::now());
        })
    }

    /// One resource's failure holds up no other.
    async fn pass(
        &self,
        resources: &BTreeMap<String, Arc<NodeGroup>>,
        secrets: &Listing<UserData>,
        memories: &mut HashMap<GroupName, Memory>,
    ) -> anyhow::Result<()> {
        let groups = self.service.all_groups().await?;
        let mut groups: HashMap<_, _> =
            groups.into_iter().map(|group| (group.name().clone(), group)).collect();
        let mut earlier = std::mem::take(memories);
        let work = resources.values().map(|resource| {
            let name = resource.name();
            self.tend(
                resource.clone(),
                groups.remove(&name),
                secrets,
                earlier.remove(&name).unwrap_or_default(),
            )
        });
        let (mut ends, mut outcome) =
            (stream::iter(work.collect::<Vec<_>>()).buffer_unordered(RESOURCES_AT_ONCE), Ok(()));
        while let Some((name, memory, result)) = ends.next().await {
            outcome = outcome.and(result.with_context(|| format!("NodeGroup `{name}` cannot be followed")));
            memories.insert(name, memory);
        }
        for (name, _) in groups.iter().filter(|(_, group)| group.resource.is_some()) {
            self.service.release_group(name, Release::Missing).await?;
        }
        outcome
    }

    async fn tend(
        &self,
        resource: Arc<NodeGroup>,
        group: Option<Group>,
        secrets: &Listing<UserData>,
        mut memory: Memory,
    ) -> (GroupName, Memory, anyhow::Result<()>) {
        let name = resource.name();
        if memory.superseded.iter().any(|version| version == resource.version()) {
            return (name, memory, Ok(()));
        }
        memory.superseded.clear();
        let steps = Box::pin(self.take_steps(resource, group, secrets, &mut memory));
        let result = tokio::time::timeout(STEPS_LIMIT, steps).await.context("it took too long").flatten();
        (name, memory, result)
    }

    async fn take_steps(
        &self,
        mut resource: Arc<NodeGroup>,
        mut group: Option<Group>,
        secrets: &Listing<UserData>,
        memory: &mut Memory,
    ) -> anyhow::Result<()> {
        let (service, name, catalog) = (&self.service, resource.name(), self.service.catalog());
        let generation = |group: &Option<Group>| group.as_ref().map(|group| group.generation);
        let mut known = memory.refusal.take().filter(|it| {
            it.at.elapsed() < REFUSAL_KEPT
                && Arc::ptr_eq(&it.catalog, &catalog)
                && it.group_generation == generation(&group)
        });
        for _ in 0..MAX_STEPS {
            let unconfirmed = unconfirmed(service, group.as_ref()).await?;
            let facts = Facts {
                is_unconfirmed: !unconfirmed.is_empty(),
                resource: &resource,
                group: group.as_ref(),
                secrets,
                secrets_namespace: &self.resources.secrets_namespace,
                refusal: memory.refusal.as_ref().map(|it| &it.verdict),
                now: clock::now(),
            };
            let Some(step) = facts.next_step() else { break };
            let written = match step {
                Step::AddFinalizer => self.resources.set_finalizer(&resource, true).await?,
                Step::RemoveFinalizer => return Ok(_ = self.resources.set_finalizer(&resource, false).await?),
                Step::SetReplicas(replicas) => {
                    return Ok(self.resources.set_replicas(&resource, replicas).await?);
                }
                Step::Report(status) => self.report(&resource, &status).await?,
                Step::Release(why) => {
                    group = Some(service.release_group(&name, why).await?);
                    continue;
                }
                Step::Confirm => {
                    service
                        .confirm_removals(&name, &unconfirmed, "its group's deletion is confirmed")
                        .await?;
                    continue;
                }
                Step::Delete => {
                    group = Some(if is_cleanup(&resource, self.resources.definition().await?.as_ref()) {
                        service.release_group(&name, Release::DefinitionDeleted).await?
                    } else {
                        service.delete_with_resource(&name, resource.uid()).await?
                    });
                    continue;
                }
                Step::Declare(declaration) if known.as_ref().is_some_and(|it| it.of == declaration.link) => {
                    memory.refusal = known.take();
                    continue;
                }
                Step::Declare(declaration) => {
                    let of = declaration.link.clone();
                    match service.follow_resource(&name, declaration).await {
                        Ok(followed) => group = Some(followed),
                        Err(error) => {
                            let (verdict, catalog) =
                                (refusal_of(error, of.secret.is_some())?, catalog.clone());
                            let (group_generation, at) = (generation(&group), Instant::now());
                            memory.refusal = Some(Refusal { verdict, of, group_generation, catalog, at });
                        }
                    }
                    continue;
                }
            };
            let Some(latest) = written.filter(|latest| latest.version() != resource.version()) else { break };
            memory.superseded.push(resource.version().into());
            resource = Arc::new(NodeGroup { past: resource.past, ..latest });
        }
        Ok(())
    }

    /// The status remembers a refusal, so its events are not repeated after a restart.
    async fn report(&self, resource: &NodeGroup, status: &Status) -> anyhow::Result<Option<NodeGroup>> {
        let (name, written) = (resource.name(), self.resources.set_status(resource, status).await?);
        if let Some(refusal) = status.new_refusal(&Status::on(resource)).filter(|_| written.is_some()) {
            let subject = Regarding::RefusedResource { name: name.as_str(), uid: resource.uid() };
            self.resources.cluster.try_event(subject, &refusal.reason, &refusal.message).await;
            let event = Event::new(clock::now(), EventReason::ResourceRefused, &refusal.message);
            self.service.record(&event.on_group(&name).by(RESOURCE_ACTOR.into()).warning()).await;
        }
        Ok(written)
    }
}

fn failed(error: anyhow::Error) -> Verdict {
    ConditionReason::Failed.fails(format!("{error:#}"))
}
