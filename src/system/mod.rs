//! What the process takes from its host. The simulation replaces the time, the randomness and the threads.

pub mod clock;
pub mod entropy;
pub mod file_size;
