//! The images that nodeherd fetches.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Bytes, Failure, ZoneName};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Image)]
pub(crate) struct ImageView {
    pub name: String,
    /// A published image is listed for each architecture that a machine type has.
    pub arch: Option<String>,
    /// Without credentials or a query.
    pub url: String,
    pub state: ImageState,
    /// Of the build that new VMs get, such as `sha256:HEX`.
    pub checksum: Option<String>,
    pub size: Option<Bytes>,
    pub fetched_at: Option<Timestamp>,
    /// While it is `Downloading`.
    pub progress: Option<String>,
    /// Of the last download. An earlier build stays in use.
    pub failure: Option<Failure>,
    /// The zones that can use it.
    pub zones: Vec<ImageInZone>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
pub(crate) enum ImageState {
    NotFetched,
    Downloading,
    Ready,
    Failed,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct ImageInZone {
    pub zone: ZoneName,
    pub state: CopyState,
    /// The hosts that have the copy, where each has a store of its own.
    pub hosts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
pub(crate) enum CopyState {
    /// The next launch copies it there.
    Absent,
    Present,
    /// The zone has a template or volume of this name, which is used instead.
    Overridden,
}
