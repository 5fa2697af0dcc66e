//! One page of a listing.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A page of records, before each is turned into its view.
#[derive(Clone, Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the next page.
    #[schema(required)]
    pub next: Option<String>,
}

impl<T> List<T> {
    pub fn of<R>(page: Page<R>, view: impl Fn(R) -> T) -> Self {
        Self { items: page.items.into_iter().map(view).collect(), next: page.next }
    }
}
