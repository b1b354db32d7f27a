//! The settings that make a server a node of a cluster.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::{Args, ValueEnum, value_parser};
use forkyard_cli::parse::size;
use forkyard_cluster::{Bucket, ClusterAccess, ClusterKey, NodeConfig};
use forkyard_gateway::GatewayConfig;
use forkyard_store::Address as DatabaseAddress;
use forkyard_wire::NodeId;
use url::Url;

use super::durations::milliseconds;

/// With the uploads that follow, it fits in the 90 s that systemd gives a unit by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterSettings {
    /// Be a node of the cluster in this PostgreSQL database, such as postgres://USER:PASSWORD@HOST/forkyard
    #[arg(long, env = "FORKYARD_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
    /// Where the cluster keeps its files, as s3://BUCKET/PREFIX. Credentials come from the AWS_ variables
    #[arg(long, env = "FORKYARD_BUCKET", value_name = "URL", value_parser = bucket)]
    bucket: Option<Url>,
    /// The S3 server, if it is not Amazon's
    #[arg(long, env = "FORKYARD_S3_ENDPOINT", value_name = "URL")]
    s3_endpoint: Option<Url>,
    /// A file with the secret that all the nodes share, such as the output of `openssl rand -hex 32`
    #[arg(long, env = "FORKYARD_CLUSTER_KEY", value_name = "FILE")]
    cluster_key: Option<PathBuf>,
    /// The address at which the other nodes reach this one
    #[arg(long, env = "FORKYARD_CLUSTER_LISTEN", value_name = "ADDR")]
    cluster_listen: Option<SocketAddr>,
    /// How long a node may be silent before its sandboxes are given up
    #[arg(long, env = "FORKYARD_LEASE", value_name = "DURATION", default_value = "30s", value_parser = milliseconds)]
    lease: u64,
    /// How many running sandboxes make this node full, for placement and autoscaling
    #[arg(long, env = "FORKYARD_NODE_CAPACITY", value_name = "N", default_value = "1000", value_parser = value_parser!(u32).range(1..))]
    node_capacity: u32,
    /// The most that this node's copies of images, snapshots, drives and output take, unless they are in use
    #[arg(long, env = "FORKYARD_CACHE_BUDGET", value_name = "SIZE", default_value = "64GiB", value_parser = size(0))]
    cache_budget: u64,
    /// Where a snapshot must be before a stop or a checkpoint answers
    #[arg(
        long,
        env = "FORKYARD_STOP_WAITS_FOR",
        value_name = "PLACE",
        default_value = "bucket",
        ignore_case = true
    )]
    stop_waits_for: StopDurability,
    /// How long busy sandboxes get to finish when a signal drains the node [default: 30s]
    #[arg(long, env = "FORKYARD_DRAIN_TIMEOUT", value_name = "DURATION", value_parser = milliseconds)]
    drain_timeout: Option<u64>,
    /// Let a restored database take the bucket over from its original. The refusal names the value
    #[arg(long, env = "FORKYARD_ADOPT_BUCKET", value_name = "GENERATION")]
    adopt_bucket: Option<String>,
    /// Lose the files that are pinned to this node, which has left and will not return
    #[arg(long, env = "FORKYARD_GIVE_UP_NODE", value_name = "NODE", value_delimiter = ',')]
    give_up_node: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum StopDurability {
    Disk,
    Bucket,
}

impl ClusterSettings {
    /// Refuses settings that are half a cluster's.
    pub fn is_cluster(&self) -> anyhow::Result<bool> {
        let needed = [
            ("--database-url", self.database_url.is_some()),
            ("--bucket", self.bucket.is_some()),
            ("--cluster-key", self.cluster_key.is_some()),
        ];
        let missing: Vec<_> = needed.iter().filter(|(_, given)| !given).map(|(flag, _)| *flag).collect();
        let is_single =
            missing.len() == needed.len() && self.cluster_listen.is_none() && self.drain_timeout.is_none();
        ensure!(is_single || missing.is_empty(), "a cluster also needs {}", missing.join(" and "));
        Ok(!is_single)
    }

    pub fn listen(&self) -> anyhow::Result<SocketAddr> {
        let address = self.cluster_listen.context("a node also needs --cluster-listen")?;
        ensure!(
            !address.ip().is_unspecified(),
            "--cluster-listen is told to the other nodes, so it cannot be {}",
            address.ip()
        );
        Ok(address)
    }

    /// Absent for a single server, which has nowhere to drain to.
    pub fn drain_timeout(&self) -> Option<Duration> {
        self.database_url.as_ref().map(|_| self.drain_timeout.map_or(DRAIN_TIMEOUT, Duration::from_millis))
    }

    /// `address` is the link listener's, whose port may have been chosen only now.
    pub fn node(&self, address: SocketAddr) -> NodeConfig {
        NodeConfig {
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            address,
            lease: Duration::from_millis(self.lease),
            capacity: self.node_capacity,
            cache_budget: self.cache_budget,
            stops_wait: self.stop_waits_for == StopDurability::Bucket,
            adopt_bucket: self.adopt_bucket.clone(),
            give_up_nodes: self.give_up_node.clone(),
        }
    }

    /// Reads the key's file, which belongs to root.
    pub fn access(&self, gateway: &GatewayConfig) -> anyhow::Result<ClusterAccess> {
        let given = self.database_url.as_ref().zip(self.bucket.as_ref()).zip(self.cluster_key.as_ref());
        let ((url, bucket), file) =
            given.context("a cluster needs --database-url, --bucket and --cluster-key")?;
        let key = fs::read_to_string(file)
            .with_context(|| format!("could not read --cluster-key {}", file.display()))?;
        let short =
            || anyhow!("{} must hold at least {} characters", file.display(), ClusterKey::MIN_CHARACTERS);
        Ok(ClusterAccess {
            database: DatabaseAddress::new(url.trim(), gateway.client_tls())
                .context("could not use --database-url")?,
            bucket: Bucket::new(bucket, self.s3_endpoint.as_ref(), &gateway.extra_certificates)?,
            key: ClusterKey::new(&key).ok_or_else(short)?,
        })
    }
}

fn bucket(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        url.scheme() == "s3" && url.has_host() && url.authority() == url.host_str().unwrap_or_default()
    };
    text.trim().parse().ok().filter(is_plain).ok_or("write s3://BUCKET or s3://BUCKET/PREFIX")
}
