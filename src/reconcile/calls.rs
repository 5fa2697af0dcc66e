//! Makes the one outside call that an action stands for.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::Reconciler;
use crate::{
    images,
    model::{
        Definition, Failure, FailureCode, HostName, OUT_OF_SERVICE_TAINT, Power, Registration, Vm, ZoneMode,
        ZoneName,
    },
    plan::{self, Action, Reply},
    provider::{Launch, Provider},
    telemetry::metrics,
};

pub(super) const CLUSTER_CALL_LIMIT: Duration = Duration::from_secs(30);

pub(super) async fn on_cluster<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let limit = humantime::format_duration(limit);
        Err(FailureCode::ClusterUnreachable.because(format!("the API server gave no answer within {limit}")))
    })
}

impl Reconciler {
    #[tracing::instrument(skip_all, fields(vm = %vm.name, zone = %vm.zone, %action))]
    pub(super) async fn call(&self, group: &Definition, vm: &Vm, action: &Action) -> Result<Reply, Failure> {
        tracing::debug!("call starts");
        if plan::needs_last_look(vm, action)
            && let Some(objection) = on_cluster(CLUSTER_CALL_LIMIT, self.last_look(group, vm, action)).await?
        {
            return Ok(Reply::Drain(objection));
        }
        let started = Instant::now();
        let result = self.dispatch(group, vm, action).await;
        if action.is_for_zone() {
            metrics::note_call(&vm.zone, &action.to_string(), started.elapsed(), result.as_ref().err());
        }
        tracing::debug!(error = result.as_ref().err().map(tracing::field::display), "call ends");
        result
    }

    async fn dispatch(&self, group: &Definition, vm: &Vm, action: &Action) -> Result<Reply, Failure> {
        let cluster = &self.cluster;
        let name = &vm.name;
        let token = || self.bootstrap.installation().join_token(name);
        match action {
            Action::CreateToken { expires_at } => {
                on_cluster(CLUSTER_CALL_LIMIT, cluster.create_token(name, &token(), *expires_at)).await?;
            }
            Action::DeleteToken => {
                on_cluster(CLUSTER_CALL_LIMIT, cluster.delete_token(name, &token())).await?
            }
            Action::EditNode(edit) => {
                let is_out_of_service = edit.add_taints.iter().any(|taint| taint.key == OUT_OF_SERVICE_TAINT);
                if !is_out_of_service || self.is_down(vm).await? {
                    on_cluster(CLUSTER_CALL_LIMIT, cluster.edit_node(name, edit)).await?;
                }
            }
            Action::DeleteNode => on_cluster(CLUSTER_CALL_LIMIT, cluster.delete_node(name)).await?,
            Action::ReadNode => {
                return on_cluster(CLUSTER_CALL_LIMIT, self.read_node(group, vm)).await.map(Reply::Drain);
            }
            Action::Drain(mode, no_room) => {
                return on_cluster(CLUSTER_CALL_LIMIT, self.drain(group, vm, *mode, *no_room))
                    .await
                    .map(Reply::Drain);
            }
            Action::Launch => {
                let provider = self.provider(vm)?;
                let _permit = self.zones[&vm.zone].launch_permit().await;
                provider.launch(&self.describe_launch(group, vm).await?).await?;
                return Ok(provider.dictated_id(name).await?.map_or(Reply::Done, Reply::Identified));
            }
            Action::ShutDown => self.provider(vm)?.shut_down(name).await?,
            Action::PowerOff => self.provider(vm)?.power_off(name).await?,
            Action::Start => self.provider(vm)?.start(name).await?,
            Action::Park => self.provider(vm)?.park(name).await?,
            Action::Resume => {
                let registration =
                    Registration { labels: vm.applied.labels.clone().into(), ..vm.registration() };
                on_cluster(CLUSTER_CALL_LIMIT, cluster.create_node(name, &registration)).await?;
                self.provider(vm)?.start(name).await?;
            }
            Action::DeleteMachine => self.provider(vm)?.delete(name).await?,
            Action::ReadLog => {
                let log = self.provider(vm)?.guest_log(name).await?;
                let mut report = self.bootstrap.read_log(name, &log);
                if let Some(address) = vm.address.filter(|_| log.is_empty()) {
                    report.steps = self.bootstrap.probe_progress(address).await;
                }
                return Ok(Reply::Log(report));
            }
        }
        Ok(Reply::Done)
    }

    /// Someone may have switched the machine on since its zone was last listed.
    async fn is_down(&self, vm: &Vm) -> Result<bool, Failure> {
        let inventory = self.provider(vm)?.list().await?;
        Ok(inventory.machine(&vm.name).is_none_or(|machine| machine.power == Power::Off))
    }

    fn provider(&self, vm: &Vm) -> Result<&dyn Provider, Failure> {
        let missing = || FailureCode::ZoneUnreachable.because(format!("zone {} is not configured", vm.zone));
        let provider = self.zones.get(&vm.zone).ok_or_else(missing)?.provider.as_ref();
        // A record under another installation's name comes only from an adoption.
        if vm.name.group_in(&self.bootstrap.installation().id).is_none() {
            provider.adopt(&vm.name);
        }
        Ok(provider)
    }

    async fn closed_hosts(&self, zone: &ZoneName) -> Result<BTreeSet<HostName>, Failure> {
        let modes = self.store.read().await?.zone(zone).await?.hosts;
        Ok(modes.into_iter().filter(|(_, mode)| *mode != ZoneMode::Open).map(|(host, _)| host).collect())
    }

    async fn describe_launch(&self, group: &Definition, vm: &Vm) -> Result<Launch, Failure> {
        let build =
            vm.build.as_ref().ok_or_else(|| FailureCode::Internal.because("a launch without a build"))?;
        let target = self.observed.read().cluster.info.as_ref().map(|info| info.join.clone());
        let target = target.unwrap_or(Err("the cluster has not been read yet".into()));
        let target = target.map_err(|why| FailureCode::ClusterCallFailed.because(why))?;
        let user_data = self.bootstrap.user_data(vm, build, group, &target);
        let pool = self.catalog.zones.get(&vm.zone).and_then(|zone| zone.addresses.clone());
        let has_choice_of_host =
            self.observed.read().zones.get(&vm.zone).is_some_and(|zone| zone.inventory.hosts.len() > 1);
        let closed_hosts =
            if has_choice_of_host { self.closed_hosts(&vm.zone).await? } else { BTreeSet::new() };
        let is_in_wanted_zone = vm.request.zone.as_ref() == Some(&vm.zone);
        Ok(Launch {
            name: vm.name.clone(),
            machine: build.machine.clone(),
            image: build.image.clone(),
            image_file: build
                .image_build
                .as_ref()
                .map(|build| images::file_of(&self.catalog.images.cache, build)),
            host: vm.request.host.clone().filter(|_| has_choice_of_host && is_in_wanted_zone),
            closed_hosts,
            mounts: build.mounts.clone(),
            placement: group.placement,
            static_address: vm.static_address.zip(pool),
            user_data: user_data.map_err(|why| FailureCode::Internal.because(format!("cloudInit {why}")))?,
            registration: vm.registration(),
        })
    }
}
