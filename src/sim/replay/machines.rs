//! The replay's hypervisor and kubelets.

use std::time::Duration;

use super::{MIB, Replay};
use crate::{
    model::{
        Allocatable, DrainMode, FailureCode, GuestReport, HOSTNAME_LABEL, LabelSet, Machine, Node, PARKING,
        Power, Quiesced, Size, Verdict, Vm, VmName,
    },
    plan::{Action, Outcome, Reply},
};

const BOOT: Duration = Duration::from_mins(1);
const RESUME: Duration = Duration::from_secs(5);
/// The eviction threshold and the kernel's own memory, and the kernel's share of each byte.
pub const LOSS: (i64, f64) = (200 * MIB, 0.017);

impl Replay {
    fn vm(&self, name: &VmName) -> Option<&Vm> {
        self.vms().iter().find(|vm| vm.name == *name)
    }

    pub(super) fn call(&mut self, name: VmName, action: Action) -> Outcome {
        let (vm, mut result) = (self.vm(&name).unwrap().clone(), Ok(Reply::Done));
        let machines = &mut self.zones.get_mut(&vm.zone).unwrap().inventory.machines;
        let mut switch = |power| machines.insert(name.clone(), Machine::new(power));
        match &action {
            Action::Launch if !self.largest_launch.holds(vm.size().unwrap()) => {
                result = Err(FailureCode::HostFull.because("the host has less memory than it says"));
            }
            Action::Launch => {
                switch(Power::Running);
                self.tally.launches += 1;
                // Machines that start together are Ready within seconds of each other, in any order.
                let lag = Duration::from_secs(u64::from(self.tally.launches * 7 % 5));
                self.boots.insert((self.now + BOOT + lag, name.clone()));
            }
            Action::Resume | Action::Start => {
                switch(Power::Running);
                self.cluster.nodes.insert(name.clone(), Node::awaiting_kubelet(&name, &vm.registration()));
                self.boots.insert((self.now + RESUME, name.clone()));
            }
            Action::ShutDown | Action::PowerOff | Action::Park => _ = switch(Power::Off),
            Action::DeleteMachine => _ = machines.remove(&name),
            Action::DeleteNode => {
                self.cluster.nodes.remove(&name);
                self.lose_pods_of(&name);
            }
            Action::EditNode(edit) => {
                for node in self.cluster.nodes.get_mut(&name).into_iter() {
                    edit.apply(node);
                    node.quiesced =
                        node.taints.iter().any(|taint| taint.value == PARKING).then(Quiesced::default);
                }
            }
            Action::ReadNode => result = Ok(Reply::Drain(self.drain(&vm, DrainMode::LetPodsFinish))),
            Action::Drain(mode, _) => result = Ok(Reply::Drain(self.drain(&vm, *mode))),
            Action::ReadLog => result = Ok(Reply::Log(GuestReport::default())),
            Action::CreateToken { .. } | Action::DeleteToken => {}
        }
        self.cluster.nodes_version += 1;
        Outcome { vm: name, action, result }
    }

    pub(super) fn register_nodes(&mut self) {
        while self.boots.first().is_some_and(|(at, _)| *at <= self.now) {
            let (_, name) = self.boots.pop_first().unwrap();
            let Some(vm) = self.vm(&name).filter(|vm| !vm.is_leaving()) else { continue };
            let (registration, Size { cpus, memory }) = (vm.registration(), vm.size().unwrap());
            let lost = (LOSS.0 + self.further_loss) as f64 + memory.0 as f64 * LOSS.1;
            let node = Node {
                ready: Verdict::holds("KubeletReady"),
                boot_id: self.now.to_string(),
                labels: LabelSet::of([
                    &*registration.labels,
                    &[(HOSTNAME_LABEL.into(), name.to_string())].into(),
                ]),
                allocatable: Allocatable {
                    cpu: Some(cpus.into()),
                    memory: Some((memory.0 as f64 - lost).floor()),
                    ephemeral_storage: Some(1e10),
                    pods: Some(110.0),
                },
                ..Node::awaiting_kubelet(&name, &registration)
            };
            self.cluster.nodes.insert(name.clone(), node);
            self.cluster.nodes_version += 1;
            self.start_daemons(&name);
        }
    }
}
