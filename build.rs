//! Gives the shared library its SONAME, and tells the tests their target.

use std::env;

fn main() -> Result<(), env::VarError> {
    println!("cargo::rerun-if-changed=build.rs");

    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        // `nodelete`: dlclose stops no worker thread, so their code must stay mapped.
        let major = env!("CARGO_PKG_VERSION_MAJOR");
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libsparq.so.{major},-z,nodelete");
    }

    // Only a build script is told these, and the tests need them to find the C compiler.
    for triple in ["HOST", "TARGET"] {
        println!("cargo::rustc-env=SPARQ_{triple}={}", env::var(triple)?);
    }
    Ok(())
}
