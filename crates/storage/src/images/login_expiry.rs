//! Recognises the passwords that registries hand out for a short time.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use forkyard_model::Login;
use serde_json::Value;

const HOUR: u64 = 60 * 60 * 1000;

/// When the login stops working at the latest, if that can be told.
pub fn expires_at(login: &Login, stored_at: u64) -> Option<u64> {
    let Login { username, password } = login;
    let time_in = |json: Vec<u8>, field: &str| {
        serde_json::from_slice::<Value>(&json).ok()?.get(field)?.as_u64()?.checked_mul(1000)
    };
    // Amazon's ECR gives JSON in base 64, and Azure's registry a JWT.
    let amazon = || time_in(STANDARD.decode(password).ok()?, "expiration");
    let jwt = || time_in(URL_SAFE_NO_PAD.decode(password.split('.').nth(1)?).ok()?, "exp");
    // Google's access tokens and GitHub's tokens for apps do not say, and last an hour.
    let lasts_an_hour =
        username == "oauth2accesstoken" || ["ya29.", "ghs_"].iter().any(|start| password.starts_with(start));
    amazon().or_else(jwt).or(lasts_an_hour.then_some(stored_at + HOUR))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_passwords_of_a_known_form_have_an_end() {
        for (password, end) in [
            (STANDARD.encode(r#"{"payload":"x","expiration":7}"#), Some(7000)),
            (format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(r#"{"exp":8}"#)), Some(8000)),
            ("ya29.a0".to_owned(), Some(1 + HOUR)),
            (STANDARD.encode(r#"{"type":"service_account"}"#), None),
            ("a.pass.word".to_owned(), None),
        ] {
            assert_eq!(expires_at(&Login { username: "robot".to_owned(), password }, 1), end);
        }
    }
}
