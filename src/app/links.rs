//! Opens the cluster and the zones that the configuration names.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;

use crate::{
    cluster::{Cluster, kubernetes::Kubernetes},
    config::{Backend, ClusterSource, Config},
    model::{InstallationId, ZoneName},
    provider::{
        Limited, Provider, hetzner::Hetzner, libvirt::Libvirt, multipass::Multipass, proxmox::Proxmox,
    },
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
            let Opened { provider, location, sim } = open_provider(&name, backend, installation)?;
            sims.extend(sim);
            let limited = Limited::new(provider, &config.catalog.timeouts, &config.catalog.zones[&name]);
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

pub struct Opened {
    pub provider: Arc<dyn Provider>,
    /// Where the configuration points.
    pub location: String,
    sim: Option<Sim>,
}

pub fn open_provider(
    name: &ZoneName,
    backend: Backend,
    installation: &InstallationId,
) -> anyhow::Result<Opened> {
    Ok(match backend {
        Backend::Libvirt(settings) => {
            let libvirt = Libvirt::new(installation.clone(), settings);
            Opened { location: libvirt.location(), provider: Arc::new(libvirt), sim: None }
        }
        Backend::Multipass(settings) => {
            let multipass = Multipass::new(installation.clone(), settings);
            Opened { location: multipass.location(), provider: Arc::new(multipass), sim: None }
        }
        Backend::Proxmox(settings) => {
            let proxmox =
                Proxmox::new(installation.clone(), settings).with_context(|| format!("zones.{name}"))?;
            Opened { location: proxmox.location(), provider: Arc::new(proxmox), sim: None }
        }
        Backend::Hetzner(settings) => {
            let hetzner =
                Hetzner::new(installation.clone(), settings).with_context(|| format!("zones.{name}"))?;
            Opened { location: hetzner.location(), provider: Arc::new(hetzner), sim: None }
        }
        Backend::Sim(settings) => {
            let sim = Sim::open(name.clone(), installation.clone(), settings)
                .with_context(|| format!("zones.{name}.dir"))?;
            Opened { location: sim.location(), provider: Arc::new(sim.clone()), sim: Some(sim) }
        }
    })
}
