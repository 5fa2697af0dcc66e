//! From an object with pod templates to the pods that its controller would make.

use std::collections::HashSet;

use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use super::{
    MAX_WORKLOADS, ObjectRef, Reader, field_name,
    kinds::{self, Source},
};
use crate::{
    fit::{self, Claim, SharedShape},
    model::{FaultType::Required, clip, one_line},
};

pub struct Workload {
    pub name: String,
    pub kind: String,
    pub pods: u32,
    pub(crate) pod: core::Pod,
    /// One claim of each is made for each pod. A StatefulSet adds `-ORDINAL` to these names.
    pub(crate) own_claims: Vec<(String, Claim)>,
    pub(crate) first_ordinal: u32,
    is_named: bool,
    owner: Option<ObjectRef>,
}

impl Workload {
    pub(crate) fn namespace(&self) -> &str {
        self.pod.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn reference(&self) -> ObjectRef {
        ObjectRef { kind: self.kind.clone(), namespace: self.namespace().into(), name: self.name.clone() }
    }

    pub(crate) fn is_daemon_set(&self) -> bool {
        self.kind == "DaemonSet"
    }

    pub(crate) fn shape_of(kind: &str, pod: core::Pod) -> SharedShape {
        if kind == "DaemonSet" { fit::daemon_shape(pod) } else { fit::shape_of(&pod) }.into()
    }
}

impl Reader {
    pub(super) fn workloads(&mut self, object: Value, sources: &[Source]) {
        if self.check_size(&object).is_none() {
            return;
        }
        let kind = self.current.kind.clone();
        for source in sources {
            if let Some(job) =
                source.template.strip_suffix("/template/spec/template").filter(|_| kind == "JobSet")
            {
                self.check_depths(job, object.pointer(job).unwrap_or(&Value::Null), source, &kind);
            } else if kinds::is_built_in(&kind, &object) {
                self.check_depths("", &object, source, &kind);
            } else {
                self.note_rules_outside_template(&object);
                if source.counts.iter().flatten().all(|place| object.pointer(place).is_none()) {
                    self.manifests.notes.push(format!(
                        "cannot tell how many pods {} makes, so it counts as one",
                        self.current
                    ));
                }
            }
            if self.manifests.workloads.len() <= MAX_WORKLOADS
                && let Some(workload) = self.workload(&object, source)
            {
                self.note_delays(&object, source);
                self.manifests.workloads.push(workload);
            }
        }
    }

    fn workload(&mut self, object: &Value, source: &Source) -> Option<Workload> {
        let ObjectRef { kind, namespace, name } = self.current.clone();
        let name = name + &one_line(&clip(&source.suffix, 64));
        let (mut spec, labels) =
            self.pod(&source.template, object.pointer(&source.template).unwrap_or(&Value::Null))?;
        // A DaemonSet adds no node.
        let pods = if kind == "DaemonSet" { 0 } else { self.count(object, source)? };
        let own_claims = self.own_claims(&mut spec, object, &name);
        self.check_factor("/spec/volumeClaimTemplates", own_claims.len(), "claims for each pod")?;
        let metadata = kube::api::ObjectMeta {
            labels,
            namespace: Some(namespace),
            name: Some(name.clone()),
            ..Default::default()
        };
        let pod = core::Pod { metadata, spec: Some(spec), status: None };
        let first_ordinal =
            object["spec"]["ordinals"]["start"].as_u64().and_then(|start| start.try_into().ok()).unwrap_or(0);
        Some(Workload {
            name,
            kind,
            pods,
            pod,
            own_claims,
            first_ordinal,
            is_named: object["metadata"]["name"].is_string(),
            owner: ObjectRef::of(&object["metadata"]["ownerReferences"][0], self.current.namespace.clone()),
        })
    }

    fn count(&mut self, object: &Value, source: &Source) -> Option<u32> {
        let mut pods = 1u32;
        for places in &source.counts {
            let mut factor = None::<u32>;
            for place in places {
                let written =
                    self.typed::<Option<u32>>(place, object.pointer(place).cloned().unwrap_or_default())?;
                factor =
                    Some(factor.map_or(written.unwrap_or(1), |first| first.min(written.unwrap_or(first))));
            }
            pods = pods.saturating_mul(factor?);
        }
        Some(pods)
    }

