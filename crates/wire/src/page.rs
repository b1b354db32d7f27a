//! The query that narrows a list of sessions or snapshots.

use forkyard_model::HistoryFilter;
use serde::Deserialize;
use utoipa::IntoParams;

/// Narrows a list of sessions or snapshots.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// Only those of this sandbox.
    pub name: Option<String>,
    /// Only those created after this time.
    pub since: Option<u64>,
    /// Only those created before this time.
    pub until: Option<u64>,
}

impl From<HistoryQuery> for HistoryFilter {
    fn from(HistoryQuery { name, since, until }: HistoryQuery) -> Self {
        Self { sandbox: name, since, until }
    }
}
