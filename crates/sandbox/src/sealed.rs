//! A sandbox's network policy, its services and its CA, as its records keep them.
//!
//! A custom policy is stored twice: as its summary, which replies show, and whole but sealed, which only
//! the gateway is given. It is sealed to the project, so that forks can inherit it as it is.

use std::sync::Arc;

use forkyard_common::{During, Result};
use forkyard_gateway::{Authority, SandboxRules};
use forkyard_model::policy::Policy;
use forkyard_model::{NetworkPolicy, PolicyRequest, ProjectId, ServiceSpec};
use forkyard_store::{AuthorityRecord, SandboxSettings, Sealer, ServiceRecord, ServiceVersion};

pub fn choose_policy(
    sealer: &Sealer,
    project: &ProjectId,
    settings: &mut SandboxSettings,
    request: &PolicyRequest,
) -> Result<()> {
    let policy = request.parse()?;
    settings.sealed_policy = matches!(policy, Policy::Custom(_)).then(|| sealer.seal(project, request));
    settings.policy = Some(policy.summary());
    Ok(())
}

pub fn sandbox_rules(
    sealer: &Sealer,
    project: &ProjectId,
    settings: &SandboxSettings,
) -> Result<SandboxRules> {
    let policy = match (&settings.sealed_policy, &settings.policy) {
        (Some(sealed), _) => sealer.unseal::<PolicyRequest>(project, sealed)?.parse()?,
        (None, None | Some(NetworkPolicy::AllowAll)) => Policy::AllowAll,
        (None, Some(_)) => Policy::DenyAll,
    };
    Ok(SandboxRules { policy: Arc::new(policy), secrets: settings.secrets.clone() })
}

pub fn seal_service(sealer: &Sealer, project: &ProjectId, spec: &ServiceSpec) -> ServiceRecord {
    let version = ServiceVersion {
        name: spec.name.clone(),
        fingerprint: sealer.fingerprint(&serde_json::json!(spec).to_string()),
    };
    ServiceRecord { version, port: spec.port, spec: sealer.seal(project, spec) }
}

pub fn seal_authority(sealer: &Sealer, project: &ProjectId, authority: &Authority) -> AuthorityRecord {
    AuthorityRecord { certificate: authority.certificate.clone(), key: sealer.seal(project, &authority.key) }
}

pub fn new_authority() -> Result<Authority> {
    Authority::generate().during("make the sandbox's CA")
}
