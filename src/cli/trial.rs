//! `nodeherd doctor --launch`: takes one VM through its life and reports each step.
//!
//! It is an installation of its own, in a folder of the data directory, so it can run beside the service.
//! What an interrupted trial leaves is on record there, and the next one removes it. So does the service, in time.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    app::{Mode, core::Core, data_dir::DataDir, stop_signal},
    cli::{
        errands::{borrow_zone, derived_id},
        output::{remark, say},
    },
    config::{Backend, Config},
    model::{
        Caller, Errand, GroupName, Installation, InstallationId, Phase, Role, StepName, StepState, Vm,
        VmName, Wait, WaitReason, ZoneName,
    },
    service::{Error, Paging, Request, Service, VmAction, VmFilter},
};

const GROUP: &str = Errand::Trial.group();
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub async fn run(mut config: Config, zone: ZoneName, image: Option<String>) -> anyhow::Result<()> {
    borrow_zone(&mut config, &zone).await?;
    config.catalog.images.borrows_cache = true;
    config.catalog.installation_name = None;
    let folder = config.data_dir.join(GROUP);
    for (name, backend) in &mut config.backends {
        if let Backend::Sim(sim) = backend {
            sim.dir = folder.join("sim").join(name.as_str());
        }
    }
    // The listener is the service's, so progress comes from the provider.
    config.bootstrap.guest_url = None;

    if let Some(id) = derived_id(&config, Errand::Trial).await {
        take_id(&config, &folder, &zone, id).await?;
    }
    let data_dir = DataDir::open(&folder).await?;
    conduct(config, data_dir, &zone, async |trial| trial.live(&zone, image).await).await?;
    say(format!("Zone {zone} works."));
    Ok(())
}

/// Only the folder knows an ID that it had before, so what is left under that one is removed first.
async fn take_id(config: &Config, folder: &Path, zone: &ZoneName, id: InstallationId) -> anyhow::Result<()> {
    let mut data_dir = DataDir::open(folder).await?;
    let stored = data_dir.store.read().await?.installation_id().await?;
    if stored.as_ref() != Some(&id) {
        if stored.is_some() {
            let earlier = data_dir.store.read().await?.all_groups().await?.pop();
            let earlier_zone = earlier.and_then(|mut group| group.definition.zones.pop());
            let zone =
                earlier_zone.as_ref().filter(|it| config.catalog.zones.contains_key(it)).unwrap_or(zone);
            conduct(config.clone(), data_dir, zone, async |_| Ok(())).await?;
            data_dir = DataDir::open(folder).await?;
        }
        let mut tx = data_dir.store.write().await?;
        tx.save_installation(&Installation::new(id, rand::random())).await?;
        tx.commit().await?;
    }
    data_dir.store.close().await;
    Ok(())
}

/// Runs the folder's installation through `life`, and then removes all that it has in the zone.
async fn conduct(
    config: Config,
    data_dir: DataDir,
    zone: &ZoneName,
    life: impl AsyncFnOnce(&Trial) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let interrupted = stop_signal()?;
    let core = Core::start(config, data_dir, None, Mode::Serve).await?;
    let trial = Trial {
        service: core.service.clone(),
        request: Request::by(Caller::internal(GROUP, Role::Admin)),
        group: GROUP.into(),
    };
    let stop = core.stop.clone();
    let reconciler = core.reconciler.clone();
    let whole = async {
        let life = tokio::select! {
            life = life(&trial) => life,
            _ = interrupted => Err(anyhow!("interrupted")),
        };
        let again = stop_signal()?;
        let removal = tokio::select! {
            removal = trial.remove() => removal,
            _ = again => Err(anyhow!("interrupted; the next trial removes what is left")),
        };
        if removal.is_ok() {
            reconciler.sweep_images(zone).await.ok();
        }
        match (life, removal) {
            (Err(first), Err(second)) => Err(anyhow!("{first:#}\nand then: {second:#}")),
            (life, removal) => life.and(removal),
        }
    };
    let trial = async {
        let result = stop.run_until_cancelled(whole).await;
        stop.cancel();
        result.unwrap_or(Ok(()))
    };
    let (result, ended) = tokio::join!(trial, core.finish());
    ended.and(result)
}

struct Trial {
    service: Arc<Service>,
    request: Request,
    group: GroupName,
}

fn report(step: impl std::fmt::Display, seconds: f64) {
    say(format!("ok    {:<14}{seconds:>7.1} s", step.to_string()));
}

