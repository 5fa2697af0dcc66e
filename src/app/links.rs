//! Opens the cluster and the zones that the configuration names.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;

use crate::{
    cluster::{Cluster, kubernetes::Kubernetes},
    config::{ClusterSource, Config},
    model::{InstallationId, ZoneName},
    provider::{Limited, registry::Opened},
    reconcile::{ZoneLink, observed::Observed},
    sim::{
        cluster::SimCluster,
        guests::{SimGuests, node_of},
        kubelet::SimKubelet,
        zone::Sim,
    },
};

pub struct Links {
    pub cluster: Arc<dyn Cluster>,
    pub zones: BTreeMap<ZoneName, ZoneLink>,
    kubelet: Arc<dyn SimKubelet>,
    sims: Vec<Sim>,
}

impl Links {
    pub async fn open(
        config: &Config,
        installation: &InstallationId,
        sample_pods: &'static [&'static str],
    ) -> anyhow::Result<Self> {
        let (mut zones, mut sims) = (BTreeMap::new(), Vec::new());
        for (name, backend) in config.backends.clone() {
            let zone = &config.catalog.zones[&name];
            let Opened { provider, location, sim } = backend.open(&name, zone, installation.clone())?;
            sims.extend(sim);
            let limited = Limited::new(provider, &config.catalog.timeouts, zone);
            zones.insert(name, ZoneLink::new(Box::new(limited), location));
        }
        Ok(match &config.cluster {
            ClusterSource::Simulated => {
                let machines = sims.iter().flat_map(|sim| sim.machines().borrow().clone().into_values());
                let nodes = machines.filter(|machine| machine.registered).map(|machine| node_of(&machine));
                let cluster = Arc::new(SimCluster::new(nodes, sample_pods));
                Self { cluster: cluster.clone(), zones, kubelet: cluster, sims }
            }
            ClusterSource::Kubernetes(_, joining) => {
                let cluster =
                    Arc::new(Kubernetes::connect(&config.chosen_access())?.joined_by(joining.clone()));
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

    pub fn sim_guests(&self, observed: &Arc<Observed>) -> Vec<SimGuests> {
        let guests = |sim: &Sim| SimGuests {
            sim: sim.clone(),
            cluster: self.cluster.clone(),
            kubelet: self.kubelet.clone(),
            observed: observed.clone(),
        };
        self.sims.iter().map(guests).collect()
    }
}
