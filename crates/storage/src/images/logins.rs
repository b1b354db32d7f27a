//! A project's logins to registries. A password leaves only for its registry and that registry's token service.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{ClusterLocks, Result, clock, refuse};
use forkyard_model::{Code, Login, ProjectId, RegistryLogin, registry_name};
use forkyard_store::{Batch, Durability, LoginRecord, ProjectRecord, Sealer, Store};

use super::login_expiry;

const MAX_LOGINS: usize = 100;

#[derive(Debug, new)]
pub struct RegistryLogins {
    /// Held while a project's logins are counted and changed.
    #[new(value = r#"ClusterLocks::new("logins", &store)"#)]
    changing: ClusterLocks<ProjectId>,
    store: Store,
    sealer: Arc<Sealer>,
}

impl RegistryLogins {
    pub async fn list(&self, project: &ProjectRecord) -> Result<Vec<RegistryLogin>> {
        self.store.logins(&project.id).await?.into_iter().map(|record| self.show_login(record)).collect()
    }

    pub async fn set(&self, project: ProjectRecord, registry: &str, login: Login) -> Result<RegistryLogin> {
        let registry = registry_name("registry", registry)?;
        login.check()?;
        let _changing = self.changing.exclusive(project.id.clone()).await;
        let logins = self.store.logins(&project.id).await?;
        if logins.iter().filter(|other| other.registry != registry).count() >= MAX_LOGINS {
            return refuse(Code::BadRequest, format_args!("A project has at most {MAX_LOGINS} logins."));
        }
        let id = LoginRecord::id_of(&project.id, &registry);
        let login = self.sealer.seal(&id, &login);
        let record = LoginRecord { id, project: project.id, registry, login, updated_at: clock::now() };
        self.store.commit(Batch::new().put(&record), Durability::Disk).await?;
        self.show_login(record)
    }

    pub async fn delete(&self, project: &ProjectRecord, registry: &str) -> Result<RegistryLogin> {
        let registry = registry_name("registry", registry)?;
        let Some(record) = self.store.get::<LoginRecord>(&LoginRecord::id_of(&project.id, &registry)).await?
        else {
            return refuse(Code::NotFound, format_args!("This project has no login for '{registry}'."));
        };
        self.store.commit(Batch::new().remove(&record), Durability::Disk).await?;
        self.show_login(record)
    }

    /// With when it expires, if that is known.
    pub async fn login(&self, project: &ProjectId, registry: &str) -> Result<Option<(Login, Option<u64>)>> {
        let record = self.store.get::<LoginRecord>(&LoginRecord::id_of(project, registry)).await?;
        record.map(|record| unseal(&self.sealer, &record)).transpose()
    }

    fn show_login(&self, record: LoginRecord) -> Result<RegistryLogin> {
        let (Login { username, .. }, expires_at) = unseal(&self.sealer, &record)?;
        Ok(RegistryLogin { registry: record.registry, username, updated_at: record.updated_at, expires_at })
    }
}

fn unseal(sealer: &Sealer, record: &LoginRecord) -> Result<(Login, Option<u64>)> {
    let login = sealer.unseal(&record.id, &record.login)?;
    let expires_at = login_expiry::expires_at(&login, record.updated_at);
    Ok((login, expires_at))
}
