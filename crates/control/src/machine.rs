//! What a sandbox made from a runtime or an image looks like inside.

use std::collections::BTreeMap;

use forkyard_protocol::agent::Boot;
use forkyard_store::{ImageRecord, Machine, SessionRecord};

use crate::Control;
use crate::error::Result;
use crate::images::runtime_directory;

const RUNTIME_LAYOUT: &str = "legacy";
const RUNTIME_USER: &str = "vercel-sandbox";
const RUNTIME_CWD: &str = "/vercel/sandbox";

const FALLBACK_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Vite refuses a `Host` that it was not told of, and projects tell it only of Vercel's.
const VITE_HOSTS_VARIABLE: &str = "__VITE_ADDITIONAL_SERVER_ALLOWED_HOSTS";
const TRUST_STORE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Read by programs that would otherwise trust only a bundle of their own.
const TRUST_STORE_VARIABLES: [&str; 10] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

impl Control {
    /// What the agent needs to ready a session's guest. `env` is the sandbox's own.
    pub(crate) async fn boot_plan(
        &self,
        session: &SessionRecord,
        env: BTreeMap<String, String>,
    ) -> Result<Boot> {
        let machine = &session.machine;
        let first = self.first_boot(machine, self.image(&machine.image).await?, env);
        let writable = session.drives.iter().filter(|drive| drive.is_writable());
        Ok(Boot {
            layout: first.layout.filter(|_| session.source_snapshot.is_none()),
            drives: writable.map(|drive| drive.mount.path.to_string()).collect(),
            ..first
        })
    }

    /// The same for an empty disk and no drives.
    pub(crate) fn first_boot(
        &self,
        machine: &Machine,
        image: ImageRecord,
        env: BTreeMap<String, String>,
    ) -> Boot {
        let runtime = machine.runtime.as_deref();
        let preview_hosts = (VITE_HOSTS_VARIABLE.to_owned(), format!(".{}", self.config.previews.domain));
        Boot {
            layout: runtime.map(|_| RUNTIME_LAYOUT.to_owned()),
            user: default_user(machine, &image),
            cwd: machine.cwd.clone(),
            env: platform_environment(image.env, runtime)
                .into_iter()
                .chain([preview_hosts])
                .chain(env)
                .collect(),
            certificates: self.config.gateway.extra_certificates.clone(),
            gateway_certificate: machine.authority.as_ref().map(|authority| authority.certificate.clone()),
            drives: Vec::new(),
        }
    }
}

pub fn default_user(machine: &Machine, image: &ImageRecord) -> String {
    machine.runtime.as_ref().map_or(image.user.as_str(), |_| RUNTIME_USER).to_owned()
}

pub fn machine(image: &ImageRecord, name: Option<&str>, runtime: Option<&str>) -> Machine {
    Machine {
        image: image.id.clone(),
        reference: name.map(|name| format!("{name}@{}", image.digest)),
        runtime: runtime.map(str::to_owned),
        cwd: runtime.map_or_else(|| image.cwd.clone(), |_| RUNTIME_CWD.to_owned()),
        authority: None,
    }
}

/// Lays the platform's variables over the image's.
fn platform_environment(
    mut env: BTreeMap<String, String>,
    runtime: Option<&str>,
) -> BTreeMap<String, String> {
    let directory = runtime.and_then(runtime_directory);
    let front = directory.map(|directory| format!("/vercel/runtimes/{directory}/bin:")).unwrap_or_default();
    let path = format!("{front}{}:/vercel/bin", env.get("PATH").map_or(FALLBACK_PATH, String::as_str));
    env.insert("PATH".to_owned(), path);
    env.insert("NODE_USE_SYSTEM_CA".to_owned(), "1".to_owned());
    env.extend(TRUST_STORE_VARIABLES.map(|name| (name.to_owned(), TRUST_STORE.to_owned())));
    env
}
