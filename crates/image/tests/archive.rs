//! Opens archives that are built here, sound and spoiled.

#![cfg(test)]

use std::io::Write;

use aws_lc_rs::digest::{SHA256, digest};
use forkyard_image::{Archive, Extent, MAX_ENTRIES, MAX_INDEX_DEPTH, MAX_LAYERS, RunConfig};
use serde_json::{Value, json};

const ARCHITECTURE: &str = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const TAR: &str = "application/vnd.oci.image.layer.v1.tar";

#[derive(Default)]
struct Layout {
    files: Vec<(String, Vec<u8>)>,
}

impl Layout {
    fn blob(&mut self, media_type: &str, bytes: impl Into<Vec<u8>>) -> Value {
        let bytes = bytes.into();
        let hash = hex::encode(digest(&SHA256, &bytes));
        let descriptor =
            json!({"mediaType": media_type, "digest": format!("sha256:{hash}"), "size": bytes.len()});
        self.files.push((format!("blobs/sha256/{hash}"), bytes));
        descriptor
    }

    fn image(&mut self, architecture: &str, config: Value, layers: &[Value]) -> Value {
        let config = json!({"os": "linux", "architecture": architecture, "config": config});
        let config = self.blob("application/vnd.oci.image.config.v1+json", config.to_string());
        let manifest = json!({"config": config, "layers": layers});
        self.blob("application/vnd.oci.image.manifest.v1+json", manifest.to_string())
    }

    fn nest(&mut self, entries: &[Value]) -> Value {
        self.blob(INDEX, json!({"manifests": entries}).to_string())
    }

    fn finish(mut self, entries: &[Value]) -> Vec<u8> {
        self.files.insert(0, ("index.json".to_owned(), json!({"manifests": entries}).to_string().into()));
        self.tar()
    }

    fn with_layers(mut self, layers: &[Value]) -> Vec<u8> {
        let image = self.image(ARCHITECTURE, Value::Null, layers);
        self.files.reverse();
        self.finish(&[image])
    }

    fn tar(self) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for (path, bytes) in self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            tar.append_data(&mut header, path, bytes.as_slice()).unwrap();
        }
        tar.into_inner().unwrap()
    }
}

fn on(architecture: &str, mut descriptor: Value) -> Value {
    descriptor["platform"] = json!({"os": "linux", "architecture": architecture});
    descriptor
}

fn open(bytes: &[u8]) -> Result<Archive, forkyard_image::Error> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Archive::open(file)
}

