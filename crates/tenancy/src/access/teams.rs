//! Making, listing and finding teams and projects. What is beyond an actor's reach is refused in the
//! same words whether or not it exists.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Result, refuse};
use forkyard_model::{
    Code, Engine, Environment, KeyRequest, NewProjectRequest, ProjectId, Quotas, Role, Team, TeamId,
    scope_name,
};
use forkyard_storage::HostDisk;
use forkyard_store::{Aliases, Batch, Durability, ProjectRecord, Store, TeamRecord};

use super::actor::Actor;
use super::lock::AccessLock;
use super::projects::Projects;

/// In one team.
const MAX_PROJECTS: usize = 1000;

#[derive(Debug, new)]
pub struct Teams {
    store: Store,
    operations: Operations,
    access_lock: Arc<AccessLock>,
    disk: Arc<HostDisk>,
    projects: Arc<Projects>,
}

impl Teams {
    pub async fn teams(&self, home: &ProjectRecord, actor: &Actor) -> Result<Vec<Team>> {
        let mut teams =
            if actor.role == Role::Operator { self.store.all().await? } else { vec![team_of(home)] };
        teams.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(teams.into_iter().map(view).collect())
    }

    pub async fn create_team(self: &Arc<Self>, name: &str) -> Result<Team> {
        let team = TeamRecord { id: TeamId::random(), name: scope_name("name", name)? };
        self.operations
            .run(self, |this| async move {
                let _changing = this.access_lock.take().await;
                if this.store.team_named(&team.name).await?.is_some() {
                    return refuse(
                        Code::Conflict,
                        format_args!("A team named '{}' already exists.", team.name),
                    );
                }
                this.disk.admit().await?;
                this.store.commit(Batch::new().put(&team), Durability::Disk).await?;
                Ok(view(team))
            })
            .await
    }

    /// Every environment within the actor's reach.
    pub async fn projects(&self, home: ProjectRecord, actor: &Actor) -> Result<Vec<forkyard_model::Project>> {
        let mut projects = match actor.role {
            Role::Operator => self.store.all().await?,
            Role::Owner => self.store.projects_of(&home.team).await?,
            _ => vec![home],
        };
        projects.sort_by_cached_key(|it| (it.team_slug.clone(), it.name.clone(), it.environment.to_string()));
        self.project_list(projects).await
    }

    /// Makes a project with its three environments.
    pub async fn create_project(
        self: &Arc<Self>,
        home: &ProjectRecord,
        actor: &Actor,
        request: NewProjectRequest,
    ) -> Result<Vec<forkyard_model::Project>> {
        let name = scope_name("name", &request.name)?;
        let team = self.team_within_reach(home, actor, request.team.as_deref()).await?;
        self.operations
            .run(self, |this| async move {
                let _changing = this.access_lock.take().await;
                let existing = this.store.projects_of(&team.id).await?;
                if existing.iter().any(|project| project.name == name) {
                    return refuse(
                        Code::Conflict,
                        format_args!("The team already has a project named '{name}'."),
                    );
                }
                if existing.len() >= MAX_PROJECTS * Environment::ALL.len() {
                    return refuse(
                        Code::Conflict,
                        format_args!("A team can have up to {MAX_PROJECTS} projects."),
                    );
                }
                this.disk.admit().await?;
                let projects = environments(&team, &name);
                this.store.commit(projects.iter().fold(Batch::new(), Batch::put), Durability::Disk).await?;
                this.project_list(projects.into()).await
            })
            .await
    }

    async fn project_list(&self, records: Vec<ProjectRecord>) -> Result<Vec<forkyard_model::Project>> {
        let mut projects = Vec::new();
        for record in records {
            projects.push(self.projects.describe(record).await?);
        }
        Ok(projects)
    }

    pub async fn project_within_reach(
        &self,
        home: &ProjectRecord,
        actor: &Actor,
        id: &ProjectId,
    ) -> Result<ProjectRecord> {
        match self.store.get::<ProjectRecord>(id).await? {
            Some(project) if actor.reaches(home, &project.team, id) => Ok(project),
            _ => refuse(Code::NotFound, format_args!("There is no project {id} that this key manages.")),
        }
    }

    /// The environment that a new key is asked for.
    pub async fn project_for_key(
        &self,
        home: &ProjectRecord,
        actor: &Actor,
        request: &KeyRequest,
    ) -> Result<ProjectRecord> {
        let team = self.team_within_reach(home, actor, request.team.as_deref()).await?;
        let given = request.project.as_deref().map_or(home.name.as_str(), str::trim);
        let environment = request.environment.unwrap_or(home.environment);
        let found = match given.parse::<ProjectId>() {
            Ok(id) => self.store.get::<ProjectRecord>(&id).await?.filter(|project| {
                (request.team.is_none() || project.team == team.id)
                    && request.environment.is_none_or(|asked| asked == project.environment)
            }),
            Err(_) => {
                self.store.project_named(&team.name, &scope_name("project", given)?, environment).await?
            }
        };
        match found.filter(|project| actor.reaches(home, &project.team, &project.id)) {
            Some(project) => Ok(project),
            None if actor.role < Role::Owner => refuse(
                Code::Forbidden,
                format_args!("This key manages only the project '{}' in {}.", home.name, home.environment),
            ),
            None => refuse(
                Code::NotFound,
                format_args!("The team '{}' has no project '{given}' in {environment}.", team.name),
            ),
        }
    }

    async fn team_within_reach(
        &self,
        home: &ProjectRecord,
        actor: &Actor,
        given: Option<&str>,
    ) -> Result<TeamRecord> {
        let given = given.map_or(home.team.as_ref(), str::trim);
        if given == home.team.as_ref() || given.eq_ignore_ascii_case(&home.team_slug) {
            return Ok(team_of(home));
        }
        if actor.role < Role::Operator {
            return refuse(
                Code::Forbidden,
                format_args!("This key is for the team '{}' alone.", home.team_slug),
            );
        }
        let found = match given.parse::<TeamId>() {
            Ok(id) => self.store.get(&id).await?,
            Err(_) => self.store.team_named(&scope_name("team", given)?).await?,
        };
        Ok(found.ok_or_else(|| Code::NotFound.because(format_args!("There is no team '{given}'.")))?)
    }
}

/// The records of a new project, `development` first.
pub(super) fn environments(team: &TeamRecord, name: &str) -> [ProjectRecord; 3] {
    Environment::ALL.map(|environment| ProjectRecord {
        id: ProjectId::random(),
        name: name.to_owned(),
        environment,
        team: team.id.clone(),
        team_slug: team.name.clone(),
        log_retention: None,
        default_engine: Engine::default(),
        minimum_engine: Engine::default(),
        quotas: Quotas::default(),
        aliases: Aliases::default(),
        default_idle_pause: 0,
        is_placed: false,
    })
}

fn team_of(project: &ProjectRecord) -> TeamRecord {
    TeamRecord { id: project.team.clone(), name: project.team_slug.clone() }
}

fn view(team: TeamRecord) -> Team {
    Team { id: team.id, name: team.name }
}
