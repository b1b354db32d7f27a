//! The server's setting for OIDC issuers.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use forkyard_tenancy::Issuers;

#[derive(Debug, Args)]
pub struct OidcSettings {
    /// A TOML file of the OIDC issuers whose tokens are accepted, with rules that map them to projects
    #[arg(long, env = "FORKYARD_OIDC", value_name = "FILE")]
    oidc: Option<PathBuf>,
}

impl OidcSettings {
    pub fn issuers(&self) -> anyhow::Result<Issuers> {
        let Some(file) = &self.oidc else { return Ok(Issuers::default()) };
        let read = || anyhow::Ok(toml::from_str(&fs::read_to_string(file)?)?);
        read().with_context(|| format!("could not use the issuers in {}", file.display()))
    }
}
