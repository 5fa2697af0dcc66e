//! Cloud-style Kubernetes node groups on your own hardware. `docs/architecture.md` is the map.

#![warn(clippy::wildcard_imports)]

mod api;
mod app;
mod autoscale;
mod bootstrap;
mod cli;
mod cluster;
mod config;
mod display;
mod fit;
mod grpc;
mod http;
mod images;
#[doc(hidden)]
pub mod internals;
mod kube;
#[cfg(test)]
mod manual;
mod model;
mod notify;
mod oidc;
mod plan;
mod provider;
mod reconcile;
mod service;
mod sim;
mod store;
mod system;
mod telemetry;

pub use cli::main;
