//! `forkyard project`.

use std::fmt::Display;

use anyhow::Context;
use bytesize::ByteSize;
use clap::{ArgGroup, Args, Subcommand};
use forkyard_wire::{Engine, Environment, Project, ProjectList, ProjectReply};
use jiff::SignedDuration;
use reqwest::Method;
use serde_json::{Map, json};

use crate::client::Client;
use crate::parse::{milliseconds, word};
use crate::reporter::Reporter;
use crate::table::table;

#[derive(Debug, Subcommand)]
pub enum ProjectCommand {
    /// Show an environment's settings, quotas and usage
    Show(ProjectSelector),
    /// Change an environment's settings and quotas
    #[command(group(ArgGroup::new("changes").required(true).multiple(true)))]
    Set {
        /// How long commands' output stays after their session ends, such as 0, 90m or 7d
        #[arg(long, group = "changes", value_name = "DURATION", value_parser = milliseconds)]
        log_retention: Option<u64>,
        /// The engine of sandboxes that name none: container, gvisor or microvm
        #[arg(long, group = "changes", value_name = "NAME", value_parser = word::<Engine>)]
        default_engine: Option<Engine>,
        /// The weakest engine that a session may start behind
        #[arg(long, group = "changes", value_name = "NAME", value_parser = word::<Engine>)]
        minimum_engine: Option<Engine>,
        /// Pause new sandboxes once nothing has used them for this long, such as 30s; 0 for never
        #[arg(long, group = "changes", value_name = "DURATION", value_parser = milliseconds)]
        default_idle_pause: Option<u64>,
        /// The most sandboxes that run at once, or `none`
        #[arg(long, group = "changes", value_name = "N", value_parser = quota)]
        running_sandboxes: Option<Quota>,
        /// The most vCPUs that they have together, or `none`
        #[arg(long, group = "changes", value_name = "N", value_parser = quota)]
        vcpus: Option<Quota>,
        /// The most creates, forks and resumes in any minute, or `none`
        #[arg(long, group = "changes", value_name = "N", value_parser = quota)]
        starts_per_minute: Option<Quota>,
        /// The most that disks, snapshots, drives, images, output and records take, such as 50GiB, or `none`
        #[arg(long, group = "changes", value_name = "SIZE", value_parser = size_quota)]
        storage: Option<Quota>,
        #[command(flatten)]
        selector: ProjectSelector,
    },
    /// Make a project, with the environments development, preview and production
    Create {
        name: String,
        /// The team, if not the key's own
        #[arg(long, value_name = "NAME")]
        team: Option<String>,
    },
    /// List the environments within the key's reach
    List,
}

/// A limit, or none.
type Quota = Option<u64>;

#[derive(Debug, Args)]
pub struct ProjectSelector {
    /// The team, if not the key's own
    #[arg(long, value_name = "NAME")]
    pub team: Option<String>,
    /// The project, if not the key's own
    #[arg(long, value_name = "NAME")]
    pub project: Option<String>,
    /// development, preview or production, if not the key's own
    #[arg(long, value_name = "NAME", value_parser = word::<Environment>)]
    pub environment: Option<Environment>,
}

impl ProjectCommand {
    pub async fn run(self, client: &Client, reporter: Reporter) -> anyhow::Result<()> {
        match self {
            Self::Show(selector) => show(reporter, &ProjectReply { project: selector.find(client).await? }),
            Self::Set {
                log_retention,
                default_engine,
                minimum_engine,
                default_idle_pause,
                running_sandboxes,
                vcpus,
                starts_per_minute,
                storage,
                selector,
            } => {
                let quotas = [
                    ("runningSandboxes", running_sandboxes),
                    ("vcpus", vcpus),
                    ("startsPerMinute", starts_per_minute),
                    ("storageBytes", storage),
                ];
                let quotas: Map<_, _> = quotas
                    .into_iter()
                    .filter_map(|(name, quota)| Some((name.to_owned(), json!(quota?))))
                    .collect();
                let body = json!({
                    "logRetention": log_retention,
                    "defaultEngine": default_engine,
                    "minimumEngine": minimum_engine,
                    "defaultIdlePause": default_idle_pause,
                    "quotas": quotas,
                });
                let id = selector.find(client).await?.id;
                show(reporter, &client.call(Method::PATCH, &["projects", id.as_ref()], Some(body)).await?)
            }
            Self::Create { name, team } => {
                let body = json!({ "name": name, "team": team });
                list(reporter, &client.call(Method::POST, &["projects"], Some(body)).await?)
            }
            Self::List => list(reporter, &client.call(Method::GET, &["projects"], None).await?),
        }
    }
}

