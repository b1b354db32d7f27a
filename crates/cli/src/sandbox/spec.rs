//! The options that describe a new sandbox, and the request that they make.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::env;

use anyhow::ensure;
use clap::{ArgGroup, Args};
use forkyard_wire::{Code, Engine, Mount, MountMode, SandboxReply, SnapshotId, TemplateReply};
use reqwest::Method;
use serde_json::{Value, json};

use super::environment::EnvArgs;
use crate::client::{Client, advise};
use crate::image::create_from;
use crate::parse::{milliseconds, name, snapshot_id, word};

#[derive(Debug, Args)]
#[command(next_help_heading = "The sandbox")]
#[command(group(ArgGroup::new("base").args(["image", "runtime", "snapshot", "template"])))]
#[command(group(ArgGroup::new("source").args(["git", "tarball", "snapshot", "template"])))]
#[command(group(ArgGroup::new("allowed").args(["allow_domain", "allow_subnet"]).multiple(true)))]
pub struct SpecArgs {
    /// Its name [default: a random one]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// Start from an image, which is pulled if it begins with a registry's host [default: default]
    #[arg(long)]
    image: Option<String>,
    /// Start from a runtime, such as node24 or python3.13
    #[arg(long)]
    runtime: Option<String>,
    /// Start from a snapshot
    #[arg(long, value_parser = snapshot_id)]
    snapshot: Option<SnapshotId>,
    /// Start from a template
    #[arg(long, value_parser = name)]
    template: Option<String>,
    /// Clone a repository into it, with the password in FORKYARD_GIT_PASSWORD if that is set
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// The branch, tag or commit to clone
    #[arg(long, requires = "git")]
    revision: Option<String>,
    /// Clone only this many commits
    #[arg(long, value_name = "N", requires = "git")]
    depth: Option<u32>,
    /// Unpack a gzipped tar into it
    #[arg(long, value_name = "URL")]
    tarball: Option<String>,
    /// The boundary to run it behind: container, gvisor or microvm [default: the project's]
    #[arg(long, value_name = "NAME", value_parser = word::<Engine>)]
    engine: Option<Engine>,
    /// 1 or an even number. Its memory follows from them [default: 2]
    #[arg(long, value_name = "N")]
    vcpus: Option<u32>,
    /// Stop it after this long, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    pub timeout: Option<u64>,
    #[command(flatten)]
    environment: EnvArgs,
    /// Tag it
    #[arg(long, value_name = "KEY=VALUE", value_parser = tag)]
    tag: Vec<(String, String)>,
    /// Give a port a preview URL
    #[arg(short, long, value_delimiter = ',')]
    port: Vec<u16>,
    /// Let a visitor of a preview resume it
    #[arg(long)]
    wake: bool,
    /// Pause it once nothing has used it for this long, such as 30s; 0 for never [default: the project's]
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    idle_pause: Option<u64>,
    /// Start from the snapshot's or template's files alone, though it has memory
    #[arg(long)]
    no_memory: bool,
    /// Restore its memory, though --env changes variables of which its processes keep their own values
    #[arg(long, conflicts_with = "no_memory")]
    with_memory: bool,
    /// Mount a drive. With :ro it is read-only, and as it was when the session began
    #[arg(long, value_name = "DRIVE:PATH[:ro]", value_parser = mount)]
    mount: Vec<(String, Mount)>,
    /// Let it reach only what is allowed: here a domain, such as example.com or '*.example.com'
    #[arg(long, value_name = "DOMAIN", value_delimiter = ',', value_parser = trimmed)]
    allow_domain: Vec<String>,
    /// Let it reach only what is allowed: here a range of addresses
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = trimmed)]
    allow_subnet: Vec<String>,
    /// Keep a range closed although it is allowed
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = trimmed, requires = "allowed")]
    deny_subnet: Vec<String>,
    /// Give it no network
    #[arg(long, conflicts_with = "allowed")]
    deny_all: bool,
    /// Add a named secret to its requests, without showing it the value
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = name)]
    secret: Vec<String>,
}

