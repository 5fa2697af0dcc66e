//! How times, sizes and states are put to people, on pages and on the command line.

mod amounts;
mod explanation;
mod losses;
mod states;
mod time;

pub use amounts::{counted, memory, percent};
pub use explanation::plan;
pub(crate) use explanation::{caveats, extent, node_sizes};
pub(crate) use losses::Losses;
pub use states::{group_state, step_title};
pub use time::{percent_done, relative, seconds, time_left, time_to_ready};