impl Trial {
    async fn live(&self, zone: &ZoneName, image: Option<String>) -> anyhow::Result<()> {
        self.remove().await?;
        let machine_types = &self.service.catalog().machine_types;
        let provider = self.service.catalog().zones[zone].provider;
        let (machine_type, _) = machine_types
            .iter()
            .min_by_key(|(_, machine)| (provider.missing_size_key(machine).is_some(), machine.memory))
            .context("no machine type")?;
        say(format!("Launching a {machine_type} in zone {zone}. It is tainted, so no workload lands on it."));
        let definition = json!({
            "name": GROUP, "machineType": machine_type, "zones": [zone], "minSize": 1, "maxSize": 1, "image": image,
            "taints": [{"key": "nodeherd.io/doctor", "effect": "NoSchedule"}], "repair": {"enabled": false},
        });
        self.service.create_group(&self.request, definition).await?;
        let name = self.follow_join().await?;
        for (step, action, phase) in
            [("Stop", VmAction::Stop, Phase::Stopped), ("Start", VmAction::Start, Phase::Ready)]
        {
            let started = Instant::now();
            self.service.act_on_vm(&self.request, &name, action).await?;
            while self.look(&name).await.with_context(|| format!("step {step}"))?.phase() != phase {}
            report(step, started.elapsed().as_secs_f64());
        }
        Ok(())
    }

    async fn vms(&self) -> anyhow::Result<Vec<Vm>> {
        Ok(self.service.vms(&VmFilter::default(), &Paging::first(10)).await?.items)
    }

    async fn follow_join(&self) -> anyhow::Result<VmName> {
        let name = loop {
            match self.vms().await?.into_iter().min_by_key(|vm| vm.created_at) {
                Some(vm) => break vm.name,
                None => sleep(LOOK_INTERVAL).await,
            }
        };
        let mut reported = None;
        let mut progress = None;
        loop {
            let vm = self.service.vm(&name).await?;
            let download =
                vm.wait.as_ref().map(|wait| &wait.message).filter(|text| text.starts_with("downloading"));
            if let Some(text) = download.filter(|text| progress.as_ref() != Some(*text)) {
                remark(format!("      {}", progress.insert(text.clone())));
            }
            for step in vm.steps.0.iter().filter(|step| step.state == StepState::Done) {
                if let (true, Some(start), Some(end)) =
                    (Some(step.name) > reported, step.started_at, step.finished_at)
                {
                    report(step.name, end.duration_since(start).as_secs_f64());
                    reported = Some(step.name);
                }
            }
            check(&vm).with_context(|| {
                format!(
                    "step {}",
                    vm.steps
                        .running()
                        .or(vm.failure.as_ref().and_then(|f| f.step))
                        .unwrap_or(StepName::Requested)
                )
            })?;
            if vm.phase() == Phase::Ready {
                return Ok(name);
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    async fn look(&self, name: &VmName) -> anyhow::Result<Vm> {
        sleep(LOOK_INTERVAL).await;
        let vm = self.service.vm(name).await?;
        check(&vm).map(|()| vm)
    }

    async fn remove(&self) -> anyhow::Result<()> {
        let started = Instant::now();
        let had_machine = self.vms().await?.iter().any(|vm| vm.build.is_some());
        match self.service.delete_group(&self.request, &self.group).await {
            Err(Error::NodeGroupNotFound(_)) => return Ok(()),
            deleting => deleting?,
        };
        while self.service.group(&self.group).await.is_ok() {
            sleep(LOOK_INTERVAL).await;
            for mut vm in self.vms().await? {
                vm.failure = None;
                check(&vm).context("step Delete; the next trial tries again")?;
            }
        }
        if had_machine {
            report("Delete", started.elapsed().as_secs_f64());
        }
        Ok(())
    }
}

/// Fails on what the service would wait out or try again.
fn check(vm: &Vm) -> anyhow::Result<()> {
    use WaitReason::*;
    if let Some(failure) = vm.shown_failure() {
        let log = failure
            .log_tail
            .as_ref()
            .map(|log| format!("\nThe guest's log ends:\n{log}"))
            .unwrap_or_default();
        bail!("{failure}\nWhat to do: {}{log}", failure.hint);
    }
    let is_stuck = |wait: &&Wait| {
        wait.overdue
            || vm.phase() == Phase::NotReady
            || matches!(
                wait.reason,
                ClusterUnreachable | ZoneUnreachable | NoBootstrapData | NoZoneAvailable | PolicyLimit
            )
    };
    vm.wait.as_ref().filter(is_stuck).map_or(Ok(()), |wait| Err(anyhow!("{}", wait.message)))
}
