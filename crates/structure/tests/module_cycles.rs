//! No modules of this repository depend on each other in a cycle.

use std::fs;
use std::path::Path;

use forkyard_structure::module_cycles;

fn report(root: &Path) -> String {
    module_cycles(root).expect("a crate that parses").iter().map(ToString::to_string).collect()
}

/// The report on a crate of these files.
fn report_on(files: &[(&str, &str)]) -> String {
    let directory = tempfile::tempdir().expect("a directory");
    for (name, text) in files {
        let file = directory.path().join(name);
        fs::create_dir_all(file.with_file_name("")).expect("a directory");
        fs::write(file, text).expect("a file");
    }
    report(&directory.path().join("lib.rs")).replace(&format!("{}/", directory.path().display()), "")
}

#[test]
fn no_crate_has_a_cycle() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let mut cycles = String::new();
    for entry in fs::read_dir(crates).expect("the crates") {
        let directory = entry.expect("a crate").path();
        let roots = ["lib.rs", "main.rs"].map(|root| directory.join("src").join(root));
        assert!(roots.iter().any(|root| root.exists()), "{} has no root module", directory.display());
        cycles.extend(roots.iter().filter(|root| root.exists()).map(|root| report(root)));
    }
    assert!(cycles.is_empty(), "modules depend on each other in a cycle:\n{cycles}");
}

#[test]
fn a_cycle_is_reported_once_with_a_reference_for_each_edge() {
    let report = report_on(&[
        ("lib.rs", "mod a; mod b; mod c; mod d; pub use c::C as Exported;"),
        ("a.rs", "use crate::{b::{self}, d::D};\npub fn f() {}"),
        ("b/mod.rs", "mod inner;"),
        ("b/inner.rs", "\nfn g(_: Vec<crate::Exported>) {}"),
        ("c.rs", "pub struct C;\nfn h() { println!(\"{:?}\", (super::a::f(),)); }"),
        ("d.rs", "pub struct D;"),
    ]);
    let expected = "a -> b -> c -> a\n    a.rs:1: crate::b\n    b/inner.rs:2: crate::Exported\n    c.rs:2: super::a::f\n";
    assert_eq!(report, expected);
}

#[test]
fn cycles_are_found_at_every_level_and_through_globs() {
    let report = report_on(&[
        ("lib.rs", "mod outer;"),
        ("outer.rs", "pub use self::b::*; mod a { use super::*; pub struct A(B); } mod b;"),
        ("outer/b.rs", "pub struct B; fn f() { use super::a::A; }"),
    ]);
    assert_eq!(
        report,
        "outer::a -> outer::b -> outer::a\n    outer.rs:1: B\n    outer/b.rs:1: super::a::A\n"
    );
}

#[test]
fn parents_tests_and_comments_make_no_cycle() {
    let b = "/// See [`crate::a::A`].
        pub struct B(super::Root);
        impl B { #[cfg(test)] fn f(_: crate::a::A) {} }
        #[cfg(test)] use crate::a::A;
        #[cfg(test)] mod tests;";
    let files =
        [("lib.rs", "mod a; mod b; struct Root(a::A);"), ("a.rs", "pub struct A(crate::b::B);"), ("b.rs", b)];
    assert_eq!(report_on(&files), "");
}
