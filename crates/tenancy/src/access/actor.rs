//! Who a request comes from.

use std::sync::Arc;

use forkyard_common::Result;
use forkyard_model::{ApiError, Code, KeyId, ProjectId, Role, TeamId};
use forkyard_store::ProjectRecord;
use tokio::sync::OwnedRwLockReadGuard;
use tokio_util::sync::CancellationToken;

/// The key, or the subject of the OIDC token, that a request came with.
#[derive(Clone, Debug)]
pub struct Actor {
    pub role: Role,
    /// The key's name, or the token's `sub`.
    pub name: String,
    pub(super) expires_at: Option<u64>,
    pub(super) key: Option<KeyInUse>,
}

#[derive(Clone, Debug)]
pub(super) struct KeyInUse {
    pub id: KeyId,
    pub revocation: Arc<OwnedRwLockReadGuard<CancellationToken>>,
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
            revoked()
        }
    }

    /// Whether an environment is within the reach of this actor, whose own is `home`.
    pub(crate) fn reaches(&self, home: &ProjectRecord, team: &TeamId, project: &ProjectId) -> bool {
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

pub(super) fn revoked() -> ApiError {
    Code::Forbidden.because("The key has been revoked.")
}
