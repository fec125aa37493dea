//! Gives the shared library the name that the loader looks for, and tells the tests their target.

use std::env;

fn main() -> Result<(), env::VarError> {
    println!("cargo::rerun-if-changed=build.rs");

    let major = env!("CARGO_PKG_VERSION_MAJOR");
    match env::var("CARGO_CFG_TARGET_OS")?.as_str() {
        // `nodelete`: dlclose stops no worker thread, so their code must stay mapped.
        "linux" => println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libsparq.so.{major},-z,nodelete"),
        "macos" => println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libsparq.{major}.dylib"),
        _ => {}
    }

    // Only a build script is told these, and the tests need them to find the C compiler.
    for triple in ["HOST", "TARGET"] {
        println!("cargo::rustc-env=SPARQ_{triple}={}", env::var(triple)?);
    }
    Ok(())
}
