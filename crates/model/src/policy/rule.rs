//! What the gateway does with the requests to a domain.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::Headers;
use super::budget::PolicyBudget;
use super::matcher::{Match, MatchRequest};
use crate::ApiError;
use crate::check::require;

const MAX_BODY_BYTES: usize = 256 * 1024;
const MAX_URL_BYTES: usize = 2048;

#[derive(Debug)]
pub struct Rule {
    pub condition: Match,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    Transform(Headers),
    Forward(Forward),
    Respond(Response),
}

#[derive(Debug)]
pub struct Forward {
    pub url: Url,
    /// As the caller wrote it, which is how it is read back.
    pub(super) given: String,
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// It takes exactly one of `transform`, `forwardURL` and `response`.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleRequest {
    #[serde(rename = "match")]
    pub condition: Option<MatchRequest>,
    pub transform: Option<Vec<TransformRequest>>,
    #[serde(rename = "forwardURL")]
    pub forward_url: Option<String>,
    pub response: Option<ResponseRequest>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TransformRequest {
    pub headers: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ResponseRequest {
    status_code: u16,
    headers: Option<BTreeMap<String, String>>,
    body: Option<String>,
    content_type: Option<String>,
}

impl RuleRequest {
    pub(super) fn parse(&self, field: &str, budget: &mut PolicyBudget) -> Result<Rule, ApiError> {
        budget.rules.spend(field)?;
        let action = match (&self.transform, &self.forward_url, &self.response) {
            (Some(transforms), None, None) => Action::Transform(merge(field, transforms)?),
            (None, Some(url), None) => Action::Forward(forward_url(&format!("{field}.forwardURL"), url)?),
            (None, None, Some(response)) => Action::Respond(response.parse(&format!("{field}.response"))?),
            _ => {
                return Err(ApiError::invalid(field, "give one of `transform`, `forwardURL` and `response`"));
            }
        };
        let condition = self.condition.as_ref().map(|given| given.parse(&format!("{field}.match"), budget));
        Ok(Rule { condition: condition.transpose()?.unwrap_or_default(), action })
    }
}

/// Of two transforms that set one header, the later wins.
fn merge(field: &str, transforms: &[TransformRequest]) -> Result<Headers, ApiError> {
    let mut merged = BTreeMap::new();
    for headers in transforms.iter().filter_map(|transform| transform.headers.as_ref()) {
        Headers::parse(field, headers)?;
        merged.extend(headers.iter().map(|header| (header.0.trim().to_ascii_lowercase(), header)));
    }
    Headers::parse(field, merged.into_values())
}

fn forward_url(field: &str, text: &str) -> Result<Forward, ApiError> {
    require(text.len() <= MAX_URL_BYTES, field, format_args!("it is over {MAX_URL_BYTES} bytes"))?;
    let url = Url::parse(text).map_err(|error| ApiError::invalid(field, error))?;
    require(url.scheme() == "https", field, "it must start with https://")?;
    require(url.query().is_none() && url.fragment().is_none(), field, "it can have no query or fragment")?;
    require(url.username().is_empty() && url.password().is_none(), field, "it can have no user or password")?;
    Ok(Forward { url, given: text.trim().to_owned() })
}

impl ResponseRequest {
    fn parse(&self, field: &str) -> Result<Response, ApiError> {
        let status = StatusCode::from_u16(self.status_code).ok();
        let status = status.filter(|status| (200..=599).contains(&status.as_u16())).ok_or_else(|| {
            ApiError::invalid(format_args!("{field}.statusCode"), "it must be from 200 to 599")
        })?;
        let mut headers = Headers::parse(&format!("{field}.headers"), self.headers.iter().flatten())?.map;
        if let Some(kind) = &self.content_type {
            let invalid =
                |_| ApiError::invalid(format_args!("{field}.contentType"), "it has a control character");
            headers.insert(CONTENT_TYPE, HeaderValue::try_from(kind).map_err(invalid)?);
        }
        if let Some(body) = &self.body {
            let field = format!("{field}.body");
            require(self.content_type.is_some(), &field, "it needs a `contentType`")?;
            require(![204, 205, 304].contains(&self.status_code), &field, "this status has no body")?;
            require(body.len() <= MAX_BODY_BYTES, &field, format_args!("it is over {MAX_BODY_BYTES} bytes"))?;
        }
        Ok(Response { status, headers, body: self.body.clone().unwrap_or_default().into() })
    }
}
