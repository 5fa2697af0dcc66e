//! The names of earlier releases, for programs that were written against them. nodeherd itself uses none of them.
//!
//! Each module here is glob-imported by the module that used to hold its items.

pub mod root {
    pub mod clock {
        pub use crate::system::clock::now;
    }

    pub mod metrics {
        pub use crate::telemetry::metrics::*;
    }

    pub mod observed {
        pub use crate::reconcile::observed::{Observed, View};
    }

    pub mod sim_guests {
        pub use crate::sim::guests::*;
    }

    pub mod wake {
        pub use crate::reconcile::wake::{Wake, Waker};
    }

    pub mod words {
        pub use crate::{
            display::*,
            http::dashboard::markup::{Tone, given, query_string, with_code},
        };
    }
}

pub mod app {
    pub mod certs {
        pub use crate::cli::certs::run;
    }

    pub mod demo {
        pub use crate::cli::demo::run;
    }

    pub mod doctor {
        pub use crate::cli::doctor::run;
    }

    pub mod init {
        pub use crate::cli::init::run;
    }

    pub mod restore {
        pub use crate::cli::restore::run;
    }

    pub mod trial {
        pub use crate::cli::trial::run;
    }

    pub mod output {
        pub use crate::{cli::output::remark, system::file_size::FileSizeLimit, telemetry::log::start_log};
    }
}

pub mod cluster {
    pub use crate::sim::kubelet::SimKubelet;

    pub mod sim {
        pub use crate::sim::cluster::SimCluster;
    }
}

pub mod http_api {
    pub mod views {
        pub use crate::api::*;
    }
}

pub mod provider {
    pub mod sim {
        pub use crate::sim::zone::{Sim, SimFault, SimMachine, SimMachines, SimSettings};
    }
}
