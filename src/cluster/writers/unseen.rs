//! Decides on which nodes pods may have written that came and went while the cluster was out of sight.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;

use super::{NodeLabels, Revision, Writer, WriterSpec, Writers, history::SHORTEST_LIFE, revisions::former};
use crate::{
    cluster::template::Template,
    model::{ClusterState, Mounts, Node, Owner, Seen, VmName, Volume, VolumesByClaim},
};

/// What is known of the two ends of a time in which pods were out of sight.
#[derive(Clone, Copy)]
pub(crate) struct Outage<'a> {
    /// `None` if nodeherd has never seen the cluster.
    pub seen_until: Option<Timestamp>,
    /// The workloads as they were then.
    pub last_seen: &'a [WriterSpec],
    pub last_labels: &'a NodeLabels,
    pub cluster: &'a ClusterState,
    /// The machines that have served, and whose Node has gone.
    pub without_node: &'a [VmName],
}

/// All that is known of one workload.
#[derive(Default)]
struct Workload<'a> {
    /// `None` once it has been deleted.
    now: Option<&'a Writer>,
    last_seen: Option<&'a WriterSpec>,
    pods: Vec<&'a Mounts>,
    revisions: Vec<&'a Revision>,
}

impl Workload<'_> {
    /// How often it has been edited since it was last seen, or else since it was made.
    fn edits(&self, WriterSpec { uid, generation, .. }: &WriterSpec) -> i64 {
        let last_seen = self.last_seen.filter(|seen| seen.uid == *uid);
        generation - last_seen.map_or(1, |seen| seen.generation)
    }

    fn may_have_run_after(&self, writer: &Writer, start: Timestamp) -> bool {
        let resizes = self.revisions.iter().map(|revision| revision.last_resize);
        let last_resize = resizes.chain([writer.last_resize]).max().filter(|_| self.edits(&writer.spec) > 0);
        writer.history.may_have_run_after(start, &self.pods, last_resize)
    }

    /// Whether it may have had a template after `start` that neither nodeherd nor the cluster has kept.
    fn has_lost_a_template(&self, writer: &Writer, start: Timestamp) -> bool {
        let is_first_known = self.last_seen.is_some_and(|seen| seen.uid == writer.spec.uid);
        self.edits(&writer.spec) > i64::from(is_first_known)
            && writer.template_edited_at > start
            && !self.revisions.iter().any(|revision| revision.reaches_back_to(start))
    }

    /// The templates of the pods that may have come and gone after `seen_until`.
    ///
    /// Without that time, nodeherd has never seen the cluster. Earlier templates may then be older than any node.
    fn unseen_templates(&self, seen_until: Option<Timestamp>) -> Vec<Template> {
        let former =
            seen_until.map(|start| former(&self.revisions, start + SHORTEST_LIFE)).unwrap_or_default();
        let mut templates: Vec<_> = former.iter().filter_map(|revision| revision.template.clone()).collect();
        let running = self.now.filter(|now| self.may_have_run_after(now, seen_until.unwrap_or_default()));
        let is_gone = |seen: &WriterSpec| self.now.is_none_or(|now| now.spec.uid != seen.uid);
        let last_seen = self.last_seen.filter(|seen| running.is_some() || is_gone(seen));
        templates.extend(last_seen.map(|seen| seen.template.clone()));
        let Some(writer) = running else { return templates };

        let is_in_use = |revision: &&&Revision| {
            revision.has_replicas || writer.current_revision.as_ref() == Some(&revision.name)
        };
        templates
            .extend(self.revisions.iter().filter(is_in_use).filter_map(|revision| revision.template.clone()));
        templates.push(writer.spec.template.clone());
        if seen_until.is_some_and(|start| self.has_lost_a_template(writer, start)) {
            templates =
                templates.iter().flat_map(|template| [template.anywhere(), template.clone()]).collect();
        }
        templates
    }

    /// The volumes that a pod of this template may have mounted after `start`, of those that only their pods can place.
    fn unseen_mounts<'v>(
        &self,
        template: &Template,
        volumes: &VolumesByClaim<'v>,
        start: Timestamp,
    ) -> Vec<(&'v String, &'v Volume)> {
        let of_claim = |claim: &String| volumes.get(claim.as_str()).into_iter().flatten().copied();
        let specs = self.now.map(|now| &now.spec).into_iter().chain(self.last_seen);
        let stems: BTreeSet<_> = specs.flat_map(|spec| &spec.claim_stems).collect();
        // A StatefulSet has one pod at a time for each of its own claims.
        let lasting = self.pods.iter().filter(|pod| pod.end.is_none() && pod.created_at <= start);
        let taken: HashSet<_> = lasting.flat_map(|pod| &pod.claims).collect();
        let is_free = |(_, volume): &(_, &Volume)| volume.claim.as_ref().is_none_or(|it| !taken.contains(it));
        let own = stems.into_iter().flat_map(of_claim).filter(is_free);
        let all = template.claims.iter().flat_map(of_claim).chain(own);
        all.filter(|(_, volume)| volume.is_bound || volume.phase_changed_at > start).collect()
    }

    fn unseen_writes(
        &self,
        owner: &Owner,
        outage: &Outage,
        volumes: &VolumesByClaim,
        former_nodes: &[Node],
    ) -> Vec<(VmName, Seen)> {
        let Outage { cluster, seen_until, without_node, .. } = *outage;
        let edited = self.now.filter(|now| seen_until.is_some() && self.last_seen != Some(&now.spec));
        let pin = edited.and_then(|now| now.pin.clone());
        let mut templates = self.unseen_templates(seen_until);
        templates.dedup();
        let mut writes = Vec::new();
        for template in templates {
            let mounted = self.unseen_mounts(&template, volumes, seen_until.unwrap_or_default());
            if template.host_paths.is_empty() && mounted.is_empty() {
                continue;
            }
            // A template that allows one node leaves nothing to guess, so no later template can free that node.
            let is_certain = template.named_nodes().is_some_and(|names| names.len() == 1);
            let sign = |path| {
                if is_certain { Seen::HostPath(path) } else { Seen::UnseenHostPath(path, pin.clone()) }
            };
            let guess = (!is_certain).then(|| (owner.clone(), pin.clone()));
            for (node, object) in
                template.allowed_vms(cluster.nodes.values().chain(former_nodes), without_node)
            {
                let reaches = |volume: &Volume| match object {
                    Some(Node { labels, .. }) => volume.matches(node, labels),
                    None => volume.may_match(node, |other| cluster.nodes.contains_key(other)),
                };
                let reached = mounted.iter().filter(|(_, volume)| reaches(volume));
                let mounts =
                    reached.map(|&(name, it)| Seen::UnseenMount(name.clone(), it.created_at, guess.clone()));
                let signs = template.host_paths.iter().cloned().map(sign).chain(mounts);
                writes.extend(signs.map(|seen| (node.clone(), seen)));
            }
        }
        writes
    }
}

impl Writers {
    /// Where pods may have written that came and went in that time.
    pub(crate) fn unseen_writes(&self, outage: &Outage) -> Vec<(VmName, Seen)> {
        let Outage { cluster, last_seen, .. } = *outage;
        let mut all: HashMap<&Owner, Workload> = HashMap::new();
        for writer in &self.workloads {
            all.entry(&writer.spec.owner).or_default().now = Some(writer);
        }
        for spec in last_seen {
            all.entry(&spec.owner).or_default().last_seen = Some(spec);
        }
        for revision in &self.revisions {
            all.entry(&revision.owner).or_default().revisions.push(revision);
        }
        for mounts in cluster.contents.mounts.values().flat_map(|pods| pods.values()) {
            if let Some(owner) = mounts.owner.as_ref().filter(|_| cluster.writes_to_node(mounts)) {
                all.entry(owner).or_default().pods.push(mounts);
            }
        }
        let volumes = cluster.contents.storage.volumes.found_by_mounts();
        let former_nodes = outage.last_labels.former_nodes(cluster);
        all.iter()
            .flat_map(|(owner, workload)| workload.unseen_writes(owner, outage, &volumes, &former_nodes))
            .collect()
    }
}
