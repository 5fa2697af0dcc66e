//! What the process takes from its host. The fault simulation replaces the time and the randomness.

pub mod clock;
pub mod entropy;
pub mod file_size;
pub mod paths;
pub mod web_client;
