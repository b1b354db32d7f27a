//! What `forkyard engine test` asks of a sandbox.

use anyhow::{Context, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use forkyard_wire::{
    Code, Command, CommandReply, EndReason, Engine, ForksReply, SandboxReply, SnapshotReply,
};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::client::{Client, code_of};
use crate::handle::SandboxHandle;
use crate::output::{self, OutputChunk};
use crate::target::SandboxOrSnapshot;

/// After this the sandboxes stop by themselves, even if this program is killed.
const SESSION_TIMEOUT_MS: u64 = 15 * 60 * 1000;
/// Little enough that a virtual machine grants it, and that a host with no limit in force survives it.
const EXCESS_MIB: u64 = 256;
const FILE: &str = "/tmp/engine-test";

#[derive(Clone, Copy)]
pub enum EngineCheck {
    Start,
    Kernel,
    Commands,
    Files,
    Sudo,
    Checkpoint,
    LiveFork,
    Memory,
}

impl EngineCheck {
    /// Memory is last, since running out of it can end the session.
    pub const ALL: [Self; 8] = [
        Self::Start,
        Self::Kernel,
        Self::Commands,
        Self::Files,
        Self::Sudo,
        Self::Checkpoint,
        Self::LiveFork,
        Self::Memory,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Kernel => "kernel",
            Self::Commands => "commands",
            Self::Files => "files",
            Self::Sudo => "sudo",
            Self::Checkpoint => "checkpoint",
            Self::LiveFork => "live fork",
            Self::Memory => "memory",
        }
    }

    /// Whether it makes a sandbox or a snapshot.
    pub fn creates(self) -> bool {
        matches!(self, Self::Start | Self::Checkpoint | Self::LiveFork)
    }
}

/// The sandbox under test, and its fork.
pub struct TestSandboxes<'a> {
    client: &'a Client,
    engine: Engine,
    image: Option<String>,
    name: String,
    /// The sandboxes that may exist: a request can succeed although its answer is lost.
    requested: Vec<String>,
    handle: Option<SandboxHandle<'a>>,
}

impl<'a> TestSandboxes<'a> {
    pub fn new(client: &'a Client, engine: Engine, image: Option<String>) -> Self {
        let name = format!("engine-test-{:016x}", rand::random::<u64>());
        Self { client, engine, image, name, requested: Vec::new(), handle: None }
    }

    pub fn names(&self) -> &[String] {
        &self.requested
    }

    /// Gives what it found.
    pub async fn check(&mut self, check: EngineCheck) -> anyhow::Result<String> {
        match check {
            EngineCheck::Start => self.start().await,
            EngineCheck::Kernel => kernel(self.handle()?).await,
            EngineCheck::Commands => commands(self.handle()?).await,
            EngineCheck::Files => files(self.handle()?).await,
            EngineCheck::Sudo => sudo(self.handle()?).await,
            EngineCheck::Checkpoint => checkpoint(self.handle()?).await,
            EngineCheck::LiveFork => {
                let name = format!("{}-fork", self.name);
                self.requested.push(name.clone());
                live_fork(self.handle()?, &name).await
            }
            EngineCheck::Memory => memory(self.handle()?).await,
        }
    }

    /// Deletes the sandboxes with their snapshots, the fork first since it needs one of its source's.
    pub async fn remove(&self) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        for name in self.requested.iter().rev() {
            let request = self.client.request(Method::DELETE, &["v2", "sandboxes", name]);
            if let Err(error) =
                self.client.open_with_retry(request.query(&[("deleteOrphanSnapshots", true)])).await
                && code_of(&error) != Some(Code::NotFound)
            {
                outcome = Err(error);
            }
        }
        outcome
    }

    fn handle(&self) -> anyhow::Result<&SandboxHandle<'a>> {
        self.handle.as_ref().context("no sandbox has started")
    }

    async fn start(&mut self) -> anyhow::Result<String> {
        let body = json!({
            "name": self.name,
            "image": self.image,
            "persistent": false,
            "resources": { "vcpus": 1 },
            "timeout": SESSION_TIMEOUT_MS,
            "networkPolicy": { "mode": "deny-all" },
            "__engine": self.engine,
        });
        self.requested.push(self.name.clone());
        let request = self.client.request(Method::POST, &["v3", "sandboxes"]).json(&body);
        let reply: SandboxReply = self.client.send_with_retry(request).await.inspect_err(|error| {
            let never_sent = error.downcast_ref().is_some_and(reqwest::Error::is_connect);
            if never_sent || code_of(error).is_some() {
                self.requested.clear();
            }
        })?;
        let (engine, memory) = (reply.session.engine, reply.session.memory);
        ensure!(engine == self.engine, "the server started it under {engine}");
        self.handle = Some(SandboxHandle::new(self.client, reply));
        Ok(format!("{engine}, with 1 vCPU and {memory} MiB"))
    }
}

async fn kernel(handle: &SandboxHandle<'_>) -> anyhow::Result<String> {
    let (whose, proof) = match handle.session.engine {
        Engine::Container => ("the host's", "true"),
        Engine::Gvisor => ("gVisor's", "dmesg | grep gVisor"),
        Engine::Microvm => ("a virtual machine's", "grep ' / virtiofs ' /proc/mounts"),
    };
    let release = shell(handle, "uname -r").await?;
    shell(handle, proof).await.with_context(|| format!("Linux {release} does not seem to be {whose}"))?;
    Ok(format!("{whose}, which reports Linux {release}"))
}

async fn commands(handle: &SandboxHandle<'_>) -> anyhow::Result<String> {
    let ended = run(handle, script("echo out | cat; echo err >&2; exit 7")).await?;
    expect("stdout", &ended.stdout, "out")?;
    expect("stderr", &ended.stderr, "err")?;
    ensure!(ended.command.exit_code == Some(7), "`exit 7` {}", ended.describe());
    Ok("stdout, stderr and the exit code come back".to_owned())
}

