//! Writes an OCI archive around one uncompressed layer, which the caller streams.

use aws_lc_rs::digest::{self, Context, SHA256};
use serde_json::{Value, json};
use tar::Header;

use crate::ARCHITECTURE;
use crate::RunConfig;

const BLOCK_BYTES: usize = 512;
/// An imported image's own command is not kept, and `podman run` needs one.
const COMMAND: &str = "/bin/sh";

/// Takes the size and digest of a layer as it passes.
pub struct Tally {
    hash: Context,
    size: u64,
}

impl Default for Tally {
    fn default() -> Self {
        Self { hash: Context::new(&SHA256), size: 0 }
    }
}

impl std::fmt::Debug for Tally {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Tally").field("size", &self.size).finish_non_exhaustive()
    }
}

impl Tally {
    pub fn add(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn finish(self) -> Blob {
        Blob { hash: hex::encode(self.hash.finish()), size: self.size }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    /// Its SHA-256, in hexadecimal.
    pub hash: String,
    pub size: u64,
}

impl Blob {
    pub(crate) fn digest(&self) -> String {
        format!("sha256:{}", self.hash)
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.hash)
    }

    fn descriptor(&self, media: &str) -> Value {
        json!({ "mediaType": media_type(media), "digest": self.digest(), "size": self.size })
    }
}

/// What goes before and after the layer. The index comes last, so an archive that is cut short has none.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
}

impl Envelope {
    /// `reference` is the name that the image is loaded under.
    pub fn new(layer: &Blob, config: &RunConfig, reference: &str) -> Self {
        let mut tail = vec![0; padding(layer.size)];
        let descriptor = layer.descriptor("layer.v1.tar");
        let env: Vec<_> = config.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let config = json!({
            "architecture": ARCHITECTURE,
            "os": "linux",
            "config": { "User": config.user, "WorkingDir": config.working_dir, "Env": env, "Cmd": [COMMAND] },
            "rootfs": { "type": "layers", "diff_ids": [descriptor["digest"]] },
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type("manifest.v1+json"),
            "config": append_blob(&mut tail, &config).descriptor("config.v1+json"),
            "layers": [descriptor],
        });
        let mut manifest = append_blob(&mut tail, &manifest).descriptor("manifest.v1+json");
        manifest["annotations"] = json!({ "org.opencontainers.image.ref.name": reference });
        append(&mut tail, "oci-layout", &json!({ "imageLayoutVersion": "1.0.0" }).to_string());
        append(&mut tail, "index.json", &json!({ "schemaVersion": 2, "manifests": [manifest] }).to_string());
        tail.extend([0; 2 * BLOCK_BYTES]);
        Self { head: header(&layer.path(), layer.size).to_vec(), tail }
    }
}

fn media_type(name: &str) -> String {
    format!("application/vnd.oci.image.{name}")
}

fn append_blob(archive: &mut Vec<u8>, document: &Value) -> Blob {
    let text = document.to_string();
    let blob = Blob { hash: hex::encode(digest::digest(&SHA256, text.as_bytes())), size: text.len() as u64 };
    append(archive, &blob.path(), &text);
    blob
}

fn append(archive: &mut Vec<u8>, path: &str, text: &str) {
    let size = text.len() as u64;
    archive.extend([&header(path, size), text.as_bytes(), &vec![0; padding(size)]].concat());
}

fn header(path: &str, size: u64) -> [u8; BLOCK_BYTES] {
    let mut header = Header::new_gnu();
    header.set_path(path).expect("a blob's path fits a header");
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header.set_cksum();
    *header.as_bytes()
}

fn padding(size: u64) -> usize {
    usize::try_from(size.next_multiple_of(BLOCK_BYTES as u64) - size).expect("it is less than a block")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::{Archive, Extent};

    #[test]
    fn an_export_opens_as_an_archive_only_when_it_is_whole() {
        let layer = [7; 700];
        let mut tally = Tally::default();
        layer.chunks(300).for_each(|chunk| tally.add(chunk));
        let env = [("A".to_owned(), "b=\"c\"\n".to_owned())].into();
        let config = RunConfig { user: Some("dev".to_owned()), working_dir: Some("/app".to_owned()), env };
        let Envelope { head, tail } = Envelope::new(&tally.finish(), &config, "localhost/forkyard:test");

        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[&head[..], &layer].concat()).unwrap();
        assert!(Archive::open(file.try_clone().unwrap()).is_err());
        std::os::unix::fs::FileExt::write_all_at(&file, &tail, 512 + 700).unwrap();
        let archive = Archive::open(file).unwrap();
        assert_eq!(*archive.config(), config);
        assert_eq!(archive.layers(), [Extent { offset: 512, size: 700 }]);
    }
}
