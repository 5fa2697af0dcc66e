//! Every simulated part. The demo and `provider = "sim"` use them, and so do the tests.

pub mod cluster;
pub mod demo;
#[cfg(test)]
pub mod faults;
#[cfg(test)]
pub mod fuzz;
pub mod guests;
pub mod kubelet;
mod watchers;
pub mod zone;
