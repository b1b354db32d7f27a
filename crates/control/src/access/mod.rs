//! Who is calling, and how far their role reaches.
//!
//! A key or an outside issuer's token leads to one [`Project`], which is one environment of a project,
//! and to an [`Actor`]. All other code sees the objects of that `Project` alone. Roles above `admin`
//! widen only what this module manages: teams, projects and keys.

mod issuer;
mod key_set;
mod keys;
mod oidc;
mod teams;
mod token;

use std::sync::Arc;

use forkyard_store::{Project, Store};
use forkyard_wire::{ApiError, Code, KeyId, ProjectId, Role, TeamId};
use tokio::sync::OwnedRwLockReadGuard;
use tokio_util::sync::CancellationToken;

pub use self::issuer::Issuers;
use self::oidc::Verifier;
pub use self::token::{admin_key_from, new_admin_key};
use crate::error::{Result, refuse};
use crate::locks::{ClusterLocks, Locks};
use crate::{Config, Control};

const MAX_TOKEN_BYTES: usize = 16 * 1024;

#[derive(Debug)]
pub(crate) struct Access {
    verifiers: Vec<Verifier>,
    /// Held to read and then change a team, a project or a key.
    pub changing: ClusterLocks<()>,
    /// By a key's hash, for as long as a request uses the key. Only ever shared.
    revocations: Locks<String, CancellationToken>,
}

impl Access {
    pub fn new(config: &Config, store: &Store) -> Result<Self> {
        let verifiers =
            config.issuers.iter().map(|issuer| Verifier::new(issuer, &config.gateway.extra_certificates));
        Ok(Self {
            verifiers: verifiers.collect::<Result<_>>()?,
            changing: ClusterLocks::new("access", store),
            revocations: Locks::default(),
        })
    }
}

/// The key, or the subject of the OIDC token, that a request came with.
#[derive(Clone, Debug)]
pub struct Actor {
    pub role: Role,
    /// The key's name, or the token's `sub`.
    pub name: String,
    expires_at: Option<u64>,
    key: Option<KeyInUse>,
}

#[derive(Clone, Debug)]
struct KeyInUse {
    id: KeyId,
    revocation: Arc<OwnedRwLockReadGuard<CancellationToken>>,
}

impl Actor {
    pub fn require(&self, needed: Role) -> Result<(), ApiError> {
        if self.role >= needed {
            return Ok(());
        }
        let message =
            format_args!("This needs the role `{needed}`, and the key has the role `{}`.", self.role);
        Err(Code::Forbidden.because(message))
    }

    /// Resolves, with the refusal to give, when the key is revoked. Whatever outlasts its request ends then.
    pub fn revoked(&self) -> impl Future<Output = ApiError> + Send + use<> {
        let key = self.key.clone();
        async move {
            match key {
                Some(key) => key.revocation.cancelled().await,
                None => std::future::pending().await,
            }
            keys::revoked()
        }
    }

    /// Whether an environment is within the reach of this actor, whose own is `home`.
    pub(crate) fn reaches(&self, home: &Project, team: &TeamId, project: &ProjectId) -> bool {
        match self.role {
            Role::Operator => true,
            Role::Owner => home.team == *team,
            _ => home.id == *project,
        }
    }

    pub(crate) fn key_id(&self) -> Option<&KeyId> {
        self.key.as_ref().map(|key| &key.id)
    }

    /// What stands for it on record and in the log.
    pub(crate) fn label(&self) -> String {
        self.key.as_ref().map_or_else(|| self.name.clone(), |key| key.id.to_string())
    }
}

impl Control {
    /// Judges a bearer token: an outside issuer's if it names one, or else one of our keys.
    pub async fn authenticate(&self, token: &str) -> Result<(Project, Actor)> {
        if token.len() > MAX_TOKEN_BYTES {
            return refuse(Code::Forbidden, format_args!("The key is longer than {MAX_TOKEN_BYTES} bytes."));
        }
        match token::claimed_issuer(token) {
            Some(issuer) => self.authenticate_outsider(&issuer, token).await,
            None => self.authenticate_key(token).await,
        }
    }
}
