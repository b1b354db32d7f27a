//! Making, listing and revoking keys.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Operations, Records, Result, clock, refuse};
use forkyard_model::{
    Code, Environment, Key, KeyId, KeyList, KeyRequest, NewKeyReply, PageQuery, Pagination, Role,
};
use forkyard_storage::HostDisk;
use forkyard_store::{Batch, Durability, KeyRecord, Notice, PageRequest, ProjectRecord, Store, TeamRecord};
use futures_util::FutureExt;

use super::actor::Actor;
use super::authenticate::Authenticator;
use super::lock::AccessLock;
use super::teams::{Teams, environments};
use super::token::{self, Claims, FIRST_NAME};
use crate::broadcast::Broadcast;

#[derive(Debug, new)]
pub struct Keys {
    store: Store,
    operations: Operations,
    access_lock: Arc<AccessLock>,
    broadcast: Arc<dyn Broadcast>,
    disk: Arc<HostDisk>,
    authenticator: Arc<Authenticator>,
    teams: Arc<Teams>,
}

impl Keys {
    /// On a server that has no team yet, records the operator's `key` with the team and project that it names.
    pub async fn adopt_admin_key(&self, key: &str) -> Result<()> {
        // Asked before the lock too, for which a start need not then wait.
        let is_done = async || self.store.team_named(FIRST_NAME).await.map(|team| team.is_some());
        if is_done().await? {
            return Ok(());
        }
        let _changing = self.access_lock.take().await;
        if is_done().await? {
            return Ok(());
        }
        let claims: Claims =
            token::unverified_claims(key).ok_or("it is not a key").during("read the first key")?;
        let team = TeamRecord { id: claims.owner_id, name: FIRST_NAME.to_owned() };
        let mut projects = environments(&team, FIRST_NAME);
        projects[0].id = claims.project_id;
        let key = new_record(key, "first", Role::Operator, &projects[0]);
        let batch = projects.iter().fold(Batch::new().put(&team), Batch::put).put(&key);
        Ok(self.store.commit(batch, Durability::Disk).await?)
    }

    /// Makes another key like the first. No route leads here: it is for root, on the server's host.
    pub async fn recover_operator_key(&self) -> Result<NewKeyReply> {
        let project = self.store.project_named(FIRST_NAME, FIRST_NAME, Environment::default()).await?;
        let project = project.ok_or("its record is missing").during("find the first project")?;
        let token = token::new_key(&project);
        self.issue(new_record(&token, "recovered", Role::Operator, &project), project, token).await
    }

    /// The new key has no higher role than its maker, no wider reach and no longer life.
    pub async fn create(
        &self,
        home: &ProjectRecord,
        actor: &Actor,
        request: KeyRequest,
    ) -> Result<NewKeyReply> {
        request.check()?;
        actor.require(request.role)?;
        let expires_at = request.lifetime.map(|lifetime| clock::now() + lifetime).or(actor.expires_at);
        if actor.expires_at.is_some() && expires_at > actor.expires_at {
            return refuse(
                Code::Forbidden,
                "With this `lifetime` the key would outlive the one that makes it.",
            );
        }
        let project = self.teams.project_for_key(home, actor, &request).await?;
        self.disk.admit().await?;
        let token = token::new_key(&project);
        let record = new_record(&token, &request.name, request.role, &project);
        self.issue(KeyRecord { expires_at, created_by: Some(actor.label()), ..record }, project, token).await
    }

    async fn issue(&self, key: KeyRecord, project: ProjectRecord, token: String) -> Result<NewKeyReply> {
        self.store.commit(Batch::new().put(&key), Durability::Disk).await?;
        let maker = key.created_by.as_deref().unwrap_or("root");
        tracing::info!("{maker} made {} with the role {} in {}", key.id, key.role, key.project);
        Ok(NewKeyReply { key: view(key, project), token })
    }

    /// The keys that the actor can revoke, or could have.
    pub async fn list(&self, home: &ProjectRecord, actor: &Actor, page: &PageQuery) -> Result<KeyList> {
        let page = self.store.keys_under(actor.role, home, PageRequest::try_from(page)?).await?;
        let mut keys = Vec::new();
        for key in page.records {
            let project = self.store.project_record(&key.project).await?;
            keys.push(view(key, project));
        }
        Ok(KeyList { pagination: Pagination { count: keys.len(), next: page.next }, keys })
    }

    /// Also cuts the requests that are under way with the key. Repeating it gives the same answer.
    pub async fn revoke(self: &Arc<Self>, home: ProjectRecord, actor: Actor, id: KeyId) -> Result<Key> {
        if actor.key.as_ref().is_some_and(|own| own.id == id) {
            return refuse(Code::Conflict, "A key cannot revoke itself. Make its successor, and use that.");
        }
        self.operations
            .run(self, |this| async move {
                let _changing = this.access_lock.take().await;
                let managed =
                    |key: &KeyRecord| key.role <= actor.role && actor.reaches(&home, &key.team, &key.project);
                let Some(mut key) = this.store.get(&id).await?.filter(managed) else {
                    return refuse(
                        Code::NotFound,
                        format_args!("There is no key {id} that this key manages."),
                    );
                };
                key.revoked_at.get_or_insert_with(clock::now);
                let cut = this.authenticator.end_requests_of(key.hash.clone()).map(Ok).boxed();
                this.broadcast
                    .announce(Batch::new().put(&key), Notice::Revoked(key.hash.clone()), cut)
                    .await?;
                tracing::info!("{} revoked {id}", actor.label());
                let project = this.store.project_record(&key.project).await?;
                Ok(view(key, project))
            })
            .await
    }
}

fn new_record(token: &str, name: &str, role: Role, project: &ProjectRecord) -> KeyRecord {
    KeyRecord {
        id: KeyId::random(),
        hash: token::hash(token),
        name: name.to_owned(),
        role,
        team: project.team.clone(),
        project: project.id.clone(),
        created_at: clock::unique(),
        created_by: None,
        expires_at: None,
        revoked_at: None,
    }
}

fn view(key: KeyRecord, project: ProjectRecord) -> Key {
    Key {
        id: key.id,
        name: key.name,
        role: key.role,
        team_id: project.team,
        team_name: project.team_slug,
        project_id: project.id,
        project_name: project.name,
        environment: project.environment,
        created_at: key.created_at,
        created_by: key.created_by,
        expires_at: key.expires_at,
        revoked_at: key.revoked_at,
    }
}
