use super::{
    client::Client,
    get::{self, or_dash},
    output::{self, say, table},
    subject::{Found, Subject},
};
use crate::{
    api::{GroupStatus, GroupView, VmView},
    display,
    model::{Failure, WaitReason},
    system::clock,
};

const VMS_SHOWN: usize = 50;
const EVENTS_SHOWN: usize = 15;

pub async fn run(client: &Client, subject: Subject) -> anyhow::Result<()> {
    let filter = match subject.find(client).await? {
        Found::Group(group) => {
            let name = group.definition.name.to_string();
            describe_group(&group, &client.list("vms", &[("group", &name)], VMS_SHOWN + 1).await?)?;
            ("group", name)
        }
        Found::Vm(vm) => {
            describe_vm(&vm);
            ("vm", vm.name.to_string())
        }
        Found::Stray(what) => {
            say(what);
            return Ok(());
        }
    };
    say("");
    output::events(&client.list("events", &[(filter.0, &filter.1)], EVENTS_SHOWN).await?);
    Ok(())
}

fn describe_group(group: &GroupView, vms: &[VmView]) -> anyhow::Result<()> {
    say(serde_saphyr::to_string(&group.definition)?);
    let GroupStatus { ready, target_size, paused, conditions, .. } = &group.status;
    say(format!(
        "{ready} of {target_size} nodes are Ready.{}\n",
        if *paused { " The group is paused." } else { "" }
    ));
    if let Some(resource) = &group.status.resource {
        say(format!("It comes from the resource nodegroups.nodeherd.io/{}.\n", resource.name));
    }
    if let Some(scheduled) = &group.status.scheduled {
        say(format!("Scheduled: {}.\n", scheduled.in_words()));
    }
    if let Some(deferred) = &group.status.deferred {
        say(format!(
            "A webhook's scale-down to {} takes effect {}.\n",
            deferred.size,
            display::relative(&deferred.at)
        ));
    }
    output::conditions(conditions);
    say("");
    get::vms(&vms[..vms.len().min(VMS_SHOWN)]);
    if vms.len() > VMS_SHOWN {
        say(format!("For the rest: nodeherd get vms --group {}", group.definition.name));
    }
    Ok(())
}

fn describe_vm(vm: &VmView) {
    let facts = [
        ("Phase:", format!("{} ({})", vm.phase, display::relative(&vm.phase_since))),
        ("Group:", vm.group.to_string()),
        ("Machine:", format!("{} in zone {}", vm.machine_type, vm.zone)),
        ("Size:", or_dash(vm.cpus.zip(vm.memory).map(|(cpus, memory)| crate::model::Size { cpus, memory }))),
        ("Host:", or_dash(vm.host.as_ref())),
        ("Machine ID:", or_dash(vm.machine_id.as_ref())),
        (
            "Image:",
            or_dash(vm.image.as_ref())
                + &vm.image_checksum.as_ref().map(|sum| format!(" ({sum:.19})")).unwrap_or_default(),
        ),
        ("Kubernetes:", or_dash(vm.kubernetes_version.as_ref())),
        ("Address:", or_dash(vm.address)),
        ("Provider ID:", vm.provider_id.clone()),
        (
            "Departure:",
            or_dash(
                vm.departure.as_ref().map(|it| format!("{} ({}), as {}", it.cause, it.stage, it.message)),
            ),
        ),
        ("Successor:", or_dash(vm.departure.as_ref().and_then(|it| it.successor.as_ref()))),
        (
            "Waiting:",
            or_dash(vm.wait.as_ref().map(|wait| match wait.reason {
                // Its deadline only marks it as overdue, and would read as the end of the disk.
                WaitReason::DrainBlocked => wait.message.clone(),
                _ => format!("{} (deadline {})", wait.message, display::relative(&wait.deadline)),
            })),
        ),
    ];
    table(["Name:", vm.name.as_str()], facts.map(|(label, value)| [label.into(), value]));
    if let Some(failure) = &vm.failure {
        say(format!("\n{}", explain(failure)));
    }
    say("");
    let rows = vm.steps.0.iter().map(|step| {
        [
            step.name.to_string(),
            step.state.to_string(),
            or_dash(step.seconds(clock::now()).map(display::seconds)),
        ]
    });
    table(["STEP", "STATE", "TOOK"], rows);
    say("");
    output::conditions(&vm.conditions);
}

pub fn explain(failure: &Failure) -> String {
    let step = failure.step.map(|step| format!(" at step {step}")).unwrap_or_default();
    let log = failure
        .log_tail
        .iter()
        .flat_map(|log| log.lines())
        .map(|line| format!("\n  | {line}"))
        .collect::<String>();
    format!("{}{step}: {}\nWhat to do: {}{log}", failure.code, failure.message, failure.hint)
}

pub(super) fn with_hint(failure: Failure) -> anyhow::Error {
    anyhow::Error::msg(explain(&failure))
}
