//! `include_dir!` does not tell cargo of the directories that it embeds.

fn main() {
    println!("cargo::rerun-if-changed=../../clients/node/src");
    println!("cargo::rerun-if-changed=../../images");
}
