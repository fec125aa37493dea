//! Generates the two C headers into `OUT_DIR` and gives the shared library its SONAME.

use std::{env, error::Error, fs, io, path::Path};

use cbindgen::{Builder, Config};

/// libxsmm's own headers, of any version, declare the same name.
const BFLOAT16: &str = "
#ifndef LIBXSMM_TYPEDEFS_H
/** The upper 16 bits of a float. */
typedef unsigned short libxsmm_bfloat16;
#endif";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cbindgen.toml");
    println!("cargo::rerun-if-changed=src/ffi");
    write_headers(Path::new(&env::var("OUT_DIR")?))?;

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

fn write_headers(out: &Path) -> Result<(), Box<dyn Error>> {
    let config = Config::from_file("cbindgen.toml")?;
    let mut sparq = Builder::new().with_config(config.clone()).with_include_guard("SPARQ_H");
    sparq = ["stdbool.h", "stddef.h", "stdint.h"].into_iter().fold(sparq, Builder::with_sys_include);
    let mut libxsmm = Builder::new()
        .with_config(config)
        .with_include_guard("LIBXSMM_SPMDM_H")
        .with_sys_include("stdint.h")
        .with_after_include(BFLOAT16);

    let mut sources = fs::read_dir("src/ffi")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    sources.sort();
    for source in sources {
        match source.file_name().and_then(|name| name.to_str()) {
            Some("mod.rs" | "check.rs") => {}
            Some("libxsmm.rs") => libxsmm = libxsmm.with_src(source),
            Some(name) if name.ends_with(".rs") => sparq = sparq.with_src(source),
            _ => {}
        }
    }
    sparq.generate()?.write_to_file(out.join("sparq.h"));
    libxsmm.generate()?.write_to_file(out.join("sparq/libxsmm/libxsmm_spmdm.h"));
    Ok(())
}
