use std::path::PathBuf;

use anyhow::Context;

use super::{
    client::{Client, Method},
    documents::read_text,
    files::Files,
    output::{self, Format, say},
};
use crate::{
    api::{Explanation, GroupVerdict},
    display,
    model::first_lines,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// The namespace of the objects that name none.
    #[arg(long, short)]
    namespace: Option<String>,
    /// Also show the labels, taints or free resources of each node that refuses a pod.
    #[arg(long, short)]
    verbose: bool,
    /// The form of the output.
    #[arg(long, short, value_enum, default_value = "table")]
    output: Format,
}

pub async fn run(
    client: &Client,
    Arguments { files, namespace, verbose, output }: Arguments,
) -> anyhow::Result<()> {
    let read = |path: &PathBuf| read_text(path).with_context(|| path.display().to_string());
    let texts = files.paths()?.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    let manifest =
        texts.iter().map(|text| text.trim_start_matches('\u{feff}')).collect::<Vec<_>>().join("\n---\n");
    let request = client
        .request(Method::POST, &["explain"])
        .query(&[("verbose", verbose)])
        .query(&[("namespace", namespace)]);
    let explanation: Explanation =
        client.send(request.header("Content-Type", "application/yaml").body(manifest)).await?;
    if output != Format::Table {
        return output::data(output, &[serde_json::json!(explanation)], true);
    }
    for workload in &explanation.workloads {
        say(format!("{} {}: {}", workload.kind, workload.name, display::extent(workload)));
        output::table(["GROUP", "VERDICT", "WHY"], workload.groups.iter().map(row));
        workload
            .why_unplaced
            .iter()
            .for_each(|why| say(format!("{} would stay pending: {why}", workload.unplaced)));
        say("");
    }
    if !explanation.skipped.is_empty() {
        say(format!(
            "Skipped, because they hold no pods: {}",
            first_lines(&explanation.skipped, 10).join(", ")
        ));
    }
    display::caveats(&explanation).iter().for_each(say);
    say(display::plan(&explanation));
    Ok(())
}

fn row(GroupVerdict { group, refusal, .. }: &GroupVerdict) -> [String; 3] {
    let Some(refusal) = refusal else { return [group.to_string(), "fits".into(), String::new()] };
    let detail = refusal.debug_info.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
    [group.to_string(), refusal.predicate.to_string(), format!("{}{detail}", refusal.message)]
}
