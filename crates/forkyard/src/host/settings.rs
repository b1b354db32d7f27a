//! The server's settings. A flag beats a `FORKYARD_*` variable, which beats the file.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use clap::{ArgMatches, Args, ValueEnum, value_parser};
use forkyard_cli::parse::size;
use forkyard_keeper::Ceilings;
use forkyard_model::MAX_IMAGE_BYTES;
use forkyard_sandbox::SandboxLimits;
use toml::{Table, Value};

use super::cluster_settings::ClusterSettings;
use super::durations::{milliseconds, period};
use super::egress_settings::EgressSettings;
use super::engine::EngineSettings;
use super::ingress::IngressSettings;
use super::oidc::OidcSettings;
use super::wiring::ServiceConfig;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/forkyard";
const MIB: u64 = 1 << 20;

#[derive(Debug, Args)]
pub struct Settings {
    /// A TOML file of the settings below, such as `max-vcpus = 8`
    #[arg(long, env = "FORKYARD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the pool, the records and the first key are kept
    #[arg(long, env = "FORKYARD_DATA_DIR", value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,
    /// The address of the API
    #[arg(long, env = "FORKYARD_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7440")]
    pub listen: SocketAddr,
    /// An address at which anyone can read /metrics, for Prometheus
    #[arg(long, env = "FORKYARD_METRICS_LISTEN", value_name = "ADDR")]
    pub metrics_listen: Option<SocketAddr>,
    /// An OpenTelemetry collector to send traces to, such as http://localhost:4318 [default: by the OTEL_* variables]
    #[arg(long, env = "FORKYARD_OTLP_ENDPOINT", value_name = "URL")]
    pub otlp_endpoint: Option<reqwest::Url>,
    #[command(flatten)]
    pub ingress: IngressSettings,
    /// A sandbox's memory is this for each of its vCPUs
    #[arg(long, env = "FORKYARD_MEMORY_PER_VCPU", value_name = "SIZE", default_value = "2GiB", value_parser = size(16 * MIB))]
    memory_per_vcpu: u64,
    /// The most vCPUs that a sandbox may ask for
    #[arg(long, env = "FORKYARD_MAX_VCPUS", value_name = "N", default_value = "32", value_parser = value_parser!(u32).range(1..=1024))]
    max_vcpus: u32,
    /// The most processes and threads in a sandbox
    #[arg(long, env = "FORKYARD_MAX_PROCESSES", value_name = "N", default_value = "4096", value_parser = value_parser!(u32).range(8..=1_000_000))]
    max_processes: u32,
    /// The most that a sandbox may add to its image
    #[arg(long, env = "FORKYARD_DISK_LIMIT", value_name = "SIZE", default_value = "64GiB", value_parser = size(16 * MIB))]
    disk_limit: u64,
    /// The largest drive. A drive's default size is 1 TiB, or this if it is less
    #[arg(long, env = "FORKYARD_DRIVE_LIMIT", value_name = "SIZE", default_value = "16TiB", value_parser = size(MIB))]
    drive_limit: u64,
    /// The most output that is kept for a session
    #[arg(long, env = "FORKYARD_OUTPUT_LIMIT", value_name = "SIZE", default_value = "2GiB", value_parser = size(0))]
    output_limit: u64,
    /// The most that one upload or tarball may unpack to
    #[arg(long, env = "FORKYARD_UPLOAD_LIMIT", value_name = "SIZE", default_value = "8GiB", value_parser = size(4096))]
    upload_limit: u64,
    /// The most that the images which one project pulls may unpack to, together
    #[arg(long, env = "FORKYARD_PULL_LIMIT", value_name = "SIZE", default_value = "64GiB", value_parser = size(0))]
    pull_limit: u64,
    /// The longest session, extensions included
    #[arg(long, env = "FORKYARD_MAX_TIMEOUT", value_name = "DURATION", default_value = "24h", value_parser = milliseconds)]
    max_timeout: u64,
    /// The free space that the pool and the output leave on the host's disk
    #[arg(long, env = "FORKYARD_HOST_RESERVE", value_name = "SIZE", default_value = "2GiB", value_parser = size(0))]
    pub host_reserve: u64,
    /// How long the audit log keeps an entry. Lowering it shortens the life of new entries only
    #[arg(long, env = "FORKYARD_AUDIT_RETENTION", value_name = "DURATION", default_value = "90d", value_parser = period)]
    audit_retention: u64,
    /// How long events and their deliveries are kept
    #[arg(long, env = "FORKYARD_EVENT_RETENTION", value_name = "DURATION", default_value = "7d", value_parser = period)]
    event_retention: u64,
    /// The wait before each retry of a webhook's delivery
    #[arg(long, env = "FORKYARD_WEBHOOK_RETRIES", value_name = "DURATIONS", default_value = "5s,1m,5m,30m,2h,5h,10h", value_delimiter = ',', value_parser = period)]
    webhook_retries: Vec<u64>,
    /// How many sandboxes are started in advance, or 0 for none
    #[arg(long, env = "FORKYARD_PREPARED", value_name = "N", default_value = "4", value_parser = value_parser!(u16).range(0..=1000))]
    prepared: u16,
    /// The most memory that those take together
    #[arg(long, env = "FORKYARD_PREPARED_MEMORY", value_name = "SIZE", default_value = "256MiB", value_parser = size(0))]
    prepared_memory: u64,
    /// How many containers are started in advance without files, for forks, resumes and other creates
    #[arg(long, env = "FORKYARD_STANDBYS", value_name = "N", default_value = "8", value_parser = value_parser!(u16).range(0..=1000))]
    standbys: u16,
    /// What becomes of a paused sandbox's memory: `keep` it, or move it to the host's `swap`, which should be encrypted
    #[arg(
        long,
        env = "FORKYARD_PAUSED_MEMORY",
        value_name = "WHERE",
        default_value = "keep",
        ignore_case = true,
        hide_possible_values = true
    )]
    paused_memory: PausedMemory,
    #[command(flatten)]
    pub engines: EngineSettings,
    #[command(flatten)]
    oidc: OidcSettings,
    #[command(flatten)]
    egress: EgressSettings,
    #[command(flatten)]
    pub cluster: ClusterSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum PausedMemory {
    Keep,
    Swap,
}

