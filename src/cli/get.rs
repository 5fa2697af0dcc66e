use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    client::Client,
    output::{self, Format, say, table},
    subject::Kind,
};
use crate::{
    api::{
        ClusterView, CopyState, GroupView, HostView, ImageView, KeptNodeView, MachineTypeView,
        PendingPodView, VmView, ZoneView, resource_of,
    },
    display,
    model::{ConditionStatus, ConditionType, Conditions, Orphan, Phase},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// What to list.
    #[arg(default_value = "groups", ignore_case = true)]
    kind: Kind,
    /// Only the group or the VM of this name.
    name: Option<String>,
    /// Only the VMs or events of this group.
    #[arg(long, short)]
    group: Option<String>,
    /// Only the VMs in this phase, such as Deleted.
    #[arg(long)]
    phase: Option<String>,
    /// At most this many. Default: all, or the last 50 events.
    #[arg(long)]
    limit: Option<usize>,
    /// The form of the output.
    #[arg(long, short, default_value = "table")]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    Yaml,
    /// Groups as NodeGroup resources.
    Crd,
}

pub async fn run(client: &Client, arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { kind, name, group, phase, limit, output } = arguments;
    ensure!(group.is_none() || matches!(kind, Kind::Vms | Kind::Events), "--group goes with vms and events");
    ensure!(phase.is_none() || kind == Kind::Vms, "--phase goes with vms");
    ensure!(output != Output::Crd || kind == Kind::Groups, "-o crd goes with groups");
    let route = match kind {
        Kind::Groups => "node-groups",
        Kind::Vms => "vms",
        Kind::Zones | Kind::Hosts => "zones",
        Kind::Images => "images",
        Kind::MachineTypes => "machine-types",
        Kind::Events => "events",
        Kind::PendingPods => "pending-pods",
        Kind::KeptNodes => "kept-nodes",
        Kind::Cluster => "cluster",
    };
    let filter: Vec<_> = [("group", &group), ("phase", &phase)]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value.as_deref()?)))
        .collect();
    let mut items: Vec<Value> = match (kind, &name) {
        (Kind::Cluster, None) => vec![client.get(&[route]).await?],
        (Kind::Groups | Kind::Vms, Some(name)) => vec![client.get(&[route, name]).await?],
        (_, Some(_)) => bail!("only groups and vms can be fetched by name"),
        _ => {
            client
                .list(route, &filter, limit.unwrap_or(if kind == Kind::Events { 50 } else { usize::MAX }))
                .await?
        }
    };
    if kind == Kind::Hosts {
        items = items.iter().flat_map(hosts_of).collect();
    }
    if let Some(group) = group.filter(|_| items.is_empty() && kind == Kind::Vms) {
        client.get::<Value>(&["node-groups", &group]).await?;
    }
    let is_one = name.is_some() || kind == Kind::Cluster;
    match output {
        Output::Json => return output::data(Format::Json, &items, is_one),
        Output::Yaml => return output::data(Format::Yaml, &items, is_one),
        Output::Crd => return export(items, is_one),
        Output::Table => {}
    }
    if items.is_empty() {
        output::remark(match kind {
            Kind::Groups => "There are none. Create one with `nodeherd apply -f FILE`.",
            Kind::PendingPods => "No pod is pending.",
            _ => "There are none.",
        });
        return Ok(());
    }
    match kind {
        Kind::Groups => groups(&typed(items)?),
        Kind::Vms => vms(&typed(items)?),
        Kind::Zones => zones(&typed(items)?),
        Kind::Hosts => hosts(&items, &typed(items.clone())?),
        Kind::Images => images(&typed(items)?),
        Kind::MachineTypes => machine_types(&typed(items)?),
        Kind::Events => output::events(&typed(items)?),
        Kind::PendingPods => pending_pods(typed(items)?),
        Kind::KeptNodes => kept_nodes(typed(items)?),
        Kind::Cluster => typed(items)?.iter().for_each(cluster),
    }
    Ok(())
}

fn export(groups: Vec<Value>, is_named: bool) -> anyhow::Result<()> {
    let mut resources = Vec::new();
    for group in groups {
        let name = or_dash(group["name"].as_str());
        let mut conditions = group["status"]["conditions"].as_array().into_iter().flatten();
        if !is_named && conditions.any(|condition| condition["reason"] == "Deleting") {
            output::remark(format!("left out {name}, which is being deleted"));
        } else if !is_named && group["status"]["provisioned"] == true {
            output::remark(format!("left out {name}, which nodeherd made for pending pods"));
        } else {
            let hidden = || format!("group {name} has a cloudInit that only an admin's token can export");
            resources.push(resource_of(group).with_context(hidden)?);
        }
    }
    output::data(Format::Yaml, &resources, is_named)
}

fn typed<T: DeserializeOwned>(items: Vec<Value>) -> serde_json::Result<Vec<T>> {
    crate::model::reread(&items.into())
}

