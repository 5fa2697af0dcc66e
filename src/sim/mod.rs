//! The simulated cluster and guests, for the demo and the tests. Their machines come from `provider/sim/`.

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
