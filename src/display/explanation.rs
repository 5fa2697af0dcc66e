//! What the autoscaler would do for a manifest, in sentences.

use super::counted;
use crate::api::{Explanation, NodeSize, WorkloadVerdict};
use crate::model::{Size, first_lines};

pub fn plan(explanation: &Explanation) -> String {
    let steps = explanation.plan.iter().map(|step| {
        format!(
            "{} to {}group {}{}",
            counted(step.add, "node"),
            if step.create { "the new " } else { "" },
            step.group,
            if step.nodes.is_empty() { String::new() } else { format!(" ({})", node_sizes(&step.nodes)) }
        )
    });
    let added = match steps.collect::<Vec<_>>().join(", ") {
        steps if steps.is_empty() => "No node would be added.".into(),
        steps => format!("This would add {steps}."),
    };
    match explanation.unplaced {
        0 => added,
        pods => format!("{added} {} would stay pending.", counted(pods, "pod")),
    }
}

pub(crate) fn node_sizes(nodes: &[NodeSize]) -> String {
    const SHOWN: usize = 8;
    let spell = |&NodeSize { cpus, memory, count }| format!("{count} with {}", Size { cpus, memory });
    first_lines(&nodes.iter().map(spell).collect::<Vec<_>>(), SHOWN).join(", ")
}

pub(crate) fn extent(workload: &WorkloadVerdict) -> String {
    match workload.kind.as_str() {
        "DaemonSet" => "a pod on each node that it fits".into(),
        _ => format!("{}, {} on existing nodes", counted(workload.pods, "pod"), workload.on_existing_nodes),
    }
}

/// What the plan leaves out or takes for granted, as sentences.
pub(crate) fn caveats(Explanation { uncounted, notes, .. }: &Explanation) -> Vec<String> {
    let left_out = (!uncounted.is_empty()).then(|| {
        format!("Left out, because nodeherd cannot tell which pods they make: {}", uncounted.join(", "))
    });
    notes.iter().map(|note| format!("Note: {note}.")).chain(left_out).collect()
}
