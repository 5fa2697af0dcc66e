//! Reads what people send, and finds every fault in it.

pub(super) mod decode;
pub(super) mod definition;
pub(super) mod duration;
pub(super) mod fields;
pub(super) mod providers;
pub(super) mod sizes;
mod sizing;
pub(super) mod time;
pub(crate) mod yaml;
