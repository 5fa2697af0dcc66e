//! The whole binary over HTTP, on simulated zones and a simulated cluster.

mod access;
mod autoscaler;
mod backups;
mod cli;
mod confirmations;
mod dashboard;
mod decisions;
mod dependencies;
mod doctor;
mod documents;
mod explain;
mod groups;
mod hetzner;
mod join_scripts;
mod launching;
mod limits;
mod monitoring;
mod placement;
mod protocol;
mod providers;
mod proxmox;
mod recovery;
mod restarts;
mod sizes;
#[path = "../support/mod.rs"]
mod support;
mod upkeep;
mod warm_pools;
mod webhooks;
