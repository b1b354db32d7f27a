//! How a registry asks for a login: its `WWW-Authenticate` header.

use url::Url;

#[derive(Debug, PartialEq, Eq)]
pub enum Challenge {
    Basic,
    /// The login buys a token at `realm`.
    Bearer {
        realm: Url,
        service: Option<String>,
    },
}

impl Challenge {
    pub fn parse(header: &str) -> Option<Self> {
        let (scheme, parameters) = header.split_once(' ').unwrap_or((header, ""));
        match scheme.to_ascii_lowercase().as_str() {
            "basic" => Some(Self::Basic),
            "bearer" => Some(Self::Bearer {
                realm: parameter(parameters, "realm")?.parse().ok()?,
                service: parameter(parameters, "service").map(str::to_owned),
            }),
            _ => None,
        }
    }
}

/// Finds a value in `a=1, b="2,3"`.
fn parameter<'a>(parameters: &'a str, wanted: &str) -> Option<&'a str> {
    let mut quoted = false;
    let is_separator = |letter| {
        quoted ^= letter == '"';
        letter == ',' && !quoted
    };
    let mut pairs = parameters.split(is_separator).filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
    Some(value.trim().trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_come_in_any_order_case_and_quoting() {
        let header = r#"bearer scope="a,realm=x", Service=hub ,realm="https://auth.example/token?a=b,c""#;
        let realm = "https://auth.example/token?a=b,c".parse().unwrap();
        assert_eq!(
            Challenge::parse(header),
            Some(Challenge::Bearer { realm, service: Some("hub".to_owned()) })
        );
        assert_eq!(Challenge::parse(r#"Basic realm="Registry""#), Some(Challenge::Basic));
        assert_eq!(["Bearer", "Bearer realm=here", "Negotiate"].map(Challenge::parse), [None, None, None]);
    }
}