impl ProjectSelector {
    async fn find(self, client: &Client) -> anyhow::Result<Project> {
        let ProjectReply { project: own } = client.call(Method::GET, &["project"], None).await?;
        let team = self.team.as_deref().map_or(own.team_name.as_str(), str::trim);
        let name = self.project.as_deref().map_or(own.name.as_str(), str::trim);
        let environment = self.environment.unwrap_or(own.environment);
        let ProjectList { projects } = client.call(Method::GET, &["projects"], None).await?;
        let found = projects.into_iter().find(|project| {
            project.team_name.eq_ignore_ascii_case(team)
                && project.name.eq_ignore_ascii_case(name)
                && project.environment == environment
        });
        found.with_context(|| {
            format!("this key reaches no project {team}/{name} in {environment}; see `forkyard project list`")
        })
    }
}

fn show(reporter: Reporter, reply: &ProjectReply) -> anyhow::Result<()> {
    let project = &reply.project;
    let [running, vcpus, starts, storage] = usage(project);
    let retention = SignedDuration::from_millis(project.log_retention.cast_signed());
    let idle_pause = match project.default_idle_pause {
        0 => "never".to_owned(),
        time => format!("after {:#}", SignedDuration::from_millis(time.cast_signed())),
    };
    let lines = [
        ("Project", format!("{} ({})", project.name, project.id)),
        ("Environment", project.environment.to_string()),
        ("Team", format!("{} ({})", project.team_id, project.team_name)),
        ("Running", running),
        ("vCPUs", vcpus),
        ("Starts/minute", starts),
        ("Storage", storage),
        ("Engine", format!("{} by default, {} at least", project.default_engine, project.minimum_engine)),
        ("Idle pause", idle_pause),
        ("Log retention", format!("{retention:#}")),
    ];
    reporter.result(reply, lines.map(|(label, value)| format!("{label:15}{value}")).join("\n"))
}

fn list(reporter: Reporter, reply: &ProjectList) -> anyhow::Result<()> {
    let rows = reply.projects.iter().map(|project| {
        let [running, vcpus, starts, storage] = usage(project);
        let Project { team_name, name, environment, id, .. } = project;
        [
            team_name.clone(),
            name.clone(),
            environment.to_string(),
            running,
            vcpus,
            starts,
            storage,
            id.to_string(),
        ]
    });
    reporter.result(
        reply,
        table(["TEAM", "PROJECT", "ENVIRONMENT", "RUNNING", "VCPUS", "STARTS/MINUTE", "STORAGE", "ID"], rows),
    )
}

fn usage(Project { usage, quotas, .. }: &Project) -> [String; 4] {
    [
        used_of(usage.running_sandboxes, quotas.running_sandboxes),
        used_of(usage.vcpus, quotas.vcpus),
        used_of(usage.starts_per_minute, quotas.starts_per_minute),
        used_of(ByteSize(usage.storage_bytes), quotas.storage_bytes.map(ByteSize)),
    ]
}

fn used_of(used: impl Display, quota: Option<impl Display>) -> String {
    quota.map_or_else(|| used.to_string(), |quota| format!("{used} of {quota}"))
}

fn quota(text: &str) -> Result<Quota, &'static str> {
    unless_none(text, |text| text.parse::<u32>().map(u64::from))
        .or(Err("write a whole number, or `none` for no limit"))
}

fn size_quota(text: &str) -> Result<Quota, &'static str> {
    unless_none(text, crate::parse::size(0)).or(Err("write a size such as 50GiB, or `none` for no limit"))
}

fn unless_none<E>(text: &str, parse: impl FnOnce(&str) -> Result<u64, E>) -> Result<Quota, E> {
    Some(text.trim()).filter(|text| !text.eq_ignore_ascii_case("none")).map(parse).transpose()
}
