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

pub mod autoscale {
    pub use crate::autoscale::UnremovableReason as Keep;
}

pub mod service {
    pub use crate::service::GroupsSnapshot as Standing;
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

pub mod model {
    pub use crate::model::ScaleDownPause as Reprieve;
    use crate::model::did_you_mean;

    pub const HETZNER_SCHEME: &str = crate::provider::hetzner::ID_SCHEME;

    /// Rewords what serde says that it expected.
    pub fn in_plain_words(message: &str) -> String {
        let Some((found, expected)) = message.rsplit_once("expected ") else { return message.into() };
        // As in "unknown variant `x`, expected one of `y`, `z`".
        if let Some(given) = found.strip_prefix("unknown ").and_then(|rest| rest.split('`').nth(1)) {
            let suggestion = did_you_mean(given, expected.split('`').skip(1).step_by(2));
            let found = found.replace("variant", "value");
            return if suggestion.is_empty() {
                format!("{found}expected {expected}")
            } else {
                found.trim_end_matches(", ").to_owned() + &suggestion
            };
        }
        let expected = match expected {
            "u8" => "a whole number from 0 to 255, without quotes",
            "u16" | "u32" | "u64" | "i64" if found.contains("string") => "a whole number, without quotes",
            "u32" | "u64" => "a whole number, 0 or more",
            "i64" => "a whole number",
            "u16" => "a whole number up to 65535",
            "f64" => "a number, without quotes",
            "a string" if found.contains("map") => "text; in YAML, start it with `|`",
            "a string" => "text; put it in quotes",
            "a sequence" => "a list",
            other => other,
        };
        format!("{found}expected {expected}")
    }
}

impl crate::model::JoinMethod {
    #[doc(hidden)]
    pub fn is_rancher(self) -> bool {
        matches!(self, Self::K3s | Self::Rke2)
    }
}

impl crate::model::Vm {
    #[doc(hidden)]
    pub fn enter(&mut self, phase: crate::model::Phase, now: jiff::Timestamp) {
        self.set_phase(phase, now);
    }

    #[doc(hidden)]
    pub fn reprieve(&mut self, why: String, pause: std::time::Duration, now: jiff::Timestamp) {
        self.call_off_scale_down(why, pause, now);
    }
}

impl crate::service::Service {
    /// As at the start. A reload does not change it.
    #[doc(hidden)]
    pub fn catalog(&self) -> &crate::model::Catalog {
        &self.first_catalog
    }

    #[doc(hidden)]
    pub async fn standing(&self) -> crate::service::Result<service::Standing> {
        self.groups_snapshot().await
    }
}

impl crate::store::Store {
    #[doc(hidden)]
    pub fn kept_vms(&self, group: &crate::model::GroupName) -> Option<crate::store::LiveVms> {
        self.cached_vms(group)
    }
}