impl Settings {
    /// What the keeper allows, whatever the server asks of it.
    pub fn ceilings(&self) -> Ceilings {
        Ceilings {
            vcpus: self.max_vcpus,
            memory_per_vcpu: self.memory_per_vcpu,
            processes: self.max_processes,
            disk_bytes: self.disk_limit,
            drive_bytes: self.drive_limit,
            image_bytes: MAX_IMAGE_BYTES,
            swap: self.paused_memory == PausedMemory::Swap,
        }
    }

    /// The addresses are those of the listeners, whose ports may have been chosen only now.
    pub fn config(&self, api: SocketAddr, previews: SocketAddr) -> anyhow::Result<ServiceConfig> {
        Ok(ServiceConfig {
            gateway: self.egress.gateway()?,
            issuer: self.egress.issuer(self.ingress.public_url().unwrap_or(&self.ingress.url(api))),
            limits: SandboxLimits {
                memory_per_vcpu: self.memory_per_vcpu,
                max_vcpus: self.max_vcpus,
                max_timeout_ms: self.max_timeout,
            },
            max_processes: self.max_processes,
            disk_limit: self.disk_limit,
            drive_limit: self.drive_limit,
            output_limit: self.output_limit,
            upload_limit: self.upload_limit,
            pull_limit: self.pull_limit,
            prepared: self.prepared,
            prepared_memory: self.prepared_memory,
            standbys: self.standbys,
            swaps_paused: self.ceilings().swap,
            host_reserve: self.host_reserve,
            audit_retention: self.audit_retention,
            event_retention: self.event_retention,
            webhook_retries: self.webhook_retries.clone(),
            issuers: self.oidc.issuers()?,
            previews: self.ingress.preview_origin(previews.port()),
        })
    }
}

/// If the subcommand names a file of settings, parses the command line again with the file's values as
/// defaults, so that each setting has one definition and one parser.
pub fn apply_settings_file(cli: fn() -> clap::Command, matches: ArgMatches) -> anyhow::Result<ArgMatches> {
    let Some((name, arguments)) = matches.subcommand() else { return Ok(matches) };
    let Ok(Some(file)) = arguments.try_get_one::<PathBuf>("config") else { return Ok(matches) };
    let reparse = || {
        let table: Table = fs::read_to_string(file)?.parse()?;
        let mut cli = cli();
        let command = cli.find_subcommand_mut(name).context("a subcommand is missing")?;
        *command = table
            .iter()
            .try_fold(command.clone(), |command, (key, value)| set_default(command, key, value))?;
        cli.try_get_matches().map_err(|error| anyhow!("{}", first_line(&error)))
    };
    reparse().with_context(|| format!("could not use the settings in {}", file.display()))
}

fn set_default(command: clap::Command, key: &str, value: &Value) -> anyhow::Result<clap::Command> {
    let id = key.to_ascii_lowercase().replace('-', "_");
    let argument = command.get_arguments().find(|argument| {
        argument.get_id() == &id && !["config", "abandon", "delete_unknown"].contains(&id.as_str())
    });
    let is_list =
        argument.with_context(|| format!("there is no setting `{key}`"))?.get_value_delimiter().is_some();
    let values = match value {
        Value::Array(values) if is_list => values.as_slice(),
        single => std::slice::from_ref(single),
    };
    let texts = values.iter().map(|value| match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Integer(number) => Ok(number.to_string()),
        other => bail!("`{key}` takes text or a whole number, not {}", other.type_str()),
    });
    let texts: Vec<_> = texts.collect::<anyhow::Result<_>>()?;
    Ok(command.mut_arg(id, |argument| argument.default_values(texts)))
}

fn first_line(error: &clap::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
}
