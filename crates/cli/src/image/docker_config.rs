//! Finds the login that `docker login` stored for a registry.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use forkyard_wire::{DOCKER_HUB, Login, registry_name};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::os::process;
use crate::reporter::notice;

/// The name under which Docker stores its own registry's login.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// What a helper prints when it has no login.
const NOT_FOUND: &str = "credentials not found";

/// Its keys are hosts or URLs, as they were given to `docker login`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, DockerAuth>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerAuth {
    /// `USERNAME:PASSWORD` in base 64.
    auth: String,
    identitytoken: String,
    username: String,
    password: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperCredentials {
    username: String,
    secret: String,
}

pub fn find_login(registry: &str) -> anyhow::Result<Option<Login>> {
    let chosen = env::var_os("DOCKER_CONFIG").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    let Some(directory) = chosen.or_else(|| Some(env::home_dir()?.join(".docker"))) else { return Ok(None) };
    let path = directory.join("config.json");
    let login = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map_err(Into::into).and_then(|text| login_in(&text, registry)),
    };
    login.with_context(|| format!("could not read the login for {registry} from {}", path.display()))
}

fn login_in(text: &str, registry: &str) -> anyhow::Result<Option<Login>> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let config: DockerConfig =
        if text.is_empty() { DockerConfig::default() } else { parse(text.as_bytes())? };
    let is_wanted = |key: &str| registry_name("registry", key).is_ok_and(|name| name == registry);
    let helper = config.cred_helpers.iter().find(|(key, _)| is_wanted(key));
    if let Some((key, helper)) = helper.filter(|(_, helper)| !helper.is_empty()) {
        return ask_helper(helper, key);
    }
    let entry = config.auths.iter().find(|(key, _)| is_wanted(key));
    let in_file = entry.map(|(_, entry)| entry.login()).transpose()?.flatten();
    // A helper without a name stands for the file.
    if helper.is_some() || config.creds_store.is_empty() {
        return Ok(in_file);
    }
    let usual_key = if registry == DOCKER_HUB { DOCKER_HUB_KEY } else { registry };
    match ask_helper(&config.creds_store, entry.map_or(usual_key, |(key, _)| key)) {
        // Nothing says that the store has this login, so one that is out of reach, as under sudo, stops no pull.
        Err(error) if entry.is_none() || in_file.is_some() => {
            notice("warning", format_args!("Docker's credential store was not read: {error:#}"));
            Ok(in_file)
        }
        stored => Ok(stored?.or(in_file)),
    }
}

impl DockerAuth {
    fn login(&self) -> anyhow::Result<Option<Login>> {
        let login =
            |username: &str, password: &str| Login { username: username.into(), password: password.into() };
        if !self.identitytoken.is_empty() {
            Ok(Some(login(Login::IDENTITY_TOKEN, &self.identitytoken)))
        } else if !self.auth.is_empty() {
            decode(&self.auth).context("its `auth` is not USERNAME:PASSWORD in base 64").map(Some)
        } else {
            Ok((!self.password.is_empty()).then(|| login(&self.username, &self.password)))
        }
    }
}

fn decode(auth: &str) -> Option<Login> {
    let pair = String::from_utf8(STANDARD.decode(auth.trim()).ok()?).ok()?;
    // `echo USERNAME:PASSWORD | base64` takes a line end along.
    let (username, password) = pair.trim_end_matches(['\r', '\n']).split_once(':')?;
    Some(Login { username: username.to_owned(), password: password.to_owned() })
}

fn ask_helper(helper: &str, key: &str) -> anyhow::Result<Option<Login>> {
    let program = format!("docker-credential-{helper}");
    let mut command = process::command(&program);
    command.arg("get").env_remove("FORKYARD_TOKEN").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("could not run {program}"))?;
    child.stdin.take().expect("it was piped").write_all(key.as_bytes())?;
    let output = child.wait_with_output()?;
    if output.stdout.starts_with(NOT_FOUND.as_bytes()) {
        return Ok(None);
    }
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stdout).trim());
    let HelperCredentials { username, secret } = parse(&output.stdout).context(program)?;
    // Some helpers answer with empty fields where they have no login.
    Ok((!secret.is_empty()).then_some(Login { username, password: secret }))
}

/// The parser's own message could quote a password.
fn parse<T: DeserializeOwned>(json: &[u8]) -> anyhow::Result<T> {
    serde_json::from_slice(json).map_err(|error| anyhow!("its JSON is malformed in line {}", error.line()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_found_for_its_own_registry_only() {
        let auth = STANDARD.encode("me:pass:word\n");
        let text = format!(
            "\u{feff}{{\"auths\": {{\"https://Registry.example/v1/\": {{\"auth\": \"{auth}\"}}}}}}\r\n"
        );
        let login = Login { username: "me".to_owned(), password: "pass:word".to_owned() };
        assert_eq!(login_in(&text, "registry.example").unwrap(), Some(login));
        assert_eq!(login_in(&text, "registry.example:5000").unwrap(), None);
        assert_eq!(login_in("\n", "registry.example").unwrap(), None);
    }

    #[test]
    fn a_malformed_file_is_not_quoted() {
        let error = login_in(r#"{"auths": "hunter2"}"#, "registry.example").unwrap_err();
        assert_eq!(error.to_string(), "its JSON is malformed in line 1");
    }
}
