//! `nodeherd diff`: what files would change.

use std::{collections::HashSet, process::ExitCode};

use anyhow::ensure;
use serde_json::json;

use super::{
    client::Client,
    files::{Files, Wanted, repeated_names},
    output::{self, Format, say},
    prune,
};
use crate::{
    api::{DiffAction, FieldChange, GroupDiff, GroupView},
    model::check_name,
};

/// The exit codes are those of `kubectl diff`.
const DIFFERENT: u8 = 1;
pub(super) const FAILED: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// Also show the deletion of each group that the files do not name.
    #[arg(long)]
    prune: bool,
    /// The form of the output.
    #[arg(long, short, default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

pub(super) async fn run(client: &Client, arguments: Arguments) -> anyhow::Result<ExitCode> {
    let wanted = arguments.files.groups()?;
    let mut diffs = Vec::new();
    let mut faults = repeated_names(&wanted);
    for group in &wanted {
        if let Err(rule) = check_name(group.name()) {
            faults.push(group.fault("name", &rule));
            continue;
        }
        match of(client, group).await {
            Ok(diff) => diffs.push(diff),
            Err(error) => faults.extend(group.faults_in(error)?),
        }
    }
    ensure!(faults.is_empty(), "the files cannot be applied:\n{}", faults.join("\n"));
    if arguments.prune {
        add_prune(client, &wanted, &mut diffs).await?;
    }
    match arguments.output {
        Output::Text => diffs.iter().for_each(print),
        Output::Json => {
            output::data(Format::Json, &diffs.iter().map(|it| json!(it)).collect::<Vec<_>>(), false)?
        }
    }
    let differs = diffs.iter().any(|diff| diff.action != DiffAction::None);
    Ok(if differs { DIFFERENT.into() } else { ExitCode::SUCCESS })
}

pub(super) async fn of(client: &Client, group: &Wanted) -> anyhow::Result<GroupDiff> {
    let form = if group.is_resource() { "spec" } else { "definition" };
    client.diff(group.name(), json!({form: group.document.body})).await
}

/// `diffs` has one for each of `wanted`, in that order.
async fn add_prune(client: &Client, wanted: &[Wanted], diffs: &mut Vec<GroupDiff>) -> anyhow::Result<()> {
    let existing: Vec<GroupView> = client.list("node-groups", &[], usize::MAX).await?;
    let renames = prune::renames(&existing, wanted, diffs);
    for (group, diff) in wanted.iter().zip(diffs.iter_mut()) {
        if let Some(handover) = renames.handovers.iter().find(|handover| handover.to == group.name()) {
            *diff = prune::try_handover(client, group, handover).await?;
            diff.notes.push(format!("with `apply --prune`: {handover}"));
        }
    }
    for name in unnamed(&existing, wanted) {
        let mut diff = client.diff(&name, json!({"delete": true})).await?;
        let loss = renames.loss.as_ref().filter(|loss| loss.groups.contains(&name));
        diff.notes.extend(loss.map(|loss| format!("it would be refused: {loss}")));
        diffs.push(diff);
    }
    Ok(())
}

/// The groups that `apply --prune` would delete. Among resources, also those whose resource a sync would prune.
fn unnamed(existing: &[GroupView], wanted: &[Wanted]) -> Vec<String> {
    let named: HashSet<_> = wanted.iter().map(Wanted::name).collect();
    let has_resources = wanted.iter().any(Wanted::is_resource);
    let groups = existing.iter().filter(|GroupView { definition, status }| {
        !named.contains(definition.name.as_str())
            && !status.provisioned
            && (has_resources || status.resource.is_none())
    });
    groups.map(|group| group.definition.name.to_string()).collect()
}

fn print(GroupDiff { name, action, changes, impact, notes }: &GroupDiff) {
    say(match action {
        DiffAction::None if notes.is_empty() => return,
        DiffAction::None => format!("group {name}: no difference found"),
        DiffAction::Create => format!("group {name}: would be created"),
        DiffAction::Update => format!("group {name}: would change"),
        DiffAction::Delete => format!("group {name}: would be deleted"),
    });
    for FieldChange { field, old, new } in changes {
        let values = [('-', old), ('+', new)].into_iter().filter(|(_, value)| !value.is_null());
        values.for_each(|(sign, value)| say(format!("{sign} {field}: {value}")));
    }
    output::impact(&Some(impact.clone())).lines().skip(1).for_each(say);
    notes.iter().for_each(|note| say(format!("  note: {note}")));
}
