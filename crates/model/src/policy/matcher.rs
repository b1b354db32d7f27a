//! What a request must be like for a rule to apply.

use std::fmt;

use http::Method;
use percent_encoding::percent_decode_str;
use regex_automata::Input;
use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::syntax;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::budget::PolicyBudget;
use crate::ApiError;
use crate::check::{quoted, require};

const MAX_TEXT_BYTES: usize = 1024;
/// The most memory for one regex, and for each step of building it.
const MAX_REGEX_MEMORY: usize = 256 * 1024;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MatchRequest {
    path: Option<MatcherRequest>,
    method: Option<Vec<String>>,
    query_string: Option<Vec<PairRequest>>,
    headers: Option<Vec<PairRequest>>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PairRequest {
    key: Option<MatcherRequest>,
    value: Option<MatcherRequest>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
enum MatcherRequest {
    Exact(String),
    StartsWith(String),
    /// RE2's syntax, unanchored.
    Regex(String),
}

/// Every part that is given must hold.
#[derive(Debug, Default)]
pub struct Match {
    /// It matches a [`plain_path`].
    pub path: Option<Matcher>,
    /// Alternatives, unless there are none.
    pub methods: Vec<Method>,
    pub query: Vec<Pair>,
    /// Their keys match names in lower case.
    pub headers: Vec<Pair>,
}

#[derive(Debug)]
pub struct Pair {
    key: Option<Matcher>,
    value: Option<Matcher>,
}

pub enum Matcher {
    Exact(Vec<u8>),
    StartsWith(Vec<u8>),
    /// Built whole beforehand, so that a guest's text costs one step a byte whatever the regex.
    Regex(Box<dense::DFA<Vec<u32>>>),
}

/// What a matcher is held against.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MatchText {
    Path,
    HeaderName,
    Other,
}

/// One spelling for every way of escaping a path: `/%61dmin` is `/admin`. Only `%2F` and `%25` stay
/// escaped, since they do not mean a slash and an escape.
pub fn plain_path(path: &str) -> Vec<u8> {
    let mut plain = Vec::with_capacity(path.len());
    for (index, segment) in path.split('/').enumerate() {
        if index > 0 {
            plain.push(b'/');
        }
        for byte in percent_decode_str(segment) {
            match byte {
                b'/' => plain.extend(b"%2F"),
                b'%' => plain.extend(b"%25"),
                _ => plain.push(byte),
            }
        }
    }
    plain
}

impl Pair {
    pub fn matches(&self, key: &[u8], value: &[u8]) -> bool {
        self.key.iter().all(|wanted| wanted.matches(key))
            && self.value.iter().all(|wanted| wanted.matches(value))
    }
}

impl Matcher {
    pub fn matches(&self, text: &[u8]) -> bool {
        match self {
            Self::Exact(wanted) => text == wanted,
            Self::StartsWith(wanted) => text.starts_with(wanted),
            Self::Regex(regex) => {
                matches!(regex.try_search_fwd(&Input::new(text).earliest(true)), Ok(Some(_)))
            }
        }
    }
}

impl MatchRequest {
    pub(super) fn parse(&self, field: &str, budget: &mut PolicyBudget) -> Result<Match, ApiError> {
        let path =
            self.path.as_ref().map(|path| path.parse(&format!("{field}.path"), MatchText::Path, budget));
        Ok(Match {
            path: path.transpose()?,
            methods: self.methods(&format!("{field}.method"), budget)?,
            query: pairs(
                &format!("{field}.queryString"),
                self.query_string.as_deref(),
                MatchText::Other,
                budget,
            )?,
            headers: pairs(
                &format!("{field}.headers"),
                self.headers.as_deref(),
                MatchText::HeaderName,
                budget,
            )?,
        })
    }

    fn methods(&self, field: &str, budget: &mut PolicyBudget) -> Result<Vec<Method>, ApiError> {
        let Some(methods) = &self.method else { return Ok(Vec::new()) };
        require(!methods.is_empty(), field, "no request would match; leave it out to match every method")?;
        let parse = |method: &String| {
            budget.conditions.spend(field)?;
            // Methods are compared exactly, so a rule for `delete` would never stop a DELETE.
            let parsed = method.parse().ok().filter(|_| !method.contains(char::is_lowercase));
            parsed.ok_or_else(|| {
                ApiError::invalid(field, format_args!("{} is not a method in capitals", quoted(method)))
            })
        };
        methods.iter().map(parse).collect()
    }
}

fn pairs(
    field: &str,
    given: Option<&[PairRequest]>,
    keys: MatchText,
    budget: &mut PolicyBudget,
) -> Result<Vec<Pair>, ApiError> {
    let parse = |(index, pair): (usize, &PairRequest)| {
        budget.conditions.spend(field)?;
        let mut side = |matcher: &Option<MatcherRequest>, name, kind| {
            let field = format!("{field}[{index}].{name}");
            matcher.as_ref().map(|matcher| matcher.parse(&field, kind, budget)).transpose()
        };
        Ok(Pair { key: side(&pair.key, "key", keys)?, value: side(&pair.value, "value", MatchText::Other)? })
    };
    given.unwrap_or_default().iter().enumerate().map(parse).collect()
}

impl MatcherRequest {
    fn parse(&self, field: &str, kind: MatchText, budget: &mut PolicyBudget) -> Result<Matcher, ApiError> {
        let (Self::Exact(text) | Self::StartsWith(text) | Self::Regex(text)) = self;
        require(text.len() <= MAX_TEXT_BYTES, field, format_args!("it is over {MAX_TEXT_BYTES} bytes"))?;
        let literal = || match kind {
            MatchText::Path => plain_path(text),
            MatchText::HeaderName => text.to_ascii_lowercase().into(),
            MatchText::Other => text.clone().into(),
        };
        Ok(match self {
            Self::Exact(_) => Matcher::Exact(literal()),
            Self::StartsWith(_) => Matcher::StartsWith(literal()),
            Self::Regex(_) => {
                budget.regexes.spend(field)?;
                let problem = |cause| format!("the regex {} cannot be used: {cause}", quoted(text));
                regex(text, kind == MatchText::HeaderName)
                    .map_err(|cause| ApiError::invalid(format_args!("{field}.regex"), problem(cause)))?
            }
        })
    }
}

/// As in RE2, classes such as `\w` are ASCII.
fn regex(text: &str, ignore_case: bool) -> Result<Matcher, String> {
    let syntax = syntax::Config::new().unicode(false).utf8(false).case_insensitive(ignore_case);
    // The parser's message ends in a line that gives the cause.
    syntax::parse_with(text, &syntax).map_err(|error| {
        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })?;
    let limit = Some(MAX_REGEX_MEMORY);
    let bounds = dense::Config::new().dfa_size_limit(limit).determinize_size_limit(limit);
    let built = dense::Builder::new()
        .configure(bounds.start_kind(StartKind::Unanchored))
        .thompson(thompson::Config::new().utf8(false).nfa_size_limit(limit))
        .syntax(syntax)
        .build(text);
    Ok(Matcher::Regex(Box::new(built.or(Err("it is too complex; anchor it, or shorten its repeats"))?)))
}

impl fmt::Debug for Matcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Matcher").finish_non_exhaustive()
    }
}
