//! What only PostgreSQL has: standbys, outages and moves. Run by `scripts/test`.

mod leadership;
mod migrations;
mod moves;
mod schemas;
#[path = "../support/mod.rs"]
mod support;
