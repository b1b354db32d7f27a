//! What a registry or its token service says of a refusal.

use std::fmt;

use reqwest::Response;
use serde_json::Value;

const MAX_BODY_BYTES: usize = 16 * 1024;
const MAX_CHARACTERS: usize = 300;

/// It is shown after a message of our own, and is empty if the registry gave none.
#[derive(Debug)]
pub struct Reason(String);

impl Reason {
    /// Those who pull with the project's login may not know it, so `secrets` are left out.
    pub(crate) async fn read(mut response: Response, secrets: &[String]) -> Self {
        let mut body = Vec::new();
        while body.len() < MAX_BODY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let text = message_in(&String::from_utf8_lossy(&body));
        let text = secrets.iter().fold(text, |text, secret| text.replace(secret, "[secret]"));
        let line = text.split(char::is_control).flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
        Self(line.chars().take(MAX_CHARACTERS).collect())
    }
}

/// The forms are the distribution protocol's, Docker Hub's for tokens, OAuth's, and plain text.
fn message_in(body: &str) -> String {
    let Ok(json) = serde_json::from_str::<Value>(body) else {
        return if body.trim_start().starts_with(['<', '{']) { String::new() } else { body.to_owned() };
    };
    let places =
        ["/errors/0/message", "/errors/0/code", "/details", "/error_description", "/error", "/message"];
    let mut texts = places.into_iter().filter_map(|place| json.pointer(place)?.as_str());
    texts.find(|text| !text.is_empty()).unwrap_or_default().to_owned()
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(formatter, " (it says {:?})", self.0) }
    }
}
