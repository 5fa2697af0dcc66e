//! Every command. `program` lists them all; those of [`Command`], [`Rescue`] and `upkeep` are clients of the HTTP API.

mod apply;
mod backup;
pub(crate) mod bake;
pub(crate) mod certs;
mod client;
pub(crate) mod demo;
mod describe;
mod diff;
pub(crate) mod doctor;
mod documents;
mod errands;
mod explain;
mod files;
mod get;
pub(crate) mod init;
mod logs;
mod migrate;
pub(crate) mod output;
pub(crate) mod program;
mod prune;
mod rescue;
pub(crate) mod restore;
mod strays;
mod token;
pub(crate) mod trial;
mod upkeep;
mod wait;

use anyhow::{Context, bail};
use clap::{Args, Subcommand, ValueEnum};
use client::{Client, Connection, Method};
use output::say;
pub use program::main;
pub use rescue::Rescue;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::api::{GroupView, VmView};

#[derive(Subcommand)]
pub enum Command {
    /// Create or update groups from YAML or JSON.
    Apply(With<apply::Arguments>),
    /// List groups, VMs, zones, hosts, images, machine types, events, pending pods or kept nodes.
    Get(With<get::Arguments>),
    /// Show all about a group or a VM.
    Describe(With<Subject>),
    /// Set a group's target size.
    Scale(With<Scale>),
    /// Delete a group or a VM. Deleting a VM lowers its group's target size by one.
    Delete(With<Delete>),
    /// Print a VM's join log.
    Logs(With<logs::Arguments>),
    /// Say which groups a workload fits, and how many nodes it would add.
    Explain(With<explain::Arguments>),
    /// Manage tokens, or make a sign-in link.
    Token(With<token::Arguments>),
    /// Save a copy of the database while the service runs.
    Backup(With<backup::Arguments>),
}

#[derive(Args)]
pub struct With<A: Args> {
    #[command(flatten)]
    own: A,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    #[value(aliases = ["group", "node-groups", "node-group", "nodegroups", "nodegroup"])]
    Groups,
    #[value(alias = "vm")]
    Vms,
    #[value(alias = "zone")]
    Zones,
    #[value(alias = "host")]
    Hosts,
    #[value(alias = "image")]
    Images,
    #[value(alias = "machine-type")]
    MachineTypes,
    #[value(alias = "event")]
    Events,
    #[value(aliases = ["pending", "pods"])]
    PendingPods,
    KeptNodes,
    Cluster,
}

#[derive(Args)]
pub struct Subject {
    /// `group NAME`, `vm NAME`, or only the name.
    #[arg(required = true, num_args = 1..=2, value_name = "NAME")]
    words: Vec<String>,
}

#[derive(Args)]
pub struct Scale {
    /// The group's name.
    group: String,
    /// The new target size, such as 3, or a change such as +2 or -1.
    #[arg(allow_negative_numbers = true)]
    size: String,
    #[command(flatten)]
    terms: Terms,
}

#[derive(Args)]
pub struct Delete {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    terms: Terms,
}

#[derive(Args)]
struct Terms {
    /// Say what would happen, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Skip whatever blocks a drain, such as a PodDisruptionBudget or data on the node. It needs an admin's token.
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    wait: wait::Arguments,
}

/// Gives the reply to a dry run, which alone tells the impact. Then makes the change, unless it is only to be tried.
async fn change<T: DeserializeOwned>(
    client: &Client,
    request: reqwest::RequestBuilder,
    dry_run: bool,
) -> anyhow::Result<T> {
    let trial = request.try_clone().context("the request cannot be repeated")?;
    let foreseen = client.send(trial.query(&[("dryRun", true)])).await?;
    if !dry_run {
        client.respond(request).await?;
    }
    Ok(foreseen)
}

fn dry_run_note(dry_run: bool) -> &'static str {
    if dry_run { " (dry run)" } else { "" }
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Apply(With { own, connection }) => apply::run(&connection.open()?, own).await,
        Command::Get(With { own, connection }) => get::run(&connection.open()?, own).await,
        Command::Describe(With { own, connection }) => describe::run(&connection.open()?, own).await,
        Command::Scale(With { own, connection }) => scale(&connection.open()?, own).await,
        Command::Delete(With { own, connection }) => delete(&connection.open()?, own).await,
        Command::Logs(With { own, connection }) => logs::run(&connection.open()?, own).await,
        Command::Explain(With { own, connection }) => explain::run(&connection.open()?, own).await,
        Command::Backup(With { own, connection }) => backup::run(&connection.open()?, own).await,
        Command::Token(With { own, connection }) => token::run(&connection.open()?, own).await,
    }
}