impl SpecArgs {
    pub async fn create(&self, client: &Client, persistent: bool) -> anyhow::Result<SandboxReply> {
        let mut body = json!({
            "name": self.name,
            "persistent": persistent,
            "image": self.image,
            "runtime": self.runtime,
            "source": self.source(client).await?,
            "resources": self.vcpus.map(|vcpus| json!({ "vcpus": vcpus })),
            "timeout": self.timeout,
            "env": self.environment.read()?,
            "tags": distinct("--tag", &self.tag)?,
            "ports": self.port,
            "mounts": distinct("--mount", &self.mount)?,
            "networkPolicy": self.policy(),
            "__engine": self.engine,
            "__secrets": self.secret,
            "__wake": self.wake.then_some(true),
            "__idlePause": self.idle_pause,
            "__memory": (self.with_memory || self.no_memory).then_some(self.with_memory),
        });
        let unsaid = [Value::Null, json!([]), json!({})];
        body.as_object_mut().expect("it is an object").retain(|_, value| !unsaid.contains(value));
        // Only the older route knows runtimes, and only the newer one defaults to an image.
        let version = if self.runtime.is_some() { "v2" } else { "v3" };
        let create = async || {
            client.send_with_retry(client.request(Method::POST, &[version, "sandboxes"]).json(&body)).await
        };
        create_from(client, self.image.as_deref(), create).await
    }

    async fn source(&self, client: &Client) -> anyhow::Result<Option<Value>> {
        let snapshot = |id| json!({ "type": "snapshot", "snapshotId": id });
        Ok(if let Some(name) = &self.template {
            let reply: TemplateReply = client
                .send_with_retry(client.extension(Method::GET, &["templates", name]))
                .await
                .map_err(advise(Code::NotFound, "`forkyard template list` shows them."))?;
            Some(snapshot(reply.template.snapshot_id))
        } else if let Some(url) = &self.git {
            let password = env::var("FORKYARD_GIT_PASSWORD").ok().map(|text| text.trim().to_owned());
            let password = password.filter(|text| !text.is_empty());
            Some(
                json!({ "type": "git", "url": url, "revision": self.revision, "depth": self.depth, "password": password }),
            )
        } else if let Some(url) = &self.tarball {
            Some(json!({ "type": "tarball", "url": url }))
        } else {
            self.snapshot.clone().map(snapshot)
        })
    }

    fn policy(&self) -> Option<Value> {
        if self.allow_domain.is_empty() && self.allow_subnet.is_empty() {
            return self.deny_all.then(|| json!({ "mode": "deny-all" }));
        }
        Some(
            json!({ "allow": self.allow_domain, "subnets": { "allow": self.allow_subnet, "deny": self.deny_subnet } }),
        )
    }
}

fn distinct<'a, T>(option: &str, pairs: &'a [(String, T)]) -> anyhow::Result<BTreeMap<&'a str, &'a T>> {
    let mut map = BTreeMap::new();
    for (key, value) in pairs {
        ensure!(map.insert(key.as_str(), value).is_none(), "{option} names {key} twice");
    }
    Ok(map)
}

/// An empty one, as from an unset variable, is kept for the server to refuse: dropping it could open the network.
fn trimmed(text: &str) -> Result<String, Infallible> {
    Ok(text.trim().to_owned())
}

pub fn tag(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE")
}

fn mount(text: &str) -> anyhow::Result<(String, Mount)> {
    let (drive, path, mode) = match text.trim().split(':').collect::<Vec<_>>()[..] {
        [drive, path] | [drive, path, "rw" | "read-write"] => (drive, path, MountMode::ReadWrite),
        [drive, path, "ro" | "read-only" | "snapshot"] => (drive, path, MountMode::Snapshot),
        _ => anyhow::bail!("write DRIVE:PATH, or DRIVE:PATH:ro"),
    };
    let drive = name(drive).or(Err(anyhow::anyhow!(
        "only a drive can be mounted, by its name; `forkyard cp` copies a folder of this machine"
    )))?;
    Ok((path.to_owned(), Mount { drive, mode }))
}
