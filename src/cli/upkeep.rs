//! The commands for looking after VMs, groups, zones, images and the service itself.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Terms, With, change,
    client::{Client, Method, Refusal},
    dry_run_note,
    output::{self, Format, say, table},
    wait,
};
use crate::api::{Calendar, GroupView, Reloaded, VmView, ZoneView};

#[derive(clap::Subcommand)]
pub(crate) enum Upkeep {
    /// Drain VMs and shut them down. They still count in their group's target size.
    Stop(With<Forcible>),
    /// Start stopped VMs, and uncordon their nodes.
    Start(With<Vms>),
    /// Replace VMs with new ones.
    Replace(With<Forcible>),
    /// Give up on VMs whose host is gone for good.
    Forget(With<Forcible>),
    /// Replace a group's VMs that are out of date.
    Roll(With<Roll>),
    /// Stop launching, replacing and repairing a group's VMs.
    Pause(With<Group>),
    /// End a group's pause.
    Resume(With<Group>),
    /// Stop launching VMs in a zone or on a host.
    Cordon(With<Place>),
    /// Launch in a zone or on a host again, and end its drain.
    Uncordon(With<Place>),
    /// Cordon a zone or a host, and replace its VMs by ones elsewhere.
    Drain(With<Drain>),
    /// Take the newest build of an image.
    Refresh(With<Image>),
    /// List a group's schedules, disruption windows and expiries by time.
    Calendar(With<Range>),
    /// Make the service read its configuration file again.
    Reload(With<Trial>),
    /// Delete orphaned machines again, after a restore.
    ResumeSweep(With<Trial>),
}

#[derive(clap::Args)]
pub(crate) struct Trial {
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
    trial: Trial,
    #[command(flatten)]
    wait: wait::Arguments,
}

#[derive(clap::Args)]
pub(crate) struct Forcible {
    /// The VMs' names.
    #[arg(required = true, value_name = "VM")]
    names: Vec<String>,
    #[command(flatten)]
    terms: Terms,
}

#[derive(clap::Args)]
pub(crate) struct Group {
    /// The group's name.
    #[arg(required = true, num_args = 1..=2, value_name = "GROUP")]
    words: Vec<String>,
    #[command(flatten)]
    trial: Trial,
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
    trial: Trial,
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
    trial: Trial,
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

impl Upkeep {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Stop(it) => on_vms(&it.connection.open()?, it.own, ("stop", "stopping")).await,
            Self::Replace(it) => on_vms(&it.connection.open()?, it.own, ("replace", "to be replaced")).await,
            Self::Forget(it) => on_vms(&it.connection.open()?, it.own, ("forget", "forgotten")).await,
            Self::Start(With { own: Vms { names, trial, wait }, connection }) => {
                let terms = Terms { dry_run: trial.dry_run, force: false, wait };
                on_vms(&connection.open()?, Forcible { names, terms }, ("start", "starting")).await
            }
            Self::Roll(it) => roll(&it.connection.open()?, it.own).await,
            Self::Pause(it) => {
                on_group(&it.connection.open()?, &it.own, ("pause", "paused"), json!({})).await
            }
            Self::Resume(it) => {
                on_group(&it.connection.open()?, &it.own, ("resume", "resumed"), json!({})).await
            }
            Self::Cordon(it) => on_place(&it.connection.open()?, &it.own, ("cordon", "cordoned")).await,
            Self::Uncordon(it) => on_place(&it.connection.open()?, &it.own, ("uncordon", "open")).await,
            Self::Drain(it) => drain(&it.connection.open()?, it.own).await,
            Self::Calendar(it) => calendar(&it.connection.open()?, it.own).await,
            Self::Reload(it) => reload(&it.connection.open()?, it.own).await,
            Self::Refresh(With { own: Image { words, trial }, connection }) => {
                let name = name_of(&words, &["image"])?;
                let done = format!(
                    "image {name}: looking for a newer build; `nodeherd get images` shows the result"
                );
                post(&connection.open()?, &["images", name, "refresh"], trial, &done).await
            }
            Self::ResumeSweep(it) => {
                post(&it.connection.open()?, &["cluster", "resume-sweep"], it.own, "the sweep is on").await
            }
        }
    }
}

async fn post(client: &Client, path: &[&str], Trial { dry_run }: Trial, done: &str) -> anyhow::Result<()> {
    client.respond(client.request(Method::POST, path).query(&[("dryRun", dry_run)])).await?;
    say(format!("{done}{}", dry_run_note(dry_run)));
    Ok(())
}

/// One refusal does not keep the other VMs back.
async fn on_vms(
    client: &Client,
    Forcible { names, terms }: Forcible,
    (action, done): (&str, &str),
) -> anyhow::Result<()> {
    let watcher = terms.wait.start(client, terms.dry_run).await?;
    let (mut groups, mut refusals) = (BTreeSet::new(), Vec::new());
    for name in names.iter().skip(usize::from(names.len() > 1 && ["vm", "vms"].contains(&names[0].as_str())))
    {
        let request = client
            .request(Method::POST, &["vms", name, action])
            .query(terms.force.then_some(("force", true)).as_slice());
        match change::<VmView>(client, request, terms.dry_run).await {
            Ok(vm) => {
                say(format!(
                    "vm {name}: {done}{}{}",
                    dry_run_note(terms.dry_run),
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
    let (name, dry_run) = (name_of(&group.words, &["group"])?, group.trial.dry_run);
    let request = client.request(Method::POST, &["node-groups", name, action]).json(&body);
    let status = change::<GroupView>(client, request, dry_run).await?.status;
    let done = if status.replaces.is_some_and(|vms| vms.is_empty()) { "no VM is out of date" } else { done };
    say(format!("group {name}: {done}{}{}", dry_run_note(dry_run), output::impact(&status.impact)));
    Ok(())
}

async fn roll(client: &Client, Roll { group, all, wait }: Roll) -> anyhow::Result<()> {
    let watcher = wait.start(client, group.trial.dry_run).await?;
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
    let zone: ZoneView = change(client, client.request(Method::POST, &path), place.trial.dry_run).await?;
    say(format!("{what}: {done}{}{}", dry_run_note(place.trial.dry_run), output::impact(&zone.impact)));
    Ok(())
}

async fn drain(client: &Client, Drain { place, wait }: Drain) -> anyhow::Result<()> {
    let (watcher, (zone, host)) = (wait.start(client, place.trial.dry_run).await?, place.zone_and_host()?);
    on_place(client, &place, ("drain", "draining")).await?;
    watcher.until_empty(zone, host).await
}

async fn reload(client: &Client, Trial { dry_run }: Trial) -> anyhow::Result<()> {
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

async fn calendar(client: &Client, Range { group, from, to, output }: Range) -> anyhow::Result<()> {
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