async fn files(handle: &SandboxHandle<'_>) -> anyhow::Result<String> {
    let content = b"uploaded";
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o644);
    header.set_size(content.len() as u64);
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.append_data(&mut header, FILE.trim_start_matches('/'), &content[..])?;
    let upload = handle.post(&["fs", "write"]).header("x-cwd", "/").header(CONTENT_TYPE, "application/gzip");
    handle.client.open(upload.body(archive.into_inner()?.finish()?)).await?;
    shell(handle, &format!("printf ' and changed' >>{FILE}")).await?;
    let download = handle.post(&["fs", "read"]).json(&json!({ "path": FILE }));
    expect("the file", &text(handle.client, download).await?, "uploaded and changed")?;
    Ok("one was uploaded, changed by a command, and downloaded".to_owned())
}

async fn sudo(handle: &SandboxHandle<'_>) -> anyhow::Result<String> {
    let as_root = run(handle, json!({ "command": "id", "args": ["-u"], "sudo": true })).await?;
    expect("the user id with `sudo: true`", &as_root.stdout, "0")?;
    if shell(handle, "command -v sudo || true").await?.is_empty() {
        return Ok("`sudo: true` is root; the image has no sudo program".to_owned());
    }
    expect("the user id under sudo", &shell(handle, "sudo -n id -u").await?, "0")?;
    Ok("`sudo: true` and the sudo program are root".to_owned())
}

async fn checkpoint(handle: &SandboxHandle<'_>) -> anyhow::Result<String> {
    let client = handle.client;
    shell(handle, &format!("printf before >{FILE}")).await?;
    let reply: SnapshotReply = client.send_with_retry(post(handle, "checkpoints").json(&json!({}))).await?;
    shell(handle, &format!("printf after >{FILE}")).await?;
    let kept =
        text(client, SandboxOrSnapshot::Snapshot(reply.snapshot.id).request(client, "file", FILE)).await?;
    expect("the checkpoint's file", &kept, "before")?;
    Ok("it has the files of its moment, and the sandbox runs on".to_owned())
}

async fn live_fork(source: &SandboxHandle<'_>, name: &str) -> anyhow::Result<String> {
    shell(source, &format!("printf shared >{FILE}")).await?;
    let request = post(source, "forks").json(&json!({ "live": true, "names": [name] }));
    let reply: ForksReply = source.client.send_with_retry(request).await?;
    let fork = SandboxHandle::new(source.client, reply.forks.into_iter().next().context("no fork was made")?);
    ensure!(fork.session.engine == source.session.engine, "the fork runs under {}", fork.session.engine);
    expect("the fork's file", &shell(&fork, &format!("cat {FILE}; printf fork >{FILE}")).await?, "shared")?;
    expect("the source's file", &shell(source, &format!("cat {FILE}")).await?, "shared")?;
    Ok("it runs beside its source, with its own copy of the files".to_owned())
}

async fn memory(handle: &SandboxHandle<'_>) -> anyhow::Result<String> {
    let limit = handle.session.memory;
    let wanted = limit + EXCESS_MIB;
    // Filling the buffer several times holds it for long enough that an engine which polls will see it.
    let args = ["if=/dev/zero", "of=/dev/null", "iflag=fullblock", "count=16", &format!("bs={wanted}M")];
    let ended = run(handle, json!({ "command": "dd", "args": args })).await?;
    match ended.command.end_reason {
        Some(EndReason::Memory) => Ok(format!("a command that took more than {limit} MiB was killed")),
        _ => bail!("with a limit of {limit} MiB, a command that took {wanted} MiB {}", ended.describe()),
    }
}

struct ProbeOutput {
    command: Command,
    stdout: String,
    stderr: String,
}

impl ProbeOutput {
    fn describe(&self) -> String {
        let code = self.command.exit_code.map_or("no code".to_owned(), |code| code.to_string());
        format!("exited with {code}{}{}", if self.stderr.is_empty() { "" } else { ": " }, self.stderr)
    }
}

async fn run(handle: &SandboxHandle<'_>, body: Value) -> anyhow::Result<ProbeOutput> {
    let reply: CommandReply = handle.client.send_with_retry(handle.post(&["cmd"]).json(&body)).await?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let collect = async |chunk| {
        match chunk {
            OutputChunk::Stdout(bytes) => stdout.extend(bytes),
            OutputChunk::Stderr(bytes) => stderr.extend(bytes),
        }
        Ok(())
    };
    let command = output::read(handle.client, &reply.command, true, collect).await?;
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    Ok(ProbeOutput { command, stdout, stderr })
}

fn script(text: &str) -> Value {
    json!({ "command": "sh", "args": ["-c", text] })
}

/// Runs a script that must succeed, and gives its output.
async fn shell(handle: &SandboxHandle<'_>, text: &str) -> anyhow::Result<String> {
    let ended = run(handle, script(text)).await?;
    ensure!(ended.command.exit_code == Some(0), "`{text}` {}", ended.describe());
    Ok(ended.stdout)
}

fn post(handle: &SandboxHandle<'_>, route: &str) -> RequestBuilder {
    handle.client.extension(Method::POST, &["sandboxes", &handle.sandbox.name, route])
}

async fn text(client: &Client, request: RequestBuilder) -> anyhow::Result<String> {
    Ok(client.open(request).await?.text().await?)
}

fn expect(what: &str, found: &str, expected: &str) -> anyhow::Result<()> {
    ensure!(found == expected, "{what} is {found:?} instead of {expected:?}");
    Ok(())
}