/// The first condition that does not hold, unless having no zone is the cause of it.
fn state(conditions: &Conditions) -> String {
    let failing = conditions.0.iter().find(|condition| condition.status != ConditionStatus::True);
    conditions.of(ConditionType::ZonesConfigured).or(failing).map_or("OK".into(), |condition| {
        let subject = if condition.is(ConditionType::WarmPoolFilled) { "Warm pool " } else { "" };
        format!("{subject}{}: {}", condition.reason, condition.message)
    })
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn groups(groups: &[GroupView]) {
    let rows = groups.iter().map(|GroupView { definition, status }| {
        [
            definition.name.to_string(),
            match definition.warm_pool {
                0 => format!("{}/{}", status.ready, status.target_size),
                pool => format!("{}/{}, {}/{pool} warm", status.ready, status.target_size, status.warm),
            },
            format!("{}-{}", definition.min_size, definition.max_size),
            definition.machine_type.to_string(),
            definition.zones.iter().map(|zone| zone.as_str()).collect::<Vec<_>>().join(","),
            format!("{}{}", if status.paused { "Paused, " } else { "" }, state(&status.conditions)),
        ]
    });
    table(["NAME", "READY", "LIMITS", "TYPE", "ZONES", "STATE"], rows);
}

pub fn vms(vms: &[VmView]) {
    let rows = vms.iter().map(|vm| {
        let now = vm
            .failure
            .as_ref()
            .map(ToString::to_string)
            .or(vm.wait.as_ref().map(|wait| wait.message.clone()))
            .or(display::time_to_ready(vm.seconds_to_ready, vm.resumed).filter(|_| vm.phase == Phase::Ready));
        [
            vm.name.to_string(),
            format!("{}{}", vm.phase, if vm.in_pool && vm.phase != Phase::Warm { " (pool)" } else { "" }),
            vm.zone.to_string(),
            or_dash(vm.host.as_ref()),
            or_dash(vm.address),
            or_dash(vm.cpus),
            or_dash(vm.memory),
            display::relative(&vm.phase_since),
            now.unwrap_or_default(),
        ]
    });
    table(["NAME", "PHASE", "ZONE", "HOST", "ADDRESS", "CPUS", "MEMORY", "SINCE", "NOW"], rows);
}

fn zones(zones: &[ZoneView]) {
    let strays = |machines: &[Orphan], kind| match machines.len() {
        0 => String::new(),
        count => format!("; {}", display::counted(count, kind)),
    };
    let rows = zones.iter().map(|zone| {
        [
            zone.name.to_string(),
            zone.provider.to_string(),
            zone.mode.to_string(),
            zone.vms.to_string(),
            display::memory(&zone.memory),
            state(&zone.conditions)
                + &strays(&zone.orphans, "orphan")
                + &strays(&zone.foreign, "foreign machine"),
        ]
    });
    table(["NAME", "PROVIDER", "MODE", "VMS", "MEMORY", "STATE"], rows);
}

/// Each with the name of its zone.
fn hosts_of(zone: &Value) -> Vec<Value> {
    let mut hosts = zone["hosts"].as_array().cloned().unwrap_or_default();
    hosts.iter_mut().for_each(|host| host["zone"] = zone["name"].clone());
    hosts
}

fn hosts(items: &[Value], hosts: &[HostView]) {
    let rows = items.iter().zip(hosts).map(|(item, host)| {
        [
            or_dash(item["zone"].as_str()),
            host.name.to_string(),
            host.mode.to_string(),
            host.vms.to_string(),
            or_dash(host.cpus),
            or_dash(host.free_memory.as_ref().map(display::memory)),
            host.fault.clone().unwrap_or("OK".into()),
        ]
    });
    table(["ZONE", "NAME", "MODE", "VMS", "CPUS", "FREE", "STATE"], rows);
}

fn images(images: &[ImageView]) {
    let rows = images.iter().map(|image| {
        let copies =
            image.zones.iter().filter(|zone| zone.state != CopyState::Absent).map(|zone| match zone.state {
                CopyState::Overridden => format!("{} has its own", zone.zone),
                _ if zone.hosts.is_empty() => zone.zone.to_string(),
                _ => format!("{} ({})", zone.zone, zone.hosts.join(", ")),
            });
        let build = image.checksum.as_ref().and_then(|checksum| checksum.split_once(':')?.1.get(..12));
        let fetched = image.fetched_at.map(|at| format!("fetched {}", display::relative(&at)));
        let failure = image.failure.as_ref().map(|failure| failure.message.clone());
        [
            image.name.clone(),
            or_dash(image.arch.as_ref()),
            image.state.to_string(),
            or_dash(build),
            or_dash(copies.reduce(|all, next| format!("{all}, {next}"))),
            image.progress.clone().or(failure).or(fetched).unwrap_or_default(),
        ]
    });
    table(["NAME", "ARCH", "STATE", "BUILD", "IN ZONES", "NOW"], rows);
}

fn machine_types(types: &[MachineTypeView]) {
    let rows = types.iter().map(|t| {
        [
            t.name.to_string(),
            t.cpus.to_string(),
            t.memory.to_string(),
            t.disk.to_string(),
            or_dash(t.price_per_hour),
        ]
    });
    table(["NAME", "CPUS", "MEMORY", "DISK", "PER HOUR"], rows);
}

fn cluster(cluster: &ClusterView) {
    say(format!(
        "Kubernetes {} at {}, with {}\n",
        or_dash(cluster.version.as_ref()),
        or_dash(cluster.endpoint.as_ref()),
        display::counted(cluster.nodes, "Node")
    ));
    output::conditions(&cluster.conditions);
}

fn pending_pods(pods: Vec<PendingPodView>) {
    table(
        ["POD", "STATE", "WHY"],
        pods.into_iter().map(|pod| [pod.name, pod.reason.to_string(), pod.message]),
    );
}

fn kept_nodes(nodes: Vec<KeptNodeView>) {
    let row = |node: KeptNodeView| {
        [node.name.to_string(), display::percent(node.utilization), node.reason, node.message]
    };
    table(["NODE", "REQUESTED", "REASON", "WHY"], nodes.into_iter().map(row));
}