    fn pod(
        &mut self,
        place: &str,
        template: &Value,
    ) -> Option<(core::PodSpec, Option<crate::model::Labels>)> {
        let mut written =
            json!({"metadata": {"labels": template["metadata"]["labels"]}, "spec": template["spec"]});
        if written["spec"]["containers"].as_array().is_none_or(Vec::is_empty) {
            let field = field_name(&format!("{place}/spec/containers"));
            self.faults.add(&field, Required, format!("in {}: is required", self.current));
            return None;
        }
        self.tidy(place, &mut written)?;
        let read: core::PodTemplateSpec = self.typed(place, written.clone())?;
        let mut spec = read.spec?;
        self.check_known(&format!("{place}/spec"), &written["spec"], &json!(spec), false);
        let containers = spec.containers.len() + spec.init_containers.as_ref().map_or(0, Vec::len);
        self.check_factor(&format!("{place}/spec/containers"), containers, "containers")?;
        fit::admit_template(&mut spec);
        // They can be most of a template, and no filter reads them.
        for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
            container.env = None;
            container.command = None;
            container.args = None;
        }
        Some((spec, read.metadata.and_then(|metadata| metadata.labels)))
    }

    /// Also gives the pod a volume for each of a StatefulSet's.
    fn own_claims(&mut self, spec: &mut core::PodSpec, object: &Value, name: &str) -> Vec<(String, Claim)> {
        let volumes = spec.volumes.get_or_insert_default();
        let ephemeral = |volume: &core::Volume| {
            let spec = Some(volume.ephemeral.clone()?.volume_claim_template?.spec);
            Some((
                format!("{name}-{}", volume.name),
                core::PersistentVolumeClaim { spec, ..Default::default() },
            ))
        };
        let mut claims: Vec<_> = volumes.iter().filter_map(ephemeral).collect();
        for (index, template) in
            object["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten().enumerate()
        {
            let place = format!("/spec/volumeClaimTemplates/{index}");
            let mut written = json!({"spec": template["spec"]});
            self.tidy(&place, &mut written);
            let volume_name = clip(template["metadata"]["name"].as_str().unwrap_or_default(), 63);
            let claim_name = format!("{volume_name}-{name}");
            claims.extend(self.typed(&place, written).map(|claim| (claim_name.clone(), claim)));
            let claim = Some(core::PersistentVolumeClaimVolumeSource { claim_name, read_only: None });
            volumes.retain(|volume| volume.name != volume_name);
            volumes.push(core::Volume {
                name: volume_name,
                persistent_volume_claim: claim,
                ..Default::default()
            });
        }
        claims
            .into_iter()
            .map(|(name, claim)| (name, Claim::of(claim).once_provisioned().for_each_pod()))
            .collect()
    }

    /// `kubectl get all` lists a Deployment with its ReplicaSet and its pods, and two files may hold the same object.
    pub(super) fn drop_repeats(&mut self) {
        let workloads = &mut self.manifests.workloads;
        let mut later = HashSet::new();
        workloads.reverse();
        workloads.retain(|workload| {
            let is_owned = workload.owner.as_ref().is_some_and(|owner| self.seen.contains(owner));
            !is_owned && (!workload.is_named || later.insert(workload.reference()))
        });
        workloads.reverse();
    }

    /// A chart that has a HorizontalPodAutoscaler often leaves `replicas` out. At 0 replicas, one is off.
    pub(super) fn apply_autoscalers(&mut self) {
        for workload in self.manifests.workloads.iter_mut().filter(|workload| workload.pods > 0) {
            let object_ref = workload.reference();
            let pods = self
                .bounds
                .get(&object_ref)
                .map_or(workload.pods, |(least, most)| workload.pods.max(*least).min(*most));
            if std::mem::replace(&mut workload.pods, pods) != pods {
                self.manifests.notes.push(format!(
                    "the replicas of {object_ref} count as {pods}, within its autoscaler's bounds"
                ));
            }
        }
    }

    fn note_delays(&mut self, object: &Value, source: &Source) {
        let hook = object["metadata"]["annotations"]["helm.sh/hook"].as_str().unwrap_or_default();
        let gates = object.pointer(&format!("{}/spec/schedulingGates/0", source.template));
        for (holds, state) in [
            (object["spec"]["suspend"] == true, "is suspended"),
            (gates.is_some(), "has a scheduling gate"),
            (hook.starts_with("test"), "runs only in `helm test`"),
        ] {
            self.manifests
                .notes
                .extend(holds.then(|| format!("{} {state}, and counts as if it ran now", self.current)));
        }
    }
}
