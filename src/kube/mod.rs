//! Follows the cluster's `NodeGroup` resources, as one more caller of `service`.
//!
//! `step` decides, `status` words the result, `client` talks to the API server, and `controller` joins them.

mod client;
mod controller;
mod deletion;
mod objects;
mod status;
mod step;
#[cfg(test)]
mod tests;

pub(crate) use client::Resources;
#[cfg(test)]
pub(crate) use {client::CRD_NAME, status::Status};
