//! Secrets that are shown once.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Token;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    #[serde(flatten)]
    pub details: Token,
    /// The secret. It is shown this once.
    pub token: String,
    /// Such as a group that does not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// Append it to the service's URL. It works once, within 15 minutes.
    pub path: String,
}
