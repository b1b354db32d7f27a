//! Vercel's runtimes and image names, and what a sandbox made from each looks like inside.

use std::collections::BTreeMap;

use forkyard_protocol::agent::Boot;
use forkyard_store::{ImageName, ImageRecord, Machine, SessionRecord};
use forkyard_wire::{ApiError, Code};

use crate::Control;
use crate::error::{During, Result, refuse};

const DEFAULT_IMAGE: &str = "default";
/// Vercel's registry, whose name may stand before an image's.
const REGISTRY: &str = "vcr.vercel.com/";

/// The runtimes that the default image provides, each with its directory under `/vercel/runtimes`.
const RUNTIMES: [(&str, &str); 2] = [("node24", "node24"), ("python3.13", "python")];

/// The managed images that the default image stands in for, and the runtime whose layout each has.
const ALIASES: [(&str, Option<&str>); 6] = [
    ("vercel/sandbox/universal", None),
    ("vercel/sandbox/ubuntu", None),
    ("vercel/sandbox/node:24", None),
    ("vercel/sandbox/python:3.13", None),
    ("vercel/sandbox/node:al-24", Some("node24")),
    ("vercel/sandbox/python:al-3.13.1", Some("python3.13")),
];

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
    pub(crate) async fn machine_of_runtime(&self, runtime: &str) -> Result<Machine> {
        if !RUNTIMES.iter().any(|(known, _)| *known == runtime) {
            let known = RUNTIMES.map(|(known, _)| known).join(" and ");
            let problem =
                format_args!("this server has {known}, not '{runtime}'; other images go in `image`");
            return Err(ApiError::invalid("runtime", problem).into());
        }
        Ok(machine(&self.image_named(DEFAULT_IMAGE).await?, None, Some(runtime)))
    }

    pub(crate) async fn machine_of_image(&self, reference: &str) -> Result<Machine> {
        let reference = reference.strip_prefix(REGISTRY).unwrap_or(reference);
        let (name, digest) =
            reference.split_once('@').map_or((reference, None), |(name, digest)| (name, Some(digest)));
        let name = without_default_tag(name);
        let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
        let image = match digest {
            Some(digest) => self.store.image_with_digest(digest).await?.ok_or_else(|| {
                Code::NotFound.because(format_args!("No `image` has the digest of '{reference}'."))
            })?,
            None => self.image_named(if alias.is_some() { DEFAULT_IMAGE } else { name }).await?,
        };
        Ok(machine(&image, Some(name), alias.and_then(|(_, runtime)| *runtime)))
    }

    async fn image_named(&self, name: &str) -> Result<ImageRecord> {
        match self.store.get::<ImageName>(name).await? {
            Some(named) => self.image(&named.image).await,
            None if name == DEFAULT_IMAGE => {
                refuse(Code::NotFound, "There is no default `image` yet. Run `forkyard image build default`.")
            }
            None => refuse(
                Code::NotFound,
                format_args!("There is no `image` '{name}'. Add one with `forkyard image import NAME FILE`."),
            ),
        }
    }

    pub(crate) async fn image(&self, id: &forkyard_wire::ImageId) -> Result<ImageRecord> {
        self.store.get(id).await?.ok_or("its record is missing").during("find the image")
    }

    /// What the agent needs to ready a guest. `env` is the sandbox's own.
    pub(crate) async fn boot_plan(
        &self,
        session: &SessionRecord,
        env: BTreeMap<String, String>,
    ) -> Result<Boot> {
        let (machine, fresh) = (&session.machine, session.source_snapshot.is_none());
        let writable = session.drives.iter().filter(|drive| drive.is_writable());
        let image = self.image(&machine.image).await?;
        let runtime = machine.runtime.as_deref();
        let preview_hosts = (VITE_HOSTS_VARIABLE.to_owned(), format!(".{}", self.config.previews.domain));
        Ok(Boot {
            layout: runtime.filter(|_| fresh).map(|_| RUNTIME_LAYOUT.to_owned()),
            user: default_user(machine, &image),
            cwd: machine.cwd.clone(),
            env: platform_environment(image.env, runtime)
                .into_iter()
                .chain([preview_hosts])
                .chain(env)
                .collect(),
            certificates: self.config.gateway.extra_certificates.clone(),
            gateway_certificate: machine.authority.as_ref().map(|authority| authority.certificate.clone()),
            drives: writable.map(|drive| drive.mount.path.to_string()).collect(),
        })
    }
}

pub fn default_user(machine: &Machine, image: &ImageRecord) -> String {
    machine.runtime.as_ref().map_or(image.user.as_str(), |_| RUNTIME_USER).to_owned()
}

pub fn without_default_tag(name: &str) -> &str {
    name.strip_suffix(":latest").unwrap_or(name)
}

fn machine(image: &ImageRecord, name: Option<&str>, runtime: Option<&str>) -> Machine {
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
    let runtime = RUNTIMES.iter().find(|(known, _)| Some(*known) == runtime);
    let front =
        runtime.map(|(_, directory)| format!("/vercel/runtimes/{directory}/bin:")).unwrap_or_default();
    let path = format!("{front}{}:/vercel/bin", env.get("PATH").map_or(FALLBACK_PATH, String::as_str));
    env.insert("PATH".to_owned(), path);
    env.insert("NODE_USE_SYSTEM_CA".to_owned(), "1".to_owned());
    env.extend(TRUST_STORE_VARIABLES.map(|name| (name.to_owned(), TRUST_STORE.to_owned())));
    env
}
