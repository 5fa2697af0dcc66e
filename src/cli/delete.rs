//! `nodeherd delete`.

use anyhow::bail;
use clap::Args;
use serde_json::json;

use super::{
    change::{ChangeFlags, change, dry_run_note},
    client::{Client, Method},
    output::{self, say},
    subject::{Found, Subject},
};
use crate::{api::GroupView, model::Phase};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub async fn run(client: &Client, Arguments { subject, flags }: Arguments) -> anyhow::Result<()> {
    let watcher = flags.wait.start(client, flags.dry_run).await?;
    let note = dry_run_note(flags.dry_run);
    let delete = |path: &[&str]| client.request(Method::DELETE, path).query(&flags.urgency());
    match subject.find(client).await? {
        Found::Group(group) => {
            let name = group.definition.name.to_string();
            let group: GroupView = change(client, delete(&["node-groups", &name]), flags.dry_run).await?;
            say(format!("group {name}: deleting{note}{}", output::impact(&group.status.impact)));
            watcher.until_settled(&[name]).await
        }
        Found::Stray(stray) if flags.force && !stray.machine.has_node => {
            let name = stray.machine.name.as_str();
            let request =
                delete(&["zones", stray.zone.as_str(), "machines", name]).query(&[("dryRun", flags.dry_run)]);
            client.respond(request).await?;
            let data =
                stray.machine.kept_for.as_ref().map(|data| format!("\n  DESTROYS its disks, though {data}"));
            say(format!("machine {name}: deleting{note}{}", data.unwrap_or_default()));
            Ok(())
        }
        Found::Stray(what) => bail!("nothing was deleted. {what}"),
        Found::Vm(vm) if vm.phase == Phase::Deleted => {
            say(format!("vm {}: already deleted", vm.name));
            Ok(())
        }
        Found::Vm(vm) => {
            let path = ["node-groups", vm.group.as_str()];
            let before = client.get::<GroupView>(&path).await?.status.target_size;
            let request = client.request(Method::POST, &[&path[..], &["delete-nodes"]].concat());
            let request = request.query(&flags.urgency()).json(&json!({"nodes": [vm.name]}));
            let after = change::<GroupView>(client, request, flags.dry_run).await?.status;
            let lowering = if after.target_size < before {
                format!(", and lowering the target of {}", vm.group)
            } else {
                String::new()
            };
            say(format!("vm {}: deleting{lowering}{note}{}", vm.name, output::impact(&after.impact)));
            watcher.until_settled(&[vm.group.to_string()]).await
        }
    }
}
