//! What a change does to VMs, line by line.

use crate::plan::{VmFate, VmImpact};

#[derive(Default)]
pub(crate) struct Losses {
    pub vms: Vec<String>,
    pub pods: Vec<String>,
    pub claims: Vec<String>,
    /// Data that has no claim.
    pub other_data: Vec<String>,
    pub holds: Vec<String>,
    /// Whether the cluster could be asked.
    pub is_known: bool,
}

impl Losses {
    pub fn of(impact: &[VmImpact]) -> Self {
        let mut losses = Self { is_known: impact.iter().all(|vm| vm.is_known), ..Self::default() };
        for VmImpact {
            name,
            fate,
            stays,
            awaits_resume,
            evicts,
            interrupts,
            destroys,
            also_destroys,
            holds,
            ..
        } in impact
        {
            losses.vms.push(match (stays, awaits_resume) {
                (true, _) => format!("{name} (stays for now)"),
                (_, true) => format!("{name} (once the group is resumed)"),
                _ if *fate == VmFate::Taint => format!("{name} (stays, and gets the taint)"),
                _ => name.to_string(),
            });
            losses.pods.extend(evicts.iter().map(|pod| {
                if interrupts.contains(pod) { format!("{pod} (its work is cut short)") } else { pod.clone() }
            }));
            losses.claims.extend(destroys.iter().map(|claim| format!("{claim}, on {name}")));
            losses.other_data.extend(also_destroys.iter().map(|data| format!("{data}, on {name}")));
            losses.holds.extend(holds.iter().map(|hold| format!("{name}: {}", hold.message)));
        }
        losses
    }
}
