//! The labels and taints that nodeherd puts on a VM's Node, and how it tells them from other people's.

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use crate::model::{
    ARCH_LABEL, Definition, GPU_LABEL, GROUP_LABEL, HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, Labels, Learned,
    MachineType, MachineTypeName, Node, PEERS_TAINT, Registration, SIZE_LABEL, SPARE_TAINT, Taint,
    TaintEffect, Vm, WarmVm, ZONE_LABEL, ZoneName, kubelet_may_set,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LabelsAndTaints {
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl LabelsAndTaints {
    pub fn of(
        group: &Definition,
        type_name: &MachineTypeName,
        machine: Option<&MachineType>,
        zone: &ZoneName,
    ) -> Self {
        let own = [
            (GROUP_LABEL, group.name.as_str()),
            (ZONE_LABEL, zone.as_str()),
            (INSTANCE_TYPE_LABEL, type_name.as_str()),
        ];
        let gpu = machine.is_some_and(MachineType::has_gpu).then_some((GPU_LABEL, type_name.as_str()));
        let mut labels = group.labels.clone();
        labels.extend(own.into_iter().chain(gpu).map(|(key, value)| (key.to_owned(), value.to_owned())));
        Self { labels, taints: group.taints.clone() }
    }

    /// With the labels that the kubelet will add.
    pub fn of_new_node(
        name: &str,
        group: &Definition,
        machine: &MachineType,
        zone: &ZoneName,
        learned: Option<&Learned>,
    ) -> Self {
        let mut all = Self::of(group, &group.machine_type, Some(machine), zone);
        let arch =
            machine.arch.map(|arch| arch.to_string()).or(learned.and_then(|learned| learned.arch.clone()));
        let arch = arch.as_deref().unwrap_or("amd64");
        let old_names = [("beta.kubernetes.io/os", "linux"), ("beta.kubernetes.io/arch", arch)];
        for (key, value) in [(HOSTNAME_LABEL, name), ("kubernetes.io/os", "linux"), (ARCH_LABEL, arch)]
            .into_iter()
            .chain(old_names)
        {
            all.labels.entry(key.into()).or_insert(value.into());
        }
        all
    }
}

/// A kubelet that registers anew does so with the labels and taints of its first boot, some of which have been taken off since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FirstBoot {
    applied: ArcIntern<LabelsAndTaints>,
    /// The UID of the Node that they were last taken off.
    node: Option<String>,
}

impl Vm {
    /// Records what the Node has from nodeherd, once all else has been taken off it.
    pub(crate) fn set_applied(&mut self, all: LabelsAndTaints, node: Option<&Node>) {
        let drops_label = self.applied.labels.keys().any(|key| !all.labels.contains_key(key));
        let drops_taint = self.applied.taints.iter().any(|taint| !all.taints.contains(taint));
        if self.first_boot.is_none() && (drops_label || drops_taint) {
            let node = node.map(|node| node.uid.clone());
            self.first_boot = Some(FirstBoot { applied: self.applied.clone(), node }.into());
        }
        self.applied = all.into();
    }

    /// Takes what a Node has registered with for nodeherd's own again, if that Node is a new one.
    pub(crate) fn note_new_node(&mut self, node: &Node) {
        let Some(first) = self.first_boot.as_mut().filter(|it| it.node.as_ref() != Some(&node.uid)) else {
            return;
        };
        first.node = Some(node.uid.clone());
        let mut all = LabelsAndTaints::clone(&first.applied);
        all.labels.extend(self.applied.labels.clone());
        let current = std::mem::replace(&mut self.applied, all.into());
        self.note_taints(&current.taints);
    }

    /// The labels and taints that `group` wants on this VM's Node.
    pub fn wanted_labels_and_taints(&self, group: &Definition) -> LabelsAndTaints {
        let mut all = LabelsAndTaints::of(
            group,
            &self.machine_type,
            self.build.as_ref().map(|build| &build.machine),
            &self.zone,
        );
        self.zone_label.place(&mut all.labels, self.host.as_ref());
        let size = self.size_for_pods();
        all.labels.extend(size.map(|size| (SIZE_LABEL.into(), size.label())));
        let waiting =
            || Taint { key: PEERS_TAINT.into(), value: String::new(), effect: TaintEffect::NoSchedule };
        all.taints.extend(self.request.awaits_peers.then(waiting));
        // With a hard taint or a cordon, the scheduler would preempt a job elsewhere although this node has room.
        let spare =
            || Taint { key: SPARE_TAINT.into(), value: String::new(), effect: TaintEffect::PreferNoSchedule };
        all.taints.extend(self.is_avoided.then(spare));
        all.taints.extend(self.warm.map(WarmVm::taint));
        all
    }

    /// Records taints before they are put on the Node, so that they can be taken off again later.
    pub(crate) fn note_taints(&mut self, taints: &[Taint]) {
        let mut all = LabelsAndTaints::clone(&self.applied);
        all.taints.retain(|taint| !taints.iter().any(|other| other.same_slot(taint)));
        all.taints.extend_from_slice(taints);
        self.applied = all.into();
    }

    /// What the kubelet registers with. Labels that it may not set are patched on afterwards.
    pub fn registration(&self) -> Registration {
        let mut labels = self.applied.labels.clone();
        labels.retain(|key, _| kubelet_may_set(key));
        let startup_taints = self.build.iter().flat_map(|build| &build.startup_taints);
        let taints = self.applied.taints.iter().chain(startup_taints).cloned().collect();
        Registration { provider_id: self.provider_id.clone(), labels: labels.into(), taints }
    }
}
