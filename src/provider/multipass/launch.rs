//! Makes an instance, picking up wherever an earlier try stopped. A failed or killed `launch` rolls nothing back.

use super::{
    Multipass,
    client::{State, rename_general},
};
use crate::{
    model::{FailureCode::*, Mount, VmName},
    provider::{Launch, Result},
};

impl Multipass {
    pub(super) async fn create(&self, launch: &Launch) -> Result<()> {
        let name = &launch.name;
        self.owner.group_of(name)?;
        let sources = launch.mounts.iter().map(|mount| self.source_of(mount)).collect::<Result<Vec<_>>>()?;
        self.bring_up(launch).await?;
        let info = self.client.info(name).await?;
        self.addresses().extend(info.address().map(|address| (name.clone(), address)));
        // Not by `launch --mount`, which skips them in silence where mounts are disabled.
        for (mount, source) in
            launch.mounts.iter().zip(sources).filter(|(m, _)| !info.mounts.contains_key(&m.guest_path))
        {
            let mounted = self.client.run(&["mount", &source, &format!("{name}:{}", mount.guest_path)]).await;
            mounted.map_err(|failure| rename_general(failure, MountFailed))?;
        }
        Ok(())
    }

    async fn bring_up(&self, launch: &Launch) -> Result<()> {
        let name = &launch.name;
        // What our own `launch` said, if its instance may still have come up.
        let mut doubt = None;
        loop {
            let instances = self.named_instances().await?;
            match (instances.get(name), doubt.take()) {
                (Some(State::Running), _) => return Ok(()),
                (Some(State::Unknown), said) => return Err(UnknownState.because(unknown_state(name, said))),
                (Some(State::Deleted), _) => {
                    return Err(NameTaken.because(format!("a deleted instance holds the name {name}")));
                }
                (Some(State::Starting | State::Other), said) => doubt = said,
                (_, Some(failure)) => return Err(failure),
                (Some(State::Stopped | State::Suspended), None) => {
                    return Err(VmStopped.because("the instance stopped during its launch"));
                }
                // One that was cut off is still booting, and two that boot together can get one address.
                (None, None)
                    if self.settings.is_serial
                        && instances.values().any(|state| *state == State::Starting) => {}
                (None, None) => match self.run_launch(launch).await {
                    Ok(()) => return Ok(()),
                    // The daemon is still at work on an earlier try.
                    Err(failure) if failure.code == ProviderBusy => {}
                    Err(failure) => {
                        doubt = Some(failure);
                        continue;
                    }
                },
            }
            tokio::time::sleep(self.settings.poll_interval).await;
        }
    }

    async fn run_launch(&self, launch: &Launch) -> Result<()> {
        let machine = &launch.machine;
        let name = &launch.name;
        // Multipass refuses `4Gi`.
        let cpus = machine.cpus.to_string();
        let memory = format!("{}M", machine.memory.mib());
        let disk = format!("{}M", machine.disk.mib());
        let limit = self.boot_limit();
        let network = self
            .settings
            .network
            .as_ref()
            .map(|network| format!("name={network},mac={}", name.mac_address()));
        let mut args = vec!["launch"];
        args.extend(launch.image.as_deref());
        args.extend(["--name", name.as_str(), "--cpus", &cpus, "--memory", &memory, "--disk", &disk]);
        args.extend(["--cloud-init", "-", "--timeout", &limit]);
        args.extend(network.iter().flat_map(|network| ["--network", network]));
        self.client.feed(&args, launch.user_data.as_bytes()).await.map(drop)
    }

    /// The group's path was checked as text; a link in it could still lead out of the allowed folders.
    fn source_of(&self, mount: &Mount) -> Result<String> {
        let refuse = |why: String| MountFailed.because(format!("{}: {why}", mount.host_path));
        let source = std::fs::canonicalize(&mount.host_path).map_err(|error| refuse(error.to_string()))?;
        let mut roots = self.settings.mount_roots.iter().filter_map(|root| root.canonicalize().ok());
        if roots.any(|root| source.starts_with(root)) {
            Ok(source.display().to_string())
        } else {
            Err(refuse(format!("it leads to {}, outside the zone's mount_roots", source.display())))
        }
    }
}

fn unknown_state(name: &VmName, said: Option<crate::model::Failure>) -> String {
    format!(
        "instance {name} is in state Unknown{}",
        said.map(|failure| format!(" after {}", failure.message)).unwrap_or_default()
    )
}
