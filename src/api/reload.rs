//! What a reload of the configuration did.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reloaded {
    /// The keys whose new values are in force, such as `zones.rack2`.
    pub changed: Vec<String>,
    /// The keys that differ in the file, and keep their old values until a restart.
    pub needs_restart: Vec<String>,
    pub warnings: Vec<String>,
}

impl Reloaded {
    pub fn lines(&self) -> Vec<String> {
        let changed = if self.changed.is_empty() {
            "no key has changed".into()
        } else {
            format!("changed {}", self.changed.join(", "))
        };
        let restart = (!self.needs_restart.is_empty())
            .then(|| format!("a restart is needed for {}", self.needs_restart.join(", ")));
        [changed].into_iter().chain(restart).chain(self.warnings.iter().cloned()).collect()
    }
}
