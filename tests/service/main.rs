//! The whole binary over HTTP, on simulated zones and a simulated cluster.

mod access;
mod autoscaler;
mod backups;
mod cli;
mod confirmations;
mod dashboard;
mod decisions;
mod doctor;
mod documents;
mod explain;
mod faults;
mod groups;
mod hetzner;
mod installing;
mod join_scripts;
mod kubeconfigs;
mod launching;
mod limits;
mod manifests;
mod monitoring;
mod placement;
mod protocol;
mod providers;
mod proxmox;
mod recovery;
mod released_paths;
mod restarts;
mod revisions;
mod sizes;
mod strays;
#[path = "../support/mod.rs"]
mod support;
mod text;
mod upkeep;
mod warm_pools;
mod webhooks;
