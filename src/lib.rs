//! Cloud-style Kubernetes node groups on your own hardware. `docs/architecture.md` is the map.

pub mod app;
pub mod autoscale;
pub mod bootstrap;
pub mod cli;
pub mod clock;
pub mod cluster;
pub mod config;
mod entropy;
pub mod fit;
#[cfg(test)]
mod fuzz;
pub mod grpc;
pub mod http;
pub mod metrics;
pub mod model;
pub mod observed;
pub mod plan;
pub mod provider;
pub mod reconcile;
pub mod service;
pub mod sim_guests;
pub mod store;
pub mod wake;
pub mod words;
