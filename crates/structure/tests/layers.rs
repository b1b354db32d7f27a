//! No service knows the API's types or the cluster, and the client commands know nothing of the server.

use std::fs;
use std::path::Path;

/// Those of our own crates that a crate depends on.
fn dependencies(name: &str) -> Vec<String> {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name).join("Cargo.toml");
    let manifest: toml::Table = fs::read_to_string(manifest).expect("a manifest").parse().expect("TOML");
    let all = manifest["dependencies"].as_table().expect("dependencies").keys();
    all.filter_map(|dependency| dependency.strip_prefix("forkyard-")).map(str::to_owned).collect()
}

fn uses(name: &str, other: &str) -> bool {
    dependencies(name).iter().any(|dependency| dependency == other || uses(dependency, other))
}

#[test]
fn no_service_knows_the_wire_types() {
    assert!(uses("server", "wire"));
    for service in ["runtime", "storage", "tenancy", "sandbox", "inspect", "cluster"] {
        assert!(!uses(service, "wire"), "{service} depends on wire");
    }
}

#[test]
fn neither_the_routes_nor_what_they_call_know_the_cluster() {
    assert!(uses("server", "runtime") && !uses("server", "cluster"));
}

#[test]
fn the_client_commands_need_only_the_wire_types() {
    assert_eq!(dependencies("cli"), ["wire"]);
}
