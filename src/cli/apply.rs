use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;

use super::{
    change,
    client::{Client, Method, Refusal},
    documents::{self, Document},
    dry_run_note,
    output::{impact, say},
    wait,
};
use crate::{api::GroupView, model::check_name};

#[derive(clap::Args)]
pub struct Arguments {
    /// A file of one or more groups, or - for standard input. Can be repeated.
    #[arg(long = "file", short, required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Say what would happen, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Delete the groups that the files do not name, once the named ones have their nodes.
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    wait: wait::Arguments,
}

struct Wanted {
    file: String,
    document: Document,
}

impl Wanted {
    fn name(&self) -> &str {
        self.document.body["name"].as_str().unwrap_or_default()
    }

    fn fault(&self, field: &str, detail: &str) -> String {
        format!("{}: line {}: {field}: {detail}", self.file, self.document.line_of(field))
    }

    async fn send(&self, client: &Client, dry_run: bool) -> anyhow::Result<GroupView> {
        // Without a name there is no URL, and creating it is what finds all of its faults.
        let request = match check_name(self.name()) {
            Ok(()) => client.request(Method::PUT, &["node-groups", self.name()]),
            Err(_) => client.request(Method::POST, &["node-groups"]),
        };
        change(client, request.json(&self.document.body), dry_run).await
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<Wanted>> {
    let file = if path == "-" { "standard input".into() } else { path.display().to_string() };
    let documents =
        documents::read_text(path).and_then(|text| documents::read(&text)).context(file.clone())?;
    ensure!(!documents.is_empty(), "{file} holds no group");
    Ok(documents.into_iter().map(|document| Wanted { file: file.clone(), document }).collect())
}

/// Tries every group first, so that a fault in one changes none.
async fn check(client: &Client, wanted: &[Wanted]) -> anyhow::Result<()> {
    let mut faults = Vec::new();
    for (index, group) in wanted.iter().enumerate() {
        if !group.name().is_empty() && wanted[..index].iter().any(|earlier| earlier.name() == group.name()) {
            faults.push(group.fault("name", "an earlier group has this name"));
        }
        let Err(error) = group.send(client, true).await else { continue };
        match error.downcast::<Refusal>()? {
            refusal if refusal.code == "Forbidden" => {
                return Err(refusal.into());
            }
            refusal if refusal.errors.is_empty() => {
                faults.push(group.fault(group.name(), &refusal.to_string()))
            }
            refusal => {
                faults.extend(refusal.errors.iter().map(|fault| group.fault(&fault.field, &fault.detail)))
            }
        }
    }
    ensure!(faults.is_empty(), "nothing was applied:\n{}", faults.join("\n"));
    Ok(())
}

/// A new group starts at its `minSize`, which for one that is only renamed would leave its pods without nodes.
async fn hand_over_target(
    client: &Client,
    old: &GroupView,
    created: &[GroupView],
    dry_run: bool,
) -> anyhow::Result<()> {
    let size = old.status.target_size;
    let is_renamed = |new: &&GroupView| old.definition.changed_fields(&new.definition) == ["name"];
    let Some(new) = created.iter().find(is_renamed).filter(|new| new.status.target_size < size) else {
        return Ok(());
    };
    let name = new.definition.name.as_str();
    if !dry_run {
        client
            .respond(client.request(Method::PUT, &["node-groups", name, "size"]).json(&json!({"size": size})))
            .await?;
    }
    say(format!(
        "group {name}: target {size}, taken over from {}{}",
        old.definition.name,
        dry_run_note(dry_run)
    ));
    Ok(())
}

pub async fn run(
    client: &Client,
    Arguments { files, dry_run, prune, wait }: Arguments,
) -> anyhow::Result<()> {
    let wanted: Vec<Wanted> = files
        .iter()
        .map(|path| read(path))
        .collect::<anyhow::Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect();
    check(client, &wanted).await?;
    let existing: Vec<GroupView> = client.list("node-groups", &[], usize::MAX).await?;
    let (mut watcher, note) = (wait.start_for(client, dry_run, prune).await?, dry_run_note(dry_run));
    let (mut touched, mut created) = (Vec::new(), Vec::new());
    for group in &wanted {
        let name = group.name();
        let applied = group
            .send(client, dry_run)
            .await
            .with_context(|| format!("group {name} and those after it were not applied"))?;
        match existing.iter().find(|old| old.definition.name.as_str() == name) {
            None => {
                say(format!("group {name}: created{note}"));
                created.push(applied);
            }
            Some(old) if old.definition == applied.definition => say(format!("group {name}: unchanged")),
            Some(old) => say(format!(
                "group {name}: changed {}{note}{}",
                old.definition.changed_fields(&applied.definition).join(", "),
                impact(&applied.status.impact)
            )),
        }
        touched.push(name.to_owned());
    }
    // A group that nodeherd made for pending pods is in nobody's file.
    let is_unwanted = |group: &&GroupView| {
        prune && !group.status.provisioned && !touched.contains(&group.definition.name.to_string())
    };
    for old in existing.iter().filter(is_unwanted) {
        hand_over_target(client, old, &created, dry_run).await.context("nothing was pruned")?;
    }
    let unwanted: Vec<_> =
        existing.iter().filter(is_unwanted).map(|group| group.definition.name.to_string()).collect();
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
