//! Finds the login that `docker login` stored for a registry.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use forkyard_wire::{Login, registry_name};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// What a helper prints when it has no login.
const NOT_FOUND: &str = "credentials not found";

/// Its keys are hosts or URLs, as they were given to `docker login`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Entry>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    /// `USERNAME:PASSWORD` in base 64.
    auth: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Credentials {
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
    let config: Config = if text.is_empty() { Config::default() } else { parse(text.as_bytes())? };
    let is_wanted = |key: &str| registry_name("registry", key).is_ok_and(|name| name == registry);
    if let Some((key, helper)) = config.cred_helpers.iter().find(|(key, _)| is_wanted(key)) {
        return ask_helper(helper, key);
    }
    match config.auths.iter().find(|(key, _)| is_wanted(key)) {
        Some((_, entry)) if !entry.auth.is_empty() => {
            decode(&entry.auth).context("its `auth` is not USERNAME:PASSWORD in base 64").map(Some)
        }
        Some((key, _)) if !config.creds_store.is_empty() => ask_helper(&config.creds_store, key),
        _ => Ok(None),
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
    let mut command = Command::new(&program);
    command.arg("get").env_remove("FORKYARD_TOKEN").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("could not run {program}"))?;
    child.stdin.take().expect("it was piped").write_all(key.as_bytes())?;
    let output = child.wait_with_output()?;
    if output.stdout.starts_with(NOT_FOUND.as_bytes()) {
        return Ok(None);
    }
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stdout).trim());
    let Credentials { username, secret } = parse(&output.stdout).context(program)?;
    Ok(Some(Login { username, password: secret }))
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
