//! Cloning a repository with the guest's own git.

use std::collections::BTreeMap;
use std::fmt;

use forkyard_common::Result;
use forkyard_model::{ApiError, CommandId, GitCheckout};
use forkyard_protocol::agent::Spawn;
use forkyard_protocol::defuse;
use forkyard_protocol::log::{Frame, ProcessStatus};
use forkyard_runtime::{AgentError, CommandLog, Guest, frames};
use percent_encoding::percent_decode_str;
use url::Url;

/// Hands git the credentials from its environment, so that they reach no file and no argument.
const CREDENTIAL_HELPER: &str =
    r#"!answer() { printf 'username=%s\npassword=%s\n' "$SOURCE_USERNAME" "$SOURCE_PASSWORD"; }; answer"#;
/// How much of the end of git's complaint the caller is shown.
const MAX_COMPLAINT_BYTES: usize = 2048;

pub struct Repository {
    /// Without credentials.
    url: Url,
    depth: Option<u32>,
    revision: Option<String>,
    username: String,
    password: String,
}

// Credentials must reach no log.
impl fmt::Debug for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Repository").finish_non_exhaustive()
    }
}

impl Repository {
    pub fn new(source: GitCheckout) -> Result<Self, ApiError> {
        let mut url = web_url(&source.url)?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let username = source.username.unwrap_or_else(|| decoded(url.username()));
        let password = source.password.unwrap_or_else(|| decoded(url.password().unwrap_or_default()));
        url.set_username("").and(url.set_password(None)).expect("a web URL can hold credentials");
        for (field, text) in [("source.username", &username), ("source.password", &password)] {
            if text.contains(char::is_control) {
                return Err(ApiError::invalid(
                    field,
                    "it contains a line break or another control character",
                ));
            }
        }
        let revision = source
            .revision
            .map(|revision| revision.trim().to_owned())
            .filter(|revision| !revision.is_empty());
        if revision.as_ref().is_some_and(|revision| revision.starts_with('-')) {
            return Err(ApiError::invalid("source.revision", "it must not start with a hyphen"));
        }
        Ok(Self { url, depth: source.depth, revision, username, password })
    }

    /// Opens the repository's host, whatever the policy, for just as long as git runs.
    pub async fn clone_into(&self, guest: &Guest, in_place: bool) -> Result<(), String> {
        let grant = guest.link.open_source(&self.url);
        let mut outcome = Ok(());
        for arguments in self.steps(if in_place { "." } else { self.name() }) {
            if outcome.is_ok() {
                outcome = self.git(guest, arguments).await;
            }
        }
        grant.close().await;
        outcome
    }

    fn name(&self) -> &str {
        let mut segments = self.url.path().rsplit('/').map(|segment| segment.trim_end_matches(".git"));
        segments.find(|segment| !segment.is_empty()).unwrap_or("repository")
    }

    /// The arguments of each run of git.
    fn steps(&self, directory: &str) -> Vec<Vec<String>> {
        let depth = self.depth.map(|depth| format!("--depth={depth}"));
        let step = |before: &[&str], depth: Option<&str>, after: &[&str]| {
            before.iter().chain(&depth).chain(after).map(|word| (*word).to_owned()).collect()
        };
        let clone = |option: &str, depth| {
            step(&["clone", "--quiet", option], depth, &["--", self.url.as_str(), directory])
        };
        let checkout = |commit| step(&["-C", directory, "checkout", "--quiet", commit, "--"], None, &[]);
        let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
        match self.revision.as_deref() {
            None => vec![clone("--checkout", depth.as_deref())],
            Some(commit) if is_hex(commit) && [40, 64].contains(&commit.len()) => vec![
                clone("--no-checkout", depth.as_deref()),
                step(&["-C", directory, "fetch", "--quiet"], depth.as_deref(), &["origin", commit]),
                checkout(commit),
            ],
            // Only the whole history can tell what an abbreviated commit stands for.
            Some(short) if is_hex(short) && short.len() >= 7 => {
                vec![clone("--no-checkout", None), checkout(short)]
            }
            Some(name) => vec![clone(&format!("--branch={name}"), depth.as_deref())],
        }
    }

    fn environment(&self) -> BTreeMap<String, String> {
        // Scoped to the origin, so that a redirect cannot collect the credentials.
        let helper = format!("credential.{}.helper", self.url.origin().ascii_serialization());
        let credentials = [
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", &helper),
            ("GIT_CONFIG_VALUE_0", CREDENTIAL_HELPER),
            ("SOURCE_USERNAME", &self.username),
            ("SOURCE_PASSWORD", &self.password),
        ];
        let given = !self.username.is_empty() || !self.password.is_empty();
        let variables = credentials.into_iter().filter(|_| given).chain([("GIT_TERMINAL_PROMPT", "0")]);
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    async fn git(&self, guest: &Guest, args: Vec<String>) -> Result<(), String> {
        let spawn = Spawn {
            program: "git".to_owned(),
            args,
            cwd: None,
            ends_group: false,
            env: self.environment(),
            sudo: false,
            stdin: false,
            timeout_ms: None,
        };
        match run(guest, &spawn).await.map_err(|error| error.to_string())? {
            (ProcessStatus::Exited(0), _) => Ok(()),
            (_, complaint) => {
                Err(format!("git failed: {}", defuse(String::from_utf8_lossy(&complaint).trim())))
            }
        }
    }
}

/// Runs a program that is on no record, and gives its status and the end of its stderr.
async fn run(guest: &Guest, spawn: &Spawn) -> Result<(ProcessStatus, Vec<u8>), AgentError> {
    let id = CommandId::random();
    guest.agent.spawn(&id, spawn).await?;
    let mut log = CommandLog::open(&guest.agent, &id, 0).await?;
    let mut complaint = Vec::new();
    loop {
        let (output, end) = log.next().await?;
        for frame in frames(&output) {
            if let Frame::Stderr(text) = frame {
                complaint.extend_from_slice(text);
            }
        }
        complaint.drain(..complaint.len().saturating_sub(MAX_COMPLAINT_BYTES));
        log.acknowledge();
        if let Some(end) = end {
            return Ok((end.status, complaint));
        }
    }
}

pub fn web_url(text: &str) -> Result<Url, ApiError> {
    let url = Url::parse(text).map_err(|error| ApiError::invalid("source.url", error))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err(ApiError::invalid("source.url", "it must start with https:// or http://")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repository(url: &str) -> Repository {
        Repository::new(GitCheckout {
            url: url.to_owned(),
            depth: None,
            revision: None,
            username: None,
            password: None,
        })
        .unwrap()
    }

    #[test]
    fn credentials_in_the_url_move_to_the_environment() {
        let repository = repository("https://bot:p%40ss@git.example/team/app.git");
        assert_eq!(repository.environment()["SOURCE_PASSWORD"], "p@ss");
        assert_eq!(repository.steps(".").concat()[3..], ["--", "https://git.example/team/app.git", "."]);
    }

    #[test]
    fn the_directory_is_named_as_git_would_name_it() {
        for url in
            ["https://git.example/app", "https://git.example/app.git/", " HTTPS://git.example/app/.git\n"]
        {
            assert_eq!(repository(url).name(), "app", "{url}");
        }
    }
}
