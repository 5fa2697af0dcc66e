use anyhow::{Context, bail, ensure};
use serde_json::json;

use super::{
    change::{change, dry_run_note},
    client::{Client, Method},
    diff,
    files::{Files, Wanted, repeated_names},
    output::{impact, say},
    prune::{self, Handover},
    wait,
};
use crate::{
    api::GroupView,
    model::{ResourceSpec, check_name},
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// Say what would happen, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Delete the groups that the files do not name, once the named ones have their nodes.
    #[arg(long)]
    prune: bool,
    /// Prune even if new groups are created and the groups end with fewer nodes than before.
    #[arg(long, requires = "prune")]
    allow_fewer_nodes: bool,
    #[command(flatten)]
    wait: wait::Arguments,
}

impl Wanted {
    fn spec(&self) -> Result<ResourceSpec, Vec<String>> {
        let definition = self.document.body.clone();
        if !self.is_resource() {
            return Ok(ResourceSpec { definition, replicas: None, secret: None });
        }
        match ResourceSpec::read(definition) {
            Ok(ResourceSpec { secret: Some(_), .. }) => {
                let rule =
                    "only a resource in the cluster can name a Secret; use `kubectl apply`, or `cloudInit`";
                Err(vec![self.fault("cloudInitSecret", rule)])
            }
            read => {
                read.map_err(|faults| faults.0.iter().map(|it| self.fault(&it.field, &it.detail)).collect())
            }
        }
    }

    async fn send(&self, client: &Client, spec: &ResourceSpec, dry_run: bool) -> anyhow::Result<GroupView> {
        // Without a name there is no URL, and creating it is what finds all of its faults.
        let request = match check_name(self.name()) {
            Ok(()) => client.request(Method::PUT, &["node-groups", self.name()]),
            Err(_) => client.request(Method::POST, &["node-groups"]),
        };
        change(client, request.json(&spec.definition), dry_run).await
    }
}

/// Tries every group first, so that a fault in one changes none.
async fn check(client: &Client, wanted: &[Wanted]) -> anyhow::Result<Vec<ResourceSpec>> {
    let mut specs = Vec::new();
    let mut faults = repeated_names(wanted);
    for group in wanted {
        let Ok(spec) = group.spec().map_err(|found| faults.extend(found)) else { continue };
        let mut trial = group.send(client, &spec, true).await.map(drop);
        if trial.is_ok() && spec.replicas.is_some() {
            trial = diff::of(client, group).await.map(drop);
        }
        if let Err(error) = trial {
            faults.extend(group.faults_in(error)?);
        }
        specs.push(spec);
    }
    ensure!(faults.is_empty(), "nothing was applied:\n{}", faults.join("\n"));
    Ok(specs)
}

/// A dry run has not stored the definition that the size must fit, so it asks for the two together.
async fn set_replicas(client: &Client, group: &Wanted, size: u32, dry_run: bool) -> anyhow::Result<()> {
    let request = client.request(Method::PUT, &["node-groups", group.name(), "size"]);
    let foreseen = if dry_run {
        Some(diff::of(client, group).await?.impact)
    } else {
        change::<GroupView>(client, request.json(&json!({"size": size})), false).await?.status.impact
    };
    say(format!("group {}: target {size}{}{}", group.name(), dry_run_note(dry_run), impact(&foreseen)));
    Ok(())
}

/// A new group starts at its `minSize`, which for one that is only renamed would leave its pods without nodes.
async fn check_prune(
    client: &Client,
    existing: &[GroupView],
    wanted: &[Wanted],
    allow_fewer_nodes: bool,
) -> anyhow::Result<Vec<Handover>> {
    let mut diffs = Vec::new();
    for group in wanted {
        diffs.push(diff::of(client, group).await?);
    }
    let renames = prune::renames(existing, wanted, &diffs);
    if let Some(loss) = renames.loss.as_ref().filter(|_| !allow_fewer_nodes) {
        bail!("{loss}");
    }
    for group in wanted {
        if let Some(handover) = renames.handovers.iter().find(|handover| handover.to == group.name()) {
            prune::try_handover(client, group, handover).await?;
        }
    }
    Ok(renames.handovers)
}

async fn hand_over(client: &Client, handover: &Handover, dry_run: bool) -> anyhow::Result<()> {
    let Handover { from, to, size, .. } = handover;
    if !dry_run {
        let request = client.request(Method::PUT, &["node-groups", to, "size"]).json(&json!({"size": size}));
        // Another run would find the group there, and so would not take it for a renamed one.
        client.respond(request).await.with_context(|| {
            format!("nothing was pruned; run `nodeherd scale {to} {size}` before you prune {from}")
        })?;
    }
    say(format!("group {to}: {handover}{}", dry_run_note(dry_run)));
    Ok(())
}

pub async fn run(
    client: &Client,
    Arguments { files, dry_run, prune, allow_fewer_nodes, wait }: Arguments,
) -> anyhow::Result<()> {
    let wanted = files.groups()?;
    let specs = check(client, &wanted).await?;
    let existing: Vec<GroupView> = client.list("node-groups", &[], usize::MAX).await?;
    let unwanted = if prune { prune::unwanted(&existing, &wanted) } else { Vec::new() };
    let unwanted: Vec<_> = unwanted.iter().map(|group| group.definition.name.to_string()).collect();
    let handovers = if unwanted.is_empty() {
        Vec::new()
    } else {
        check_prune(client, &existing, &wanted, allow_fewer_nodes).await.context("nothing was applied")?
    };
    let mut watcher = wait.start_for(client, dry_run, prune).await?;
    let note = dry_run_note(dry_run);
    let mut touched = Vec::new();
    for (group, spec) in wanted.iter().zip(&specs) {
        let name = group.name();
        let applied = group
            .send(client, spec, dry_run)
            .await
            .with_context(|| format!("group {name} and those after it were not applied"))?;
        let size = spec.replicas.filter(|size| *size != applied.status.target_size);
        match existing.iter().find(|old| old.definition.name.as_str() == name) {
            None => say(format!("group {name}: created{note}")),
            Some(old) if old.definition == applied.definition => say(format!("group {name}: unchanged")),
            Some(old) => say(format!(
                "group {name}: changed {}{note}{}",
                old.definition.changed_fields(&applied.definition).join(", "),
                impact(&applied.status.impact)
            )),
        }
        if let Some(size) = size {
            set_replicas(client, group, size, dry_run).await?;
        }
        if let Some(handover) = handovers.iter().find(|handover| handover.to == name) {
            hand_over(client, handover, dry_run).await?;
        }
        touched.push(name.to_owned());
    }
    if !unwanted.is_empty() && !dry_run {
        say(format!("waiting for the applied groups' nodes, before deleting {}", unwanted.join(", ")));
        watcher.until_serving(&touched).await.context("nothing was pruned")?;
    }
    for name in unwanted {
        let request = client.request(Method::DELETE, &["node-groups", &name]);
        let group: GroupView = change(client, request, dry_run).await?;
        say(format!("group {name}: deleting{note}{}", impact(&group.status.impact)));
        touched.push(name);
    }
    watcher.until_settled(&touched).await
}
