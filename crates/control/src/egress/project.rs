//! A project's ceiling and named secrets. A change is in force in all its sandboxes when it returns.

use std::sync::Arc;

use forkyard_gateway::ProjectRules;
use forkyard_store::{Batch, CeilingRecord, Notice, Project, SecretRecord};
use forkyard_wire::policy::Policy;
use forkyard_wire::{
    ApiError, CeilingReply, Code, Credential, PolicyRequest, ProjectId, Secret, SecretRequest, check_name,
};
use futures_util::future::join_all;

use crate::error::{Result, refuse};
use crate::locks::lock;
use crate::{Control, clock};

const MAX_SECRETS: usize = 1000;

impl Control {
    pub async fn ceiling(&self, project: &Project) -> Result<CeilingReply> {
        Ok(CeilingReply {
            ceiling: self.project_rules(&project.id).await?.ceiling.as_ref().map(Policy::summary),
        })
    }

    /// Replaces the ceiling, or with `None` removes it.
    pub async fn set_ceiling(
        self: &Arc<Self>,
        project: Project,
        request: Option<PolicyRequest>,
    ) -> Result<CeilingReply> {
        let policy = request.as_ref().map(PolicyRequest::parse).transpose()?;
        if policy.as_ref().is_some_and(Policy::has_rules) {
            return Err(
                ApiError::invalid("allow", "a ceiling lists domains and subnets, and has no rules").into()
            );
        }
        self.to_the_end(|control| async move {
            let _changing = control.egress.changing.exclusive(project.id.clone()).await;
            let record = |policy| CeilingRecord { project: project.id.clone(), policy };
            let batch = match request {
                Some(request) => Batch::new().put(&record(request)),
                None => Batch::new().remove(&record(PolicyRequest::default())),
            };
            control.announce(batch, Notice::Rules(project.id.clone())).await?;
            Ok(CeilingReply { ceiling: policy.as_ref().map(Policy::summary) })
        })
        .await
    }

    pub async fn secrets(&self, project: &Project) -> Result<Vec<Secret>> {
        self.store.secrets(&project.id).await?.into_iter().map(|record| self.show_secret(record)).collect()
    }

    pub async fn set_secret(
        self: &Arc<Self>,
        project: Project,
        name: String,
        request: SecretRequest,
    ) -> Result<Secret> {
        check_name("name", &name)?;
        request.parse()?;
        self.to_the_end(|control| async move {
            let _changing = control.egress.changing.exclusive(project.id.clone()).await;
            let (id, now) = (SecretRecord::id_of(&project.id, &name), clock::now());
            let old = control.store.get::<SecretRecord>(&id).await?;
            if old.is_none() && control.project_rules(&project.id).await?.secrets.len() >= MAX_SECRETS {
                return refuse(
                    Code::BadRequest,
                    format_args!("A project has at most {MAX_SECRETS} secrets."),
                );
            }
            let record = SecretRecord {
                request: control.sealer.seal(&id, &request),
                id,
                project: project.id.clone(),
                name,
                created_at: old.map_or(now, |old| old.created_at),
                updated_at: now,
            };
            control.announce(Batch::new().put(&record), Notice::Rules(project.id.clone())).await?;
            control.show_secret(record)
        })
        .await
    }

    /// Sandboxes keep the name, and use any later secret that has it.
    pub async fn delete_secret(self: &Arc<Self>, project: Project, name: String) -> Result<Secret> {
        check_name("name", &name)?;
        self.to_the_end(|control| async move {
            let _changing = control.egress.changing.exclusive(project.id.clone()).await;
            let Some(record) =
                control.store.get::<SecretRecord>(&SecretRecord::id_of(&project.id, &name)).await?
            else {
                return refuse(
                    Code::NotFound,
                    format_args!("There is no secret named '{name}' in this project."),
                );
            };
            control.announce(Batch::new().remove(&record), Notice::Rules(project.id.clone())).await?;
            control.show_secret(record)
        })
        .await
    }

    pub(crate) async fn project_rules(&self, project: &ProjectId) -> Result<Arc<ProjectRules>> {
        let _unchanging = self.egress.project_locks.shared(project.clone()).await;
        self.project_rules_while_locked(project).await
    }

    pub(super) async fn project_rules_while_locked(&self, project: &ProjectId) -> Result<Arc<ProjectRules>> {
        if let Some(rules) = lock(&self.egress.projects).get(project) {
            return Ok(Arc::clone(rules));
        }
        let ceiling = self.store.get::<CeilingRecord>(project).await?;
        let secrets = self.store.secrets(project).await?;
        let secrets = secrets.into_iter().map(|record| Ok((record.name.clone(), self.credential(&record)?)));
        let rules = Arc::new(ProjectRules {
            ceiling: ceiling.map(|record| record.policy.parse()).transpose()?,
            secrets: secrets.collect::<Result<_>>()?,
        });
        lock(&self.egress.projects).insert(project.clone(), Arc::clone(&rules));
        Ok(rules)
    }

    pub(crate) async fn put_in_force(&self, project: &ProjectId) -> Result<()> {
        let _turn = self.egress.project_locks.exclusive(project.clone()).await;
        lock(&self.egress.projects).remove(project);
        let rules = self.project_rules_while_locked(project).await?;
        let sessions: Vec<_> =
            lock(&self.live).values().filter(|live| live.project == *project).cloned().collect();
        join_all(sessions.iter().map(|live| live.link.set_project_rules(Arc::clone(&rules)))).await;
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
