//! The commands for looking after VMs, groups, zones, images and the service itself.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    change::{ChangeFlags, change, dry_run_note},
    client::{Client, Method, Refusal},
    output::{self, Format, say, table},
    wait,
};
use crate::api::{Calendar, GroupView, Reloaded, VmView, ZoneView};

#[derive(clap::Args)]
pub(crate) struct DryRun {
    /// Say what would happen, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(crate) struct Vms {
    /// The VMs' names.
    #[arg(required = true, value_name = "VM")]
    names: Vec<String>,
    #[command(flatten)]
    flags: DryRun,
    #[command(flatten)]
    wait: wait::Arguments,
}

#[derive(clap::Args)]
pub(crate) struct Forcible {
    /// The VMs' names.
    #[arg(required = true, value_name = "VM")]
    names: Vec<String>,
    #[command(flatten)]
    flags: ChangeFlags,
}

#[derive(clap::Args)]
pub(crate) struct Group {
    /// The group's name.
    #[arg(required = true, num_args = 1..=2, value_name = "GROUP")]
    words: Vec<String>,
    #[command(flatten)]
    flags: DryRun,
}

#[derive(clap::Args)]
pub(crate) struct Roll {
    #[command(flatten)]
    group: Group,
    /// Also replace the VMs that are up to date.
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    wait: wait::Arguments,
}

#[derive(clap::Args)]
pub(crate) struct Place {
    /// A zone, such as `rack1`, or one of its hosts, such as `rack1/pve2`.
    #[arg(required = true, num_args = 1..=2, value_name = "ZONE[/HOST]")]
    words: Vec<String>,
    #[command(flatten)]
    flags: DryRun,
}

#[derive(clap::Args)]
pub(crate) struct Drain {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    wait: wait::Arguments,
}

#[derive(clap::Args)]
pub(crate) struct Image {
    /// The image's name.
    #[arg(required = true, num_args = 1..=2, value_name = "IMAGE")]
    words: Vec<String>,
    #[command(flatten)]
    flags: DryRun,
}

#[derive(clap::Args)]
pub(crate) struct Range {
    /// The group's name.
    group: String,
    /// Such as 2027-03-01T00:00Z. Default: now.
    #[arg(long, value_name = "TIME")]
    from: Option<Timestamp>,
    /// Default: a week later.
    #[arg(long, value_name = "TIME")]
    to: Option<Timestamp>,
    /// The form of the output.
    #[arg(long, short, default_value = "table")]
    output: Format,
}

/// As with kubectl, the kind may stand before the name.
fn name_of<'a>(words: &'a [String], kinds: &[&str]) -> anyhow::Result<&'a str> {
    match words {
        [name] => Ok(name),
        [kind, name] if kinds.contains(&kind.as_str()) => Ok(name),
        _ => bail!("give one {} at a time", kinds.join(" or ")),
    }
}

pub async fn stop(client: &Client, vms: Forcible) -> anyhow::Result<()> {
    on_vms(client, vms, ("stop", "stopping")).await
}

pub async fn start(client: &Client, Vms { names, flags, wait }: Vms) -> anyhow::Result<()> {
    let flags = ChangeFlags { dry_run: flags.dry_run, force: false, drain_deadline: None, wait };
    on_vms(client, Forcible { names, flags }, ("start", "starting")).await
}

pub async fn replace(client: &Client, vms: Forcible) -> anyhow::Result<()> {
    on_vms(client, vms, ("replace", "to be replaced")).await
}

pub async fn forget(client: &Client, vms: Forcible) -> anyhow::Result<()> {
    on_vms(client, vms, ("forget", "forgotten")).await
}

pub async fn pause(client: &Client, group: Group) -> anyhow::Result<()> {
    on_group(client, &group, ("pause", "paused"), json!({})).await
}

pub async fn resume(client: &Client, group: Group) -> anyhow::Result<()> {
    on_group(client, &group, ("resume", "resumed"), json!({})).await
}

pub async fn cordon(client: &Client, place: Place) -> anyhow::Result<()> {
    on_place(client, &place, ("cordon", "cordoned")).await
}

pub async fn uncordon(client: &Client, place: Place) -> anyhow::Result<()> {
    on_place(client, &place, ("uncordon", "open")).await
}

pub async fn refresh(client: &Client, Image { words, flags }: Image) -> anyhow::Result<()> {
    let name = name_of(&words, &["image"])?;
    let done = format!("image {name}: looking for a newer build; `nodeherd get images` shows the result");
    post(client, &["images", name, "refresh"], flags, &done).await
}

pub async fn resume_sweep(client: &Client, flags: DryRun) -> anyhow::Result<()> {
    post(client, &["cluster", "resume-sweep"], flags, "the sweep is on").await
}

async fn post(client: &Client, path: &[&str], DryRun { dry_run }: DryRun, done: &str) -> anyhow::Result<()> {
    client.respond(client.request(Method::POST, path).query(&[("dryRun", dry_run)])).await?;
    say(format!("{done}{}", dry_run_note(dry_run)));
    Ok(())
}