enum Found {
    Group(Box<GroupView>),
    Vm(Box<VmView>),
    Stray(Box<strays::Stray>),
}

impl Subject {
    async fn find(&self, client: &Client) -> anyhow::Result<Found> {
        let (name, kind) = self.words.split_last().context("a name is needed")?;
        let wanted = match kind.first().map(|kind| Kind::from_str(kind, true)) {
            Some(Ok(Kind::Groups)) => return Ok(Found::Group(client.get(&["node-groups", name]).await?)),
            Some(Ok(Kind::Vms)) => "VM",
            Some(_) => bail!("`{}` is neither `group` nor `vm`; give one name at a time", kind[0]),
            None => match client.find(&["node-groups", name]).await? {
                Some(group) => return Ok(Found::Group(group)),
                None => "group or VM",
            },
        };
        // An orphan can have a record that says Deleted.
        let vm: Option<Box<VmView>> = client.find(&["vms", name]).await?;
        let stray = match vm.as_ref().is_none_or(|vm| vm.phase == crate::model::Phase::Deleted) {
            true => strays::find(client, name).await?.map(Box::new),
            false => None,
        };
        let found = stray.map(Found::Stray).or(vm.map(Found::Vm));
        found.with_context(|| {
            format!("there is no {wanted} `{name}`{}", if kind.is_empty() { "" } else { " (VmNotFound)" })
        })
    }
}

async fn scale(client: &Client, Scale { group, size, terms }: Scale) -> anyhow::Result<()> {
    let number: i64 =
        size.parse().ok().with_context(|| format!("`{size}` is not a size; write 3, +2 or -1"))?;
    let watcher = terms.wait.start(client, terms.dry_run).await?;
    let mut request =
        client.request(Method::PUT, &["node-groups", &group, "size"]).query(&[("force", terms.force)]);
    let mut size_to_set = number;
    if size.starts_with(['+', '-']) {
        let status = client.get::<GroupView>(&["node-groups", &group]).await?.status;
        size_to_set = number.saturating_add(status.target_size.into());
        anyhow::ensure!(
            size_to_set >= 0,
            "the target is {}, so it cannot change by {size}",
            status.target_size
        );
        request = request.header("If-Match", status.generation);
    }
    let scaled: GroupView =
        change(client, request.json(&json!({"size": size_to_set})), terms.dry_run).await?;
    say(format!(
        "group {group}: target {}{}{}",
        scaled.status.target_size,
        dry_run_note(terms.dry_run),
        output::impact(&scaled.status.impact)
    ));
    watcher.until_settled(&[group]).await
}

async fn delete(client: &Client, Delete { subject, terms }: Delete) -> anyhow::Result<()> {
    let (watcher, note) = (terms.wait.start(client, terms.dry_run).await?, dry_run_note(terms.dry_run));
    let delete = |path: &[&str]| client.request(Method::DELETE, path).query(&[("force", terms.force)]);
    match subject.find(client).await? {
        Found::Group(group) => {
            let name = group.definition.name.to_string();
            let group: GroupView = change(client, delete(&["node-groups", &name]), terms.dry_run).await?;
            say(format!("group {name}: deleting{note}{}", output::impact(&group.status.impact)));
            watcher.until_settled(&[name]).await
        }
        Found::Stray(stray) if terms.force && !stray.machine.has_node => {
            let name = stray.machine.name.as_str();
            let request =
                delete(&["zones", stray.zone.as_str(), "machines", name]).query(&[("dryRun", terms.dry_run)]);
            client.respond(request).await?;
            let data =
                stray.machine.kept_for.as_ref().map(|data| format!("\n  DESTROYS its disks, though {data}"));
            say(format!("machine {name}: deleting{note}{}", data.unwrap_or_default()));
            Ok(())
        }
        Found::Stray(what) => bail!("nothing was deleted. {what}"),
        Found::Vm(vm) if vm.phase == crate::model::Phase::Deleted => {
            say(format!("vm {}: already deleted", vm.name));
            Ok(())
        }
        Found::Vm(vm) => {
            let path = ["node-groups", vm.group.as_str()];
            let before = client.get::<GroupView>(&path).await?.status.target_size;
            let request = client.request(Method::POST, &[&path[..], &["delete-nodes"]].concat());
            let request = request.query(&[("force", terms.force)]).json(&json!({"nodes": [vm.name]}));
            let after = change::<GroupView>(client, request, terms.dry_run).await?.status;
            let lowering = match after.target_size < before {
                true => format!(", and lowering the target of {}", vm.group),
                false => String::new(),
            };
            say(format!("vm {}: deleting{lowering}{note}{}", vm.name, output::impact(&after.impact)));
            watcher.until_settled(&[vm.group.to_string()]).await
        }
    }
}
