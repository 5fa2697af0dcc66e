//! `nodeherd doctor --launch`: takes one VM through its life and reports each step.
//!
//! It is an installation of its own, in a folder of the data directory, so it can run beside the service.
//! What an interrupted trial leaves is on record there, and the next one removes it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    app::{Mode, core::Core, data_dir::DataDir, stop_signal},
    cli::output::{remark, say},
    config::{Backend, Config},
    model::{Caller, GroupName, Phase, Role, StepName, StepState, Vm, VmName, Wait, WaitReason, ZoneName},
    service::{Error, Paging, Request, Service, VmAction, VmFilter},
};

const GROUP: &str = "doctor";
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Leaves the zone only the last of its static addresses, if it has any. The service hands them out from the low end.
pub(super) async fn borrow_zone(config: &mut Config, zone: &ZoneName) -> anyhow::Result<()> {
    let known = config.catalog.zones.keys().map(ZoneName::as_str).collect::<Vec<_>>().join(", ");
    let settings = config
        .catalog
        .zones
        .get_mut(zone)
        .with_context(|| format!("there is no zone `{zone}`; there is: {known}"))?;
    if let Some(pool) = &mut settings.addresses {
        let last = pool.range.clone().rfind(|address| *address != pool.gateway).unwrap_or(pool.gateway);
        pool.range = last..=last;
        let is_taken = match DataDir::peek(config).await? {
            Some(store) => store.read().await?.fleet().await?.static_addresses.contains(&last),
            None => false,
        };
        ensure!(!is_taken, "this needs {last}, the last address of zone {zone}, and a VM has it");
    }
    Ok(())
}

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

    let interrupted = stop_signal()?;
    let core = Core::start(config, DataDir::open(&folder).await?, None, Mode::Serve).await?;
    let trial = Trial {
        service: core.service.clone(),
        request: Request::by(Caller::internal(GROUP, Role::Admin)),
        group: GROUP.into(),
    };
    let (stop, reconciler) = (core.stop.clone(), core.reconciler.clone());
    let whole = async {
        let life = tokio::select! {
            life = trial.live(&zone, image) => life,
            _ = interrupted => Err(anyhow!("interrupted")),
        };
        let again = stop_signal()?;
        let removal = tokio::select! {
            removal = trial.remove() => removal,
            _ = again => Err(anyhow!("interrupted; the next trial removes what is left")),
        };
        if removal.is_ok() {
            reconciler.sweep_images(&zone).await.ok();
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
    ended.and(result)?;
    say(format!("Zone {zone} works."));
    Ok(())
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
        let machine_types = &self.service.current_catalog().machine_types;
        let provider = self.service.current_catalog().zones[zone].provider;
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
            while self.look(&name).await.with_context(|| format!("step {step}"))?.phase != phase {}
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
        let (mut reported, mut progress) = (None, None);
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
            if vm.phase == Phase::Ready {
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
        let (started, had_machine) = (Instant::now(), self.vms().await?.iter().any(|vm| vm.build.is_some()));
        match self.service.delete_group(&self.request, &self.group).await {
            Err(Error::NodeGroupNotFound(_)) => return Ok(()),
            deleting => deleting?,
        };
        while self.service.group(&self.group).await.is_ok() {
            sleep(LOOK_INTERVAL).await;
            for vm in self.vms().await? {
                check(&Vm { failure: None, ..vm }).context("step Delete; the next trial tries again")?;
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
            || vm.phase == Phase::NotReady
            || matches!(
                wait.reason,
                ClusterUnreachable | ZoneUnreachable | NoBootstrapData | NoZoneAvailable | PolicyLimit
            )
    };
    vm.wait.as_ref().filter(is_stuck).map_or(Ok(()), |wait| Err(anyhow!("{}", wait.message)))
}
