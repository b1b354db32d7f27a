//! Signing as the Standard Webhooks specification has it, so that its libraries can verify a delivery.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

/// What a webhook's record keeps sealed.
#[derive(Serialize, Deserialize)]
pub struct WebhookTarget {
    pub url: String,
    pub key: SigningKey,
}

#[derive(Serialize, Deserialize)]
pub struct SigningKey(Vec<u8>);

impl SigningKey {
    pub fn random() -> Self {
        Self(rand::random::<[u8; 32]>().to_vec())
    }

    /// The form in which a receiver is given it.
    pub fn secret(&self) -> String {
        format!("whsec_{}", STANDARD.encode(&self.0))
    }

    /// The value of the header `webhook-signature`.
    pub fn sign(&self, id: &str, seconds: u64, body: &str) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.0);
        format!("v1,{}", STANDARD.encode(hmac::sign(&key, format!("{id}.{seconds}.{body}").as_bytes())))
    }
}
