//! Opens the cluster and the zones that the configuration names.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;

use crate::{
    cluster::{Cluster, kubernetes::Kubernetes},
    config::{ClusterSource, Config},
    model::{InstallationId, ZoneName},
    provider::{Limited, registry::Opened, sim::Sim},
    reconcile::ZoneLink,
    sim::{cluster::SimCluster, guests::node_of, kubelet::SimKubelet},
};

pub struct Links {
    pub cluster: Arc<dyn Cluster>,
    pub zones: BTreeMap<ZoneName, ZoneLink>,
    pub kubelet: Arc<dyn SimKubelet>,
    pub sims: BTreeMap<ZoneName, Sim>,
}

/// Opens a zone, and also returns its machines if they are simulated.
pub fn open_zone(
    config: &Config,
    name: &ZoneName,
    installation: &InstallationId,
) -> anyhow::Result<(ZoneLink, Option<Sim>)> {
    let zone = &config.catalog.zones[name];
    let Opened { provider, location, sim } =
        config.backends[name].clone().open(name, zone, installation.clone())?;
    Ok((ZoneLink::new(Box::new(Limited::new(provider, &config.catalog.timeouts, zone)), location), sim))
}

impl Links {
    pub async fn open(
        config: &Config,
        installation: &InstallationId,
        sample_pods: &'static [&'static str],
    ) -> anyhow::Result<Self> {
        let mut zones = BTreeMap::new();
        let mut sims = BTreeMap::new();
        for name in config.backends.keys() {
            let (link, sim) = open_zone(config, name, installation)?;
            sims.extend(sim.map(|sim| (name.clone(), sim)));
            zones.insert(name.clone(), link);
        }
        Ok(match &config.cluster {
            ClusterSource::Simulated => {
                let machines = sims.values().flat_map(|sim| sim.machines().borrow().clone().into_values());
                let nodes = machines.filter(|machine| machine.registered).map(|machine| node_of(&machine));
                let cluster = Arc::new(SimCluster::new(nodes, sample_pods));
                Self { cluster: cluster.clone(), zones, kubelet: cluster, sims }
            }
            ClusterSource::Kubernetes(access, joining) => {
                let cluster = Arc::new(Kubernetes::connect(access)?.joined_by(joining.clone()));
                let kubelet = match &config.sim_kubeconfig {
                    Some(path) => {
                        Arc::new(Kubernetes::open(Some(path)).await.context("cluster.sim_kubeconfig")?)
                    }
                    None => cluster.clone(),
                };
                Self { cluster, zones, kubelet, sims }
            }
        })
    }
}
