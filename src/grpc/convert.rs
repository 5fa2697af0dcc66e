//! From nodeherd's records to the autoscaler's messages.

use std::collections::BTreeMap;

use super::wire::{self, InstanceState};
use crate::{
    model::{
        Allocatable, Catalog, Definition, FailureCode, Group, HostName, LabelsAndTaints, MachineType, Phase,
        Taint, WaitReason,
    },
    service::Instance,
};

const OUT_OF_RESOURCES: i32 = 1;
const OTHER_ERROR: i32 = 99;

pub fn group(group: &Group) -> wire::NodeGroup {
    let Definition { name, max_size, machine_type, .. } = &group.definition;
    let min_size = group.min_size();
    let debug = format!("{name} ({machine_type}, {min_size}:{max_size})");
    wire::NodeGroup {
        id: name.to_string(),
        min_size: min_size.cast_signed(),
        max_size: max_size.cast_signed(),
        debug,
    }
}

pub fn instance(instance: &Instance) -> wire::Instance {
    let state = match instance.phase {
        // The autoscaler acts on an error only while the instance is being created.
        _ if instance.error.is_some() => InstanceState::Creating,
        Phase::Pending | Phase::Launching | Phase::Booting | Phase::Joining => InstanceState::Creating,
        Phase::Ready | Phase::NotReady | Phase::Stopping | Phase::Stopped | Phase::Warm | Phase::Starting => {
            InstanceState::Running
        }
        Phase::Draining | Phase::Deleting | Phase::Deleted | Phase::Failed => InstanceState::Deleting,
    };
    let error_info = instance.error.clone().map(|(error_code, error_message)| {
        let lacks_room = [
            FailureCode::HostFull.to_string(),
            WaitReason::NoZoneAvailable.to_string(),
            WaitReason::PolicyLimit.to_string(),
        ];
        let instance_error_class =
            if lacks_room.contains(&error_code) { OUT_OF_RESOURCES } else { OTHER_ERROR };
        wire::InstanceErrorInfo { error_code, error_message, instance_error_class }
    });
    wire::Instance {
        id: instance.provider_id.clone(),
        status: Some(wire::InstanceStatus { instance_state: state.into(), error_info }),
    }
}

/// A node as the group's next one will be once it is Ready, so without its startup taints.
pub fn template(group: &Group, catalog: &Catalog, host: Option<&HostName>) -> Option<wire::Node> {
    let definition = &group.definition;
    let machine = catalog.machine_types.get(&definition.machine_type)?;
    let name = format!("{}-template", definition.name);
    let zone = definition.zones.first()?;
    let LabelsAndTaints { mut labels, taints } =
        LabelsAndTaints::of_new_node(&name, definition, machine, zone, group.learned.as_ref());
    catalog.zone_label(zone).place(&mut labels, host);
    let allocatable = Allocatable::expected(definition, machine, group.learned.as_ref());
    let capacity = Allocatable { pods: allocatable.pods, ..Allocatable::capacity(machine) };
    let taint =
        |taint: Taint| wire::Taint { effect: taint.effect.to_string(), key: taint.key, value: taint.value };
    Some(wire::Node {
        metadata: Some(wire::ObjectMeta { name, labels }),
        spec: Some(wire::NodeSpec { taints: taints.into_iter().map(taint).collect() }),
        status: Some(wire::NodeStatus {
            capacity: quantities(capacity, machine),
            allocatable: quantities(allocatable, machine),
            conditions: vec![wire::NodeCondition { r#type: "Ready".into(), status: "True".into() }],
        }),
    })
}

fn quantities(amounts: Allocatable, machine: &MachineType) -> BTreeMap<String, wire::Quantity> {
    let spell = |(name, amount): (&str, f64)| {
        (
            name.to_owned(),
            if name == "cpu" { format!("{:.0}m", amount * 1000.0) } else { format!("{amount:.0}") },
        )
    };
    let extended = machine.resources.iter().map(|(name, amount)| (name.clone(), amount.to_string()));
    amounts.entries().map(spell).chain(extended).map(|(name, text)| (name, wire::Quantity { text })).collect()
}
