//! Pages of a list. A cursor holds the last record's place in the order, so a page costs the same
//! however deep it lies, and records that come or go meanwhile make it skip or repeat nothing.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use forkyard_model::{ApiError, PageQuery, Pagination, ProjectId, SandboxId, SortOrder};

use crate::select::Select;
use crate::statement::Value;
use crate::{Error, Record, Store};

/// The columns of text that a list can be sorted by. The others hold numbers.
const TEXT_ORDERS: [&str; 2] = ["name", "current_snapshot"];

#[derive(Clone, Copy, Debug)]
pub struct PageRequest<'a> {
    pub size: u32,
    pub order: SortOrder,
    pub cursor: Option<&'a str>,
}

#[derive(Debug)]
pub struct Page<R> {
    pub records: Vec<R>,
    pub next: Option<String>,
}

impl<R> Page<R> {
    /// The records as `show` gives them, and where the page stands in its list.
    pub fn show<V>(self, show: impl FnMut(R) -> V) -> (Vec<V>, Pagination) {
        let pagination = Pagination { count: self.records.len(), next: self.next };
        (self.records.into_iter().map(show).collect(), pagination)
    }
}

impl<'a> TryFrom<&'a PageQuery> for PageRequest<'a> {
    type Error = ApiError;

    fn try_from(query: &'a PageQuery) -> Result<Self, ApiError> {
        Ok(Self { size: query.size()?, order: query.sort_order, cursor: query.cursor.as_deref() })
    }
}

/// Which sessions or snapshots to list.
#[derive(Clone, Copy, Debug)]
pub struct History<'a> {
    pub project: &'a ProjectId,
    pub sandbox: Option<&'a SandboxId>,
    pub since: Option<u64>,
    pub until: Option<u64>,
}

impl Store {
    /// Lists sessions or snapshots in the order of their creation.
    pub async fn history<R: Record>(&self, of: History<'_>, page: PageRequest<'_>) -> Result<Page<R>, Error> {
        let select = match of.sandbox {
            Some(sandbox) => self.select().equal("sandbox", sandbox),
            None => self.select().equal("project", of.project),
        };
        let bounds = [of.since.unwrap_or(0), of.until.unwrap_or(u64::MAX)].map(Value::number);
        select.filter("created_at > ? AND created_at < ?", bounds).page("created_at", page).await
    }
}

impl<R: Record> Select<'_, R> {
    pub async fn page(mut self, column: &'static str, request: PageRequest<'_>) -> Result<Page<R>, Error> {
        if let Some(cursor) = request.cursor {
            self = self.after(column, request.order, decode(cursor, column).ok_or(Error::Cursor)?);
        }
        let mut records = self.sorted(column, request.order).limit(request.size + 1).all().await?;
        let more = records.len() > request.size as usize;
        records.truncate(request.size as usize);
        let next = records.last().filter(|_| more).map(|last| encode(last, column));
        Ok(Page { records, next })
    }
}

fn encode(record: &impl Record, column: &str) -> String {
    let value = record.columns().into_iter().find_map(|(name, value)| (name == column).then_some(value));
    URL_SAFE_NO_PAD.encode(serde_json::json!([column, value, record.id().as_ref()]).to_string())
}

fn decode(cursor: &str, column: &str) -> Option<[Value; 2]> {
    let json = URL_SAFE_NO_PAD.decode(cursor).ok()?;
    let (sorted_by, value, id): (String, Value, String) = serde_json::from_slice(&json).ok()?;
    let is_typed = matches!(value, Value::Text(_)) == TEXT_ORDERS.contains(&column);
    (sorted_by == column && is_typed).then_some([value, Value::Text(id)])
}