#[track_caller]
fn assert_refused(bytes: &[u8], words: &str) {
    let message = open(bytes).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn this_machines_image_is_found_through_a_nested_index() {
    let mut layout = Layout::default();
    let layers = [layout.blob(TAR, "lower"), layout.blob(&format!("{TAR}+gzip"), "upper")];
    let config = json!({"User": "app", "WorkingDir": "", "Env": ["A=1", "B=x=y", "A=2"]});
    let ours = on(ARCHITECTURE, layout.image(ARCHITECTURE, config, &layers));
    let foreign = on("s390x", layout.image("s390x", Value::Null, &[]));
    let mut demanding = on(ARCHITECTURE, layout.image(ARCHITECTURE, Value::Null, &[]));
    demanding["platform"]["variant"] = json!("v9");
    let nested = layout.nest(&[foreign, demanding, ours.clone()]);
    let bytes = layout.finish(&[nested.clone(), nested]);

    let archive = open(&bytes).unwrap();
    assert_eq!(archive.digest(), ours["digest"]);
    let env = [("A", "2"), ("B", "x=y")].map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    assert_eq!(archive.config(), &RunConfig { user: Some("app".to_owned()), working_dir: None, env });
    let found = archive.layers().iter().map(|layer| {
        let [offset, size] = [layer.offset, layer.size].map(|number| usize::try_from(number).unwrap());
        &bytes[offset..offset + size]
    });
    assert_eq!(found.collect::<Vec<_>>(), [b"lower", b"upper"]);
}

#[test]
fn a_layer_that_differs_from_its_descriptor_is_refused() {
    let spoiled = |spoil: fn(&mut Layout)| {
        let mut layout = Layout::default();
        let layer = layout.blob(TAR, [7; 4096]);
        spoil(&mut layout);
        layout.with_layers(&[layer])
    };
    assert_refused(&spoiled(|layout| layout.files[0].1[9] = 0), "does not match its digest");
    assert_refused(&spoiled(|layout| layout.files[0].1.push(0)), "has 4097 bytes, not the 4096");
    assert_refused(&spoiled(|layout| layout.files.clear()), "lacks the blob sha256:");
    let whole = spoiled(|_| ());
    assert_refused(&whole[..whole.len() - 2048], "cut short");
}

#[test]
fn a_docker_archives_layers_are_checked_and_may_be_links() {
    let archive = |content: &str, layers: &[&str]| {
        let declared = format!("sha256:{}", hex::encode(digest(&SHA256, b"layer")));
        let config = json!({"os": "linux", "architecture": ARCHITECTURE, "rootfs": {"diff_ids": [declared, declared]}});
        let manifest = json!([{"Config": "config.json", "Layers": layers}]).to_string();
        let files =
            [("a/layer.tar", content), ("config.json", &config.to_string()), ("manifest.json", &manifest)];
        let mut link = tar::Header::new_gnu();
        link.set_entry_type(tar::EntryType::Symlink);
        link.set_size(0);
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_link(&mut link, "b/layer.tar", "../a/layer.tar").unwrap();
        let files = files.map(|(path, text)| (path.to_owned(), text.into())).into();
        [tar.get_ref().clone(), Layout { files }.tar()].concat()
    };
    let layers = ["a/layer.tar", "b/layer.tar"];
    let opened = open(&archive("layer", &layers)).unwrap();
    assert_eq!(opened.layers(), [Extent { offset: 1024, size: 5 }; 2]);
    assert_refused(&archive("other", &layers), "a/layer.tar does not match its digest");
    assert_refused(&archive("layer", &layers[..1]), "1 layers, not the 2");
    assert_refused(&archive("layer", &["a/layer.tar", "absent"]), "lacks the blob absent");
}

#[test]
fn other_formats_are_refused_by_name() {
    let mut layout = Layout::default();
    let layer = layout.blob(&format!("{TAR}+gzip+encrypted"), "layer");
    assert_refused(&layout.with_layers(&[layer]), "encrypted are not supported");
    assert_refused(b"\x1f\x8b\x08", "compressed with gzip");
    assert_refused(&[b'x'; 1024], "not a readable tar");
    assert_refused(b"", "no index.json");
}

#[test]
fn the_archive_must_hold_exactly_one_image_for_this_machine() {
    for labelled in [true, false] {
        let mut layout = Layout::default();
        let image = layout.image("s390x", Value::Null, &[]);
        assert_refused(&layout.finish(&[if labelled { on("s390x", image) } else { image }]), "[linux/s390x]");
    }
    let mut layout = Layout::default();
    let images = ["a", "b"].map(|user| layout.image(ARCHITECTURE, json!({"User": user}), &[]));
    assert_refused(&layout.finish(&images), "2 images");
}

#[test]
fn settings_that_no_process_could_be_given_are_refused() {
    for (config, words) in [
        (json!({"Env": ["A=1", "B"]}), "entry 2"),
        (json!({"User": "a\0"}), "User holds a NUL"),
        (json!({"Env": vec!["A=1"; 1001]}), "over 1000 entries"),
    ] {
        let mut layout = Layout::default();
        let image = layout.image(ARCHITECTURE, config, &[]);
        assert_refused(&layout.finish(&[image]), words);
    }
}

#[test]
fn counts_sizes_and_nesting_are_bounded() {
    let mut layout = Layout::default();
    let layer = layout.blob(TAR, "layer");
    assert_refused(&layout.with_layers(&vec![layer; MAX_LAYERS + 1]), "257 layers");

    let mut layout = Layout::default();
    let image = layout.image(ARCHITECTURE, Value::Null, &[]);
    let nested = (0..MAX_INDEX_DEPTH).fold(image, |inner, _| layout.nest(&[inner]));
    assert_refused(&layout.finish(&[nested]), "nested more than");

    let files = (0..=MAX_ENTRIES).map(|number| (number.to_string(), Vec::new())).collect();
    assert_refused(&Layout { files }.tar(), "entries");
    assert_refused(&Layout { files: vec![("n".repeat(30 << 20), Vec::new())] }.tar(), "headers exceed");
    assert_refused(&Layout::default().finish(&[json!(" ".repeat(5 << 20))]), "index.json is larger");
}
