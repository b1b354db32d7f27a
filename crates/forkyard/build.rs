//! Builds the keeper and the agent as static executables, for `forkyard` to carry.
//!
//! `cargo install` reads no `.cargo/config.toml`, and one build cannot link only some of its binaries
//! statically, so this runs cargo a second time.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| env::var(name).expect("cargo sets this for build scripts");
    // Windows would give the main thread 1 MiB, an eighth of what it has elsewhere.
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "msvc") {
        println!("cargo::rustc-link-arg-bins=/STACK:{}", 8 << 20);
    }
    // Other systems get only the client commands.
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return println!("cargo::rerun-if-changed=build.rs");
    }
    let target = variable("TARGET");
    // OUT_DIR is TARGET_DIR/PROFILE/build/PACKAGE/out. Every profile shares this build.
    let out = PathBuf::from(variable("OUT_DIR"));
    let directory = out.ancestors().nth(4).expect("OUT_DIR is inside the target directory").join("guest");

    let status = Command::new(variable("CARGO"))
        .args(["build", "--package", "forkyard-agent", "--package", "forkyard-keeper", "--profile", "static"])
        .args(["--target", &target, "--target-dir"])
        .arg(&directory)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be run");
    assert!(status.success(), "the keeper or the agent did not build");

    println!("cargo::rustc-env=STATIC_EXECUTABLES={}", directory.join(target).join("static").display());
    for input in [
        "../agent",
        "../escape",
        "../keeper",
        "../linux",
        "../protocol",
        "../share",
        "../../Cargo.toml",
        "../../Cargo.lock",
        "../../engines",
    ] {
        println!("cargo::rerun-if-changed={input}");
    }
}
