//! `forkyard image`.

mod docker_config;
mod pull;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{
    AliasRequest, Image, ImageList, ImageReply, Login, RegistryLoginList, RegistryLoginReply,
    check_image_name, registry_name,
};
use include_dir::{Dir, include_dir};
use reqwest::{Body, Method};
use tokio_util::io::ReaderStream;

pub use self::pull::create_from;

use crate::client::Client;
use crate::input::read_piped;
use crate::recipe::Recipes;
use crate::reporter::{Reporter, notice, progress};
use crate::table::{table, time};

static RECIPES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../images");

/// Those that `images/build` knows.
const RECIPE_NAMES: [&str; 8] =
    ["default", "node22", "node24", "node26", "python3.13", "python3.14", "agents", "al2023"];
const CHUNK_BYTES: usize = 1024 * 1024;

#[derive(Debug, Subcommand)]
pub enum ImageCommand {
    /// Pull an image from a registry for this project, with your Docker login if you have one
    Pull {
        /// HOST/REPOSITORY:TAG or HOST/REPOSITORY@sha256:DIGEST. Without a host it is Docker Hub's
        reference: String,
    },
    /// Build an image from a recipe that this program carries, and import it (as root)
    Build {
        #[arg(value_parser = RECIPE_NAMES)]
        name: String,
    },
    /// Import an OCI or Docker archive under a name, for every project
    Import { name: String, file: PathBuf },
    /// Point a name at an image that is on the server, for every project
    Alias { name: String, image: String },
    /// List the images
    #[command(visible_alias = "ls")]
    List,
    /// Remove a name. Its image goes once no other name, sandbox or snapshot has it
    #[command(visible_alias = "delete")]
    Rm { name: String },
    /// Store a login that all of the project's pulls from a registry use
    Login {
        /// HOST or HOST:PORT
        registry: String,
        /// The password is read from standard input [default: your Docker login]
        #[arg(short, long)]
        username: Option<String>,
    },
    /// List the project's logins, without their passwords
    Logins,
    /// Delete the project's login to a registry
    Logout { registry: String },
}

impl ImageCommand {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        ensure!(
            cfg!(target_os = "linux") || !matches!(self, Self::Build { .. }),
            "this command needs Linux; run it on the server, or use `forkyard image pull`"
        );
        let client = Client::from_environment()?;
        // Asked first in every case, so that a wrong address or key shows before any long work.
        let list: ImageList = client.send(client.extension(Method::GET, &["images"])).await?;
        let (done, reply) = match self {
            Self::List => return reporter.result(&list, image_table(&list.images)),
            Self::Login { registry, username } => {
                return log_in(&client, reporter, &registry, username).await;
            }
            Self::Logins => return list_logins(&client, reporter).await,
            Self::Logout { registry } => return log_out(&client, reporter, &registry).await,
            Self::Pull { reference } => ("Pulled", pull::pull(&client, &reference).await?),
            Self::Import { name, file } => ("Imported", import(&client, &name, &file).await?),
            Self::Build { name } => {
                let recipes = Recipes::write_out(&RECIPES)?;
                let archive = recipes.directory().join("image.tar");
                recipes.build(&[archive.as_ref(), name.as_ref()])?;
                ("Imported", import(&client, &name, &archive).await?)
            }
            Self::Alias { name, image } => {
                check_image_name("name", &name)?;
                let naming = client.extension(Method::PUT, &["image-aliases", &name]);
                ("Named", client.send(naming.json(&AliasRequest { image })).await?)
            }
            Self::Rm { name } => ("Removed", remove(&client, &list.images, &name).await?),
        };
        reporter.result(&reply, format_args!("{done} {} ({}).", reply.image.name, reply.image.digest))
    }
}

async fn import(client: &Client, name: &str, path: &Path) -> anyhow::Result<ImageReply> {
    check_image_name("name", name)?;
    let file =
        tokio::fs::File::open(path).await.with_context(|| format!("could not open {}", path.display()))?;
    let metadata = file.metadata().await?;
    ensure!(!metadata.is_dir(), "{} is a directory; give an OCI archive or a Docker archive", path.display());
    let progress = progress("Importing {wide_bar} {binary_bytes}/{binary_total_bytes}");
    progress.set_length(metadata.len());
    let body = Body::wrap_stream(ReaderStream::with_capacity(progress.wrap_async_read(file), CHUNK_BYTES));
    let reply = client.send(client.extension(Method::PUT, &["images", name]).body(body)).await;
    progress.finish_and_clear();
    reply
}

/// Of two images that are listed under one name, the project's own goes first, since that affects fewer.
async fn remove(client: &Client, images: &[Image], name: &str) -> anyhow::Result<ImageReply> {
    check_image_name("name", name)?;
    let listed = images.iter().rfind(|image| image.name == name.strip_suffix(":latest").unwrap_or(name));
    let kind = if listed.is_none_or(|image| image.pulled) { "pulled-images" } else { "images" };
    client.send(client.extension(Method::DELETE, &[kind, name])).await
}

fn image_table(images: &[Image]) -> String {
    if images.is_empty() {
        return "There are no images yet. Run `forkyard image build default`.".to_owned();
    }
    let rows = images.iter().map(|image| {
        let scope = if image.pulled { "this project" } else { "all projects" };
        [image.name.clone(), scope.to_owned(), ByteSize(image.size_bytes).to_string(), image.digest.clone()]
    });
    table(["NAME", "FOR", "SIZE", "DIGEST"], rows)
}

async fn log_in(
    client: &Client,
    reporter: Reporter,
    registry: &str,
    username: Option<String>,
) -> anyhow::Result<()> {
    let registry = registry_name("registry", registry)?;
    let how = format!(r#"echo "$PASSWORD" | forkyard image login {registry} --username NAME"#);
    let login = match username {
        Some(username) => Login { username, password: read_piped("password", &how)? },
        None => docker_config::find_login(&registry)?
            .with_context(|| format!("Docker has no login for {registry}; give one, as in: {how}"))?,
    };
    let reply: RegistryLoginReply =
        client.send(client.extension(Method::PUT, &["registry-logins", &registry]).json(&login)).await?;
    if let Some(expiry) = reply.login.expires_at {
        let advice = "store a new one before then, or use a password that lasts";
        notice(
            "warning",
            format_args!("this login expires by {}, and pulls then fail; {advice}", time(expiry)),
        );
    }
    reporter.result(&reply, format_args!("The project now pulls from {registry} as {}.", login.username))
}

async fn list_logins(client: &Client, reporter: Reporter) -> anyhow::Result<()> {
    let reply: RegistryLoginList = client.send(client.extension(Method::GET, &["registry-logins"])).await?;
    let rows = reply.logins.iter().map(|login| {
        [
            login.registry.clone(),
            login.username.clone(),
            time(login.updated_at),
            login.expires_at.map(time).unwrap_or_default(),
        ]
    });
    reporter.result(&reply, table(["REGISTRY", "USERNAME", "UPDATED", "EXPIRES"], rows))
}

async fn log_out(client: &Client, reporter: Reporter, registry: &str) -> anyhow::Result<()> {
    let registry = registry_name("registry", registry)?;
    let reply: RegistryLoginReply =
        client.send(client.extension(Method::DELETE, &["registry-logins", &registry])).await?;
    reporter.result(&reply, format_args!("The login for {registry} is deleted."))
}
