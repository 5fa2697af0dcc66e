//! Reads what people send, and finds every fault in it.

pub(super) mod duration;
pub(super) mod fields;
pub(crate) mod yaml;
