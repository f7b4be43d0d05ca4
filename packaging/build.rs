//! Links the release build with `seldom.ld`, which saves about 0.4 MiB of resident memory.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=packaging/seldom.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    // LLD and GNU ld, the default linkers, read the script's INSERT; gold and mold do not.
    let default_linker = variable("RUSTC_LINKER").is_empty() && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("PROFILE") == "release" && default_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/packaging/seldom.ld", variable("CARGO_MANIFEST_DIR"));
    }
}
