//! Variables from `--env` and `--env-file`. Their values may be secrets, so no error quotes one.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use super::dotenv::parse;
use crate::input::read_text;

#[derive(Debug, Args)]
pub struct EnvArgs {
    /// Set a variable. NAME alone passes on the value that it has here
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Set the variables in a file of NAME=VALUE lines. --env beats it
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
}

impl EnvArgs {
    pub fn read(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let mut variables = BTreeMap::new();
        for file in &self.env_file {
            let parsed = read_text(file).and_then(|text| parse(&text));
            variables.extend(parsed.with_context(|| format!("could not use --env-file {}", file.display()))?);
        }
        for variable in &self.env {
            let (name, value) = match variable.split_once('=') {
                Some((name, value)) => (name, value.to_owned()),
                None => {
                    let unset = || format!("{variable} is not set here; write --env {variable}=VALUE");
                    (variable.as_str(), env::var(variable).ok().with_context(unset)?)
                }
            };
            variables.insert(name.to_owned(), value);
        }
        Ok(variables)
    }
}
