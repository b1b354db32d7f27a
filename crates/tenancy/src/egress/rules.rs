//! A project's ceiling and named secrets. A change is in force in all its sandboxes when it returns.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{ClusterLocks, Locks, Operations, ReadLock, Result, clock, lock, refuse};
use forkyard_gateway::{Fetcher, Gateway, ProjectRules};
use forkyard_model::policy::Policy;
use forkyard_model::{
    ApiError, CeilingReply, Code, Credential, PolicyRequest, ProjectId, Secret, SecretRequest, check_name,
};
use forkyard_runtime::Guests;
use forkyard_storage::ProjectEgress;
use forkyard_store::{Batch, CeilingRecord, Notice, ProjectRecord, Sealer, SecretRecord, Store};
use futures_util::future::join_all;

use crate::broadcast::Broadcast;

const MAX_SECRETS: usize = 1000;

#[derive(Debug, new)]
pub struct EgressRules {
    /// Those of every project that has a running session, and of others that have had one.
    #[new(default)]
    cached: Mutex<HashMap<ProjectId, Arc<ProjectRules>>>,
    /// Held while a project's rules are changed, until they are in force everywhere.
    #[new(value = r#"ClusterLocks::new("rules", &store)"#)]
    changing: ClusterLocks<ProjectId>,
    /// Held while they are read from the records, or put in force here.
    #[new(default)]
    applying: Locks<ProjectId>,
    store: Store,
    sealer: Arc<Sealer>,
    operations: Operations,
    gateway: Gateway,
    broadcast: Arc<dyn Broadcast>,
    guests: Arc<Guests>,
}

impl EgressRules {
    pub async fn ceiling(&self, project: &ProjectRecord) -> Result<CeilingReply> {
        Ok(CeilingReply {
            ceiling: self.project_rules(&project.id).await?.ceiling.as_ref().map(Policy::summary),
        })
    }

    /// Replaces the ceiling, or with `None` removes it.
    pub async fn set_ceiling(
        self: &Arc<Self>,
        project: ProjectRecord,
        request: Option<PolicyRequest>,
    ) -> Result<CeilingReply> {
        let policy = request.as_ref().map(PolicyRequest::parse).transpose()?;
        if policy.as_ref().is_some_and(Policy::has_rules) {
            return Err(
                ApiError::invalid("allow", "a ceiling lists domains and subnets, and has no rules").into()
            );
        }
        self.operations
            .run(self, |this| async move {
                let _changing = this.changing.exclusive(project.id.clone()).await;
                let record = |policy| CeilingRecord { project: project.id.clone(), policy };
                let batch = match request {
                    Some(request) => Batch::new().put(&record(request)),
                    None => Batch::new().remove(&record(PolicyRequest::default())),
                };
                this.change_rules(&project.id, batch).await?;
                Ok(CeilingReply { ceiling: policy.as_ref().map(Policy::summary) })
            })
            .await
    }

    pub async fn secrets(&self, project: &ProjectRecord) -> Result<Vec<Secret>> {
        self.store.secrets(&project.id).await?.into_iter().map(|record| self.show_secret(record)).collect()
    }

    pub async fn set_secret(
        self: &Arc<Self>,
        project: ProjectRecord,
        name: String,
        request: SecretRequest,
    ) -> Result<Secret> {
        check_name("name", &name)?;
        request.parse()?;
        self.operations
            .run(self, |this| async move {
                let _changing = this.changing.exclusive(project.id.clone()).await;
                let (id, now) = (SecretRecord::id_of(&project.id, &name), clock::now());
                let old = this.store.get::<SecretRecord>(&id).await?;
                if old.is_none() && this.project_rules(&project.id).await?.secrets.len() >= MAX_SECRETS {
                    return refuse(
                        Code::BadRequest,
                        format_args!("A project has at most {MAX_SECRETS} secrets."),
                    );
                }
                let record = SecretRecord {
                    request: this.sealer.seal(&id, &request),
                    id,
                    project: project.id.clone(),
                    name,
                    created_at: old.map_or(now, |old| old.created_at),
                    updated_at: now,
                };
                this.change_rules(&project.id, Batch::new().put(&record)).await?;
                this.show_secret(record)
            })
            .await
    }

    /// Sandboxes keep the name, and use any later secret that has it.
    pub async fn delete_secret(self: &Arc<Self>, project: ProjectRecord, name: String) -> Result<Secret> {
        check_name("name", &name)?;
        self.operations
            .run(self, |this| async move {
                let _changing = this.changing.exclusive(project.id.clone()).await;
                let Some(record) =
                    this.store.get::<SecretRecord>(&SecretRecord::id_of(&project.id, &name)).await?
                else {
                    return refuse(
                        Code::NotFound,
                        format_args!("There is no secret named '{name}' in this project."),
                    );
                };
                this.change_rules(&project.id, Batch::new().remove(&record)).await?;
                this.show_secret(record)
            })
            .await
    }

    pub async fn project_rules(&self, project: &ProjectId) -> Result<Arc<ProjectRules>> {
        Ok(self.pin_rules(project).await?.0)
    }

    /// The rules, which stay in force until the guard is dropped. So a change either comes before a session
    /// is given them, or finds that session among the guests.
    pub async fn pin_rules(&self, project: &ProjectId) -> Result<(Arc<ProjectRules>, ReadLock)> {
        let unchanging = self.applying.shared(project.clone()).await;
        Ok((self.project_rules_while_locked(project).await?, unchanging))
    }

    async fn change_rules(&self, project: &ProjectId, change: Batch) -> Result<()> {
        self.broadcast.announce(change, Notice::Rules(project.clone()), Box::pin(self.apply(project))).await
    }

    async fn project_rules_while_locked(&self, project: &ProjectId) -> Result<Arc<ProjectRules>> {
        if let Some(rules) = lock(&self.cached).get(project) {
            return Ok(Arc::clone(rules));
        }
        let ceiling = self.store.get::<CeilingRecord>(project).await?;
        let secrets = self.store.secrets(project).await?;
        let secrets = secrets.into_iter().map(|record| Ok((record.name.clone(), self.credential(&record)?)));
        let rules = Arc::new(ProjectRules {
            ceiling: ceiling.map(|record| record.policy.parse()).transpose()?,
            secrets: secrets.collect::<Result<_>>()?,
        });
        lock(&self.cached).insert(project.clone(), Arc::clone(&rules));
        Ok(rules)
    }

    pub async fn apply(&self, project: &ProjectId) -> Result<()> {
        let _turn = self.applying.exclusive(project.clone()).await;
        lock(&self.cached).remove(project);
        let rules = self.project_rules_while_locked(project).await?;
        let mut sessions = self.guests.all();
        sessions.retain(|guest| guest.project == *project);
        join_all(sessions.iter().map(|guest| guest.link.set_project_rules(Arc::clone(&rules)))).await;
        Ok(())
    }

    fn credential(&self, record: &SecretRecord) -> Result<Credential> {
        Ok(self.sealer.unseal::<SecretRequest>(&record.id, &record.request)?.parse()?)
    }

    fn show_secret(&self, record: SecretRecord) -> Result<Secret> {
        let Credential { hosts, headers } = self.credential(&record)?;
        Ok(Secret {
            name: record.name,
            hosts: hosts.iter().map(ToString::to_string).collect(),
            header_names: headers.names,
            created_at: record.created_at,
            updated_at: record.updated_at,
        })
    }
}

#[async_trait]
impl ProjectEgress for EgressRules {
    async fn fetcher(&self, project: &ProjectId) -> Result<Fetcher> {
        Ok(self.gateway.fetcher(self.project_rules(project).await?))
    }
}
