//! Every simulated part. The demo and `provider = "sim"` use them, and so do the tests.

mod apps;
pub mod cluster;
pub mod demo;
#[cfg(test)]
pub mod faults;
#[cfg(test)]
pub mod fuzz;
pub mod guests;
pub mod kubelet;
#[cfg(test)]
pub mod replay;
mod watchers;
pub mod zone;
