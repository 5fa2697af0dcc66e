//! Cloud-style Kubernetes node groups on your own hardware. `docs/architecture.md` is the map.

#![warn(clippy::wildcard_imports)]

pub mod api;
pub mod app;
pub mod autoscale;
pub mod bootstrap;
pub mod cli;
pub mod cluster;
pub mod config;
mod display;
pub mod fit;
pub mod grpc;
pub mod http;
mod images;
mod kube;
#[cfg(test)]
mod manual;
pub mod model;
mod notify;
mod oidc;
pub mod plan;
pub mod provider;
pub mod reconcile;
pub mod service;
pub mod sim;
pub mod store;
mod system;
mod telemetry;
