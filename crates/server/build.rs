fn main() {
    // `include_dir!` embeds the directory but cannot tell cargo when a file is added.
    println!("cargo::rerun-if-changed=../../dashboard");
}
