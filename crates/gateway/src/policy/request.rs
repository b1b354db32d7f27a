//! What becomes of one request on a connection whose TLS is opened.

use std::borrow::Cow;

use forkyard_model::Credential;
use forkyard_model::policy::{Action, HostName, Policy, Response, Rule, plain_path};
use http::header::HOST;
use http::{HeaderMap, Method, Uri};
use percent_encoding::percent_decode_str;
use url::Url;

use super::Rules;

const MAX_QUERY_PARAMETERS: usize = 1024;

/// All that rules can look at, as the guest sent it.
#[derive(Debug)]
pub struct Head {
    pub name: HostName,
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
}

#[derive(Clone, Debug)]
pub enum Treatment {
    /// Send it to its host with these headers, if any, in place of the guest's. Some are the named secrets'.
    Send {
        headers: HeaderMap,
        secrets: Vec<String>,
    },
    Forward(Url),
    Respond(Response),
}

impl Treatment {
    /// Whether a request that was treated so may go on when the rules have come to say `now`.
    /// Withdrawing a credential cuts it, and renewing one does not.
    pub fn is_within(&self, now: &Self) -> bool {
        match (self, now) {
            (Self::Send { headers, secrets }, Self::Send { headers: headers_now, secrets: secrets_now }) => {
                headers.keys().all(|name| headers_now.contains_key(name))
                    && secrets.iter().all(|name| secrets_now.contains(name))
            }
            (Self::Forward(before), Self::Forward(now)) => before == now,
            (Self::Respond(_), _) => true,
            _ => false,
        }
    }
}

impl Rules {
    /// Fails, in words for the guest, if the request's host might read it otherwise than the rules do.
    pub fn treat(&self, head: &Head) -> Result<Treatment, &'static str> {
        let view = NormalisedRequest::of(head);
        let mut headers = HeaderMap::new();
        for rule in self.rules_for(&head.name) {
            if !view.meets(rule)? {
                continue;
            }
            match &rule.action {
                Action::Respond(response) => return Ok(Treatment::Respond(response.clone())),
                // Its path is appended to the URL's, and must stay beneath that.
                Action::Forward(forward) => {
                    return view.path().map(|_| Treatment::Forward(forward.url.clone()));
                }
                Action::Transform(transform) => headers.clone_from(&transform.map),
            }
            break;
        }
        let mut secrets = Vec::new();
        // Another `Host` could lead a secret to another site behind the same front end.
        if !headers.contains_key(HOST) {
            for (name, secret) in self.secrets_for(&head.name) {
                headers.extend(secret.headers.map.clone());
                secrets.push(name.clone());
            }
        }
        Ok(Treatment::Send { headers, secrets })
    }

    /// The rules of every pattern that matches, in the order in which they are tried.
    pub(super) fn rules_for(&self, name: &HostName) -> impl Iterator<Item = &Rule> {
        let mut domains: Vec<_> = match &*self.sandbox.policy {
            Policy::Custom(custom) => {
                custom.domains.iter().filter(|domain| domain.pattern.matches(name)).collect()
            }
            Policy::AllowAll | Policy::DenyAll => Vec::new(),
        };
        domains.sort_by_key(|domain| domain.pattern.precedence());
        domains.into_iter().flat_map(|domain| &domain.rules)
    }

    pub(super) fn secrets_for(&self, name: &HostName) -> impl Iterator<Item = (&String, &Credential)> {
        let used =
            self.sandbox.secrets.iter().filter_map(|secret| self.project.secrets.get_key_value(secret));
        used.filter(move |(_, secret)| secret.hosts.iter().any(|host| host.matches(name)))
    }
}

/// A request as its host will understand it.
struct NormalisedRequest<'a> {
    head: &'a Head,
    /// Absent if it has a segment that the host would resolve.
    path: Option<Vec<u8>>,
    query: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

impl<'a> NormalisedRequest<'a> {
    fn of(head: &'a Head) -> Self {
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let path = head.uri.path();
        Self {
            head,
            path: (!has_dot_segment(path)).then(|| plain_path(path)),
            query: query.take(MAX_QUERY_PARAMETERS + 1).collect(),
        }
    }

    fn path(&self) -> Result<&[u8], &'static str> {
        self.path
            .as_deref()
            .ok_or("A path with a `.` or `..` segment cannot be checked against this host's rules.")
    }

    fn meets(&self, rule: &Rule) -> Result<bool, &'static str> {
        let condition = &rule.condition;
        if !condition.query.is_empty() && self.query.len() > MAX_QUERY_PARAMETERS {
            return Err("The query has too many parameters to be checked against this host's rules.");
        }
        let path_fits = match &condition.path {
            Some(matcher) if matches!(rule.action, Action::Transform(_)) => matcher.matches(self.path()?),
            // Many hosts read `//` as `/`, which must not get a request past a rule that would stop it.
            Some(matcher) => {
                let mut merged = self.path()?.to_vec();
                merged.dedup_by(|one, other| [*one, *other] == *b"//");
                matcher.matches(self.path()?) || matcher.matches(&merged)
            }
            None => true,
        };
        let (query, headers) = (&self.query, &self.head.headers);
        Ok(path_fits
            && (condition.methods.is_empty() || condition.methods.contains(&self.head.method))
            && (condition.query.iter())
                .all(|pair| query.iter().any(|(key, value)| pair.matches(key.as_bytes(), value.as_bytes())))
            && (condition.headers.iter()).all(|pair| {
                headers.iter().any(|(name, value)| pair.matches(name.as_ref(), value.as_bytes()))
            }))
    }
}

/// Servers differ in what they decode first and in what ends a segment, so every reading counts.
fn has_dot_segment(path: &str) -> bool {
    let decoded = Cow::from(percent_decode_str(path));
    decoded.split(|byte| b"/\\;".contains(byte)).any(|segment| matches!(segment, b"." | b".."))
}
