//! Lists and their pages.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{ApiError, check};

const DEFAULT_PAGE_SIZE: u32 = 20;
const MAX_PAGE_SIZE: u64 = 100;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pagination {
    /// The items on this page.
    pub count: usize,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SortOrder {
    Asc,
    #[default]
    Desc,
}

/// The query parameters that every list takes.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// From 1 to 100; 20 by default.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
    #[serde(default)]
    #[param(inline)]
    pub sort_order: SortOrder,
}

impl PageQuery {
    pub fn size(&self) -> Result<u32, ApiError> {
        check::within("limit", self.limit.map(u64::from), 1..=MAX_PAGE_SIZE)?;
        Ok(self.limit.unwrap_or(DEFAULT_PAGE_SIZE))
    }
}

/// Narrows a list of sessions or snapshots to one sandbox, or to those created between two times.
#[derive(Clone, Debug, Default)]
pub struct HistoryFilter {
    pub sandbox: Option<String>,
    pub since: Option<u64>,
    pub until: Option<u64>,
}