/// One refusal does not keep the other VMs back.
async fn on_vms(
    client: &Client,
    Forcible { names, flags }: Forcible,
    (action, done): (&str, &str),
) -> anyhow::Result<()> {
    let watcher = flags.wait.start(client, flags.dry_run).await?;
    let mut groups = BTreeSet::new();
    let mut refusals = Vec::new();
    for name in names.iter().skip(usize::from(names.len() > 1 && ["vm", "vms"].contains(&names[0].as_str())))
    {
        let request = client.request(Method::POST, &["vms", name, action]).query(&flags.urgency());
        match change::<VmView>(client, request, flags.dry_run).await {
            Ok(vm) => {
                say(format!(
                    "vm {name}: {done}{}{}",
                    dry_run_note(flags.dry_run),
                    output::impact(&vm.impact)
                ));
                groups.insert(vm.group.to_string());
            }
            Err(error) => refusals.push(format!("{name}: {}", error.downcast::<Refusal>()?)),
        }
    }
    ensure!(refusals.is_empty(), "cannot {action}:\n{}", refusals.join("\n"));
    watcher.until_settled(&Vec::from_iter(groups)).await
}

async fn on_group(
    client: &Client,
    group: &Group,
    (action, done): (&str, &str),
    body: Value,
) -> anyhow::Result<()> {
    let name = name_of(&group.words, &["group"])?;
    let dry_run = group.flags.dry_run;
    let request = client.request(Method::POST, &["node-groups", name, action]).json(&body);
    let status = change::<GroupView>(client, request, dry_run).await?.status;
    let done = if status.replaces.is_some_and(|vms| vms.is_empty()) { "no VM is out of date" } else { done };
    say(format!("group {name}: {done}{}{}", dry_run_note(dry_run), output::impact(&status.impact)));
    Ok(())
}

pub async fn roll(client: &Client, Roll { group, all, wait }: Roll) -> anyhow::Result<()> {
    let watcher = wait.start(client, group.flags.dry_run).await?;
    on_group(client, &group, ("roll", "rolling"), json!({"all": all})).await?;
    watcher.until_settled(&[name_of(&group.words, &["group"])?.into()]).await
}

impl Place {
    fn zone_and_host(&self) -> anyhow::Result<(&str, Option<&str>)> {
        let name = name_of(&self.words, &["zone", "host"]).context("a host is written as ZONE/HOST")?;
        let (zone, host) = name.split_once('/').map_or((name, None), |(zone, host)| (zone, Some(host)));
        ensure!(
            host.is_some() || self.words.len() == 1 || self.words[0] == "zone",
            "a host is written as ZONE/HOST"
        );
        Ok((zone, host))
    }
}

async fn on_place(client: &Client, place: &Place, (action, done): (&str, &str)) -> anyhow::Result<()> {
    let (path, what) = match place.zone_and_host()? {
        (zone, Some(host)) => (vec!["zones", zone, "hosts", host, action], format!("host {zone}/{host}")),
        (zone, None) => (vec!["zones", zone, action], format!("zone {zone}")),
    };
    let zone: ZoneView = change(client, client.request(Method::POST, &path), place.flags.dry_run).await?;
    say(format!("{what}: {done}{}{}", dry_run_note(place.flags.dry_run), output::impact(&zone.impact)));
    Ok(())
}

pub async fn drain(client: &Client, Drain { place, wait }: Drain) -> anyhow::Result<()> {
    let watcher = wait.start(client, place.flags.dry_run).await?;
    let (zone, host) = place.zone_and_host()?;
    on_place(client, &place, ("drain", "draining")).await?;
    watcher.until_empty(zone, host).await
}

pub async fn reload(client: &Client, DryRun { dry_run }: DryRun) -> anyhow::Result<()> {
    let request = client.request(Method::POST, &["config", "reload"]).query(&[("dryRun", dry_run)]);
    match client.send::<Reloaded>(request).await {
        Ok(reloaded) => {
            say(format!("reloaded{}: {}", dry_run_note(dry_run), reloaded.lines().join("\n")));
            Ok(())
        }
        Err(error) => match error.downcast::<Refusal>()? {
            refusal if refusal.errors.is_empty() => Err(refusal.into()),
            Refusal { errors, .. } => {
                let faults: Vec<_> =
                    errors.iter().map(|fault| format!("{}: {}", fault.field, fault.detail)).collect();
                bail!("nothing was changed:\n{}", faults.join("\n"))
            }
        },
    }
}

pub async fn calendar(client: &Client, Range { group, from, to, output }: Range) -> anyhow::Result<()> {
    let request = client.request(Method::GET, &["node-groups", &group, "calendar"]);
    let range: Vec<_> = [("from", from), ("to", to)]
        .into_iter()
        .filter_map(|(key, time)| Some((key, time?.to_string())))
        .collect();
    let Calendar { items } = client.send(request.query(&range)).await?;
    if output != Format::Table {
        return output::data(output, &items.iter().map(|item| json!(item)).collect::<Vec<_>>(), false);
    }
    let rows = items.into_iter().map(|item| {
        let [min_size, warm_pool] = [item.min_size, item.warm_pool].map(super::get::or_dash);
        [
            format!("{:.0}", item.start),
            format!("{:.0}", item.end),
            item.kind.to_string(),
            item.name,
            min_size,
            warm_pool,
        ]
    });
    table(["START", "END", "KIND", "NAME", "MIN SIZE", "WARM POOL"], rows);
    Ok(())
}
