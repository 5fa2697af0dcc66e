//! Every command. `program.rs` lists them all.

mod apply;
mod backup;
pub(crate) mod bake;
pub(crate) mod certs;
mod change;
mod client;
mod delete;
pub(crate) mod demo;
mod describe;
mod diff;
pub(crate) mod doctor;
mod documents;
mod errands;
mod explain;
mod files;
mod get;
pub(crate) mod init;
mod logs;
mod migrate;
pub(crate) mod output;
pub(crate) mod program;
mod prune;
mod rescue;
pub(crate) mod restore;
mod scale;
mod strays;
mod subject;
mod token;
pub(crate) mod trial;
mod upkeep;
mod wait;

pub use program::main;
