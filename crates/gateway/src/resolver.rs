//! The host's resolver, which follows its settings as they change.

use std::fs;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use hickory_resolver::config::{LookupIpStrategy, ResolverConfig, ResolverOpts};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::{TokioResolver, system_conf};

use crate::lock;

/// Answers that are kept for all sandboxes together. A guest can make each one 64 KiB long.
const CACHED_ANSWERS: u64 = 1024;
const FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
/// The files are looked at no more often. The keeper itself renews them only once a second.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// When each of the files was last changed, if it exists.
type Changes = [Option<SystemTime>; 2];

#[derive(Debug)]
pub struct HostResolver(Mutex<(Instant, Changes, TokioResolver)>);

impl HostResolver {
    pub fn new() -> Result<Self, NetError> {
        Ok(Self(Mutex::new((Instant::now(), changes(), build()?))))
    }

    /// Keeps the last one if the new settings cannot be used.
    pub fn current(&self) -> TokioResolver {
        let (checked, seen, resolver) = &mut *lock(&self.0);
        if checked.elapsed() < CHECK_INTERVAL {
            return resolver.clone();
        }
        *checked = Instant::now();
        let now = changes();
        if std::mem::replace(seen, now) != now {
            match build() {
                Ok(new) => *resolver = new,
                Err(error) => tracing::warn!(%error, "cannot use the host's new resolver settings"),
            }
        }
        resolver.clone()
    }
}

fn changes() -> Changes {
    FILES.map(|file| fs::metadata(file).and_then(|metadata| metadata.modified()).ok())
}

/// A resolver with the host's `/etc/resolv.conf` and `/etc/hosts`. Without name servers it has only the latter.
fn build() -> Result<TokioResolver, NetError> {
    let (config, mut options) = system_conf::read_system_conf().unwrap_or_else(|error| {
        tracing::warn!(%error, "/etc/resolv.conf names no server, so sandboxes can look up only /etc/hosts");
        (ResolverConfig::from_name_servers(Vec::new()), ResolverOpts::default())
    });
    options.cache_size = CACHED_ANSWERS;
    options.ip_strategy = LookupIpStrategy::Ipv4thenIpv6;
    TokioResolver::builder_with_config(config, TokioRuntimeProvider::default()).with_options(options).build()
}
