fn main() {
    // `sqlx::migrate!` embeds the directory but cannot tell cargo when a file is added.
    println!("cargo::rerun-if-changed=migrations");
}
