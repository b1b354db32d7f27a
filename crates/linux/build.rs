//! Builds `preload/`, a shared library that links to nothing, for `lib.rs` to embed.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "preload/lib.rs";

fn main() {
    let variable = |name| env::var(name).expect("cargo sets this for build scripts");
    let options = ["panic=abort", "opt-level=s", "lto=fat", "strip=symbols", "link-arg=-nostdlib"];
    let status = Command::new(variable("RUSTC"))
        .args([
            SOURCE,
            "--edition=2024",
            "--crate-type=cdylib",
            "--deny=warnings",
            "--target",
            &variable("TARGET"),
        ])
        .args(options.map(|option| format!("-C{option}")))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("gvisor.so"))
        .status()
        .expect("rustc can be run");
    assert!(status.success(), "{SOURCE} did not build");
    println!("cargo::rerun-if-changed=preload");
}
