//! The tokens that tell a `forwardURL` which sandbox a request came from, and the keys that verify them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use derive_new::new;
use forkyard_common::{During, Records, Result, clock, lock};
use forkyard_model::{ProjectId, SessionId};
use forkyard_store::{Batch, Durability, Sealer, SessionRecord, SigningKeyRecord, Store};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::access::lock::AccessLock;

const KEY_ID: &str = "forward-tokens";
const LIFETIME_SECONDS: u64 = 300;
/// Signing is slow, so a token serves all of a session's requests to one URL for this long.
const REUSE_SECONDS: u64 = 60;

/// A session, and the tokens lately signed for it with their times.
#[derive(Debug)]
pub struct TokenSubject {
    project: ProjectId,
    session: SessionId,
    name: String,
    tokens: Mutex<HashMap<String, (String, u64)>>,
}

impl TokenSubject {
    pub fn of(session: &SessionRecord) -> Self {
        let (project, name) = (session.project.clone(), session.sandbox_name.clone());
        Self { project, session: session.id.clone(), name, tokens: Mutex::default() }
    }

    fn recent_token(&self, audience: &str, now: u64) -> Option<String> {
        let mut tokens = lock(&self.tokens);
        tokens.retain(|_, (_, signed_at)| now.abs_diff(*signed_at) < REUSE_SECONDS);
        tokens.get(audience).map(|(token, _)| token.clone())
    }
}

#[derive(Debug, new)]
pub struct TokenIssuer {
    store: Store,
    sealer: Arc<Sealer>,
    access_lock: Arc<AccessLock>,
    issuer_url: String,
    /// Made when first needed, since that takes long and most servers never do.
    #[new(default)]
    key: OnceCell<KeyPair>,
}

impl TokenIssuer {
    pub fn url(&self) -> &str {
        &self.issuer_url
    }

    /// The public keys, as a JSON Web Key Set.
    pub async fn key_set(&self) -> Result<Value> {
        Ok(json!({ "keys": [public_key(self.signing_key().await?)] }))
    }

    pub async fn forward_token(&self, subject: &TokenSubject, audience: String) -> Result<String> {
        let now = clock::now() / 1000;
        if let Some(token) = subject.recent_token(&audience, now) {
            return Ok(token);
        }
        let project = self.store.project_record(&subject.project).await?;
        let claims = json!({
            "iss": self.url(),
            "aud": audience,
            "sub": subject.session,
            "iat": now,
            "exp": now + LIFETIME_SECONDS,
            "team_id": project.team,
            "project_id": project.id,
            "sandbox_id": subject.session,
            "sandbox_name": subject.name,
        });
        let token = sign(self.signing_key().await?, &claims).during("sign a forward token")?;
        lock(&subject.tokens).insert(audience, (token.clone(), now));
        Ok(token)
    }

    async fn signing_key(&self) -> Result<&KeyPair> {
        let load = async {
            let _only_one = self.access_lock.take().await;
            if let Some(record) = self.store.get::<SigningKeyRecord>(KEY_ID).await? {
                let der: Vec<u8> = self.sealer.unseal(KEY_ID, &record.key)?;
                return KeyPair::from_pkcs8(&der).during("read the signing key");
            }
            let key = tokio::task::spawn_blocking(|| KeyPair::generate(KeySize::Rsa2048)).await;
            let key = key.during("make a signing key")?.during("make a signing key")?;
            let der = key.as_der().during("store the signing key")?;
            let record =
                SigningKeyRecord { id: KEY_ID.to_owned(), key: self.sealer.seal(KEY_ID, &der.as_ref()) };
            self.store.commit(Batch::new().put(&record), Durability::Disk).await?;
            Ok(key)
        };
        self.key.get_or_try_init(|| load).await
    }
}

fn public_key(key: &KeyPair) -> Value {
    let PublicKeyComponents::<Vec<u8>> { n, e } = key.public_key().into();
    let [n, e] = [n, e].map(|number| URL_SAFE_NO_PAD.encode(number));
    // The start of a random modulus tells keys apart as well as a hash of it would.
    json!({ "kty": "RSA", "alg": "RS256", "use": "sig", "kid": n[..22], "n": n, "e": e })
}

fn sign(key: &KeyPair, claims: &Value) -> Result<String, aws_lc_rs::error::Unspecified> {
    let header = json!({ "alg": "RS256", "typ": "JWT", "kid": public_key(key)["kid"] });
    let message = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &aws_lc_rs::rand::SystemRandom::new(), message.as_bytes(), &mut signature)?;
    Ok(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
