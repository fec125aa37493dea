//! The committed C headers are what cbindgen makes of `src/ffi`, and each stands alone as C++11 and as C99
//! or, like libxsmm's own, as C89.

mod toolchain;

use std::{env, fs};

use cbindgen::{Builder, Config};
use toolchain::{ROOT, compiler, run};

/// libxsmm's own headers, of any version, declare the same name.
const BFLOAT16: &str = "
#ifndef LIBXSMM_TYPEDEFS_H
/** The upper 16 bits of a float. */
typedef unsigned short libxsmm_bfloat16;
#endif";

const LIBXSMM: &str = "sparq/libxsmm/libxsmm_spmdm.h";

/// Each header's path under `include/`, and its generator.
fn generators() -> [(&'static str, Builder); 2] {
    let config = Config::from_file(format!("{ROOT}/cbindgen.toml")).unwrap();
    let mut sparq = Builder::new().with_config(config.clone()).with_include_guard("SPARQ_H");
    sparq = ["stdbool.h", "stddef.h", "stdint.h"].into_iter().fold(sparq, Builder::with_sys_include);
    let mut libxsmm = Builder::new()
        .with_config(config)
        .with_include_guard("LIBXSMM_SPMDM_H")
        .with_sys_include("stdint.h")
        .with_after_include(BFLOAT16);

    let mut sources: Vec<_> =
        fs::read_dir(format!("{ROOT}/src/ffi")).unwrap().map(|entry| entry.unwrap().path()).collect();
    sources.sort();
    for source in sources {
        match source.file_name().and_then(|name| name.to_str()) {
            Some("mod.rs" | "check.rs") => {}
            Some("libxsmm.rs") => libxsmm = libxsmm.with_src(source),
            Some(name) if name.ends_with(".rs") => sparq = sparq.with_src(source),
            _ => {}
        }
    }
    [("sparq.h", sparq), (LIBXSMM, libxsmm)]
}

/// Removes the `//` comments and the commas after last enumerators, which cbindgen has no option to leave out.
fn as_c89(header: &str) -> String {
    let lines = header.lines().map(|line| line.split("//").next().unwrap().trim_end().to_owned() + "\n");
    lines.collect::<String>().replace(",\n}", "\n}")
}

#[test]
fn committed_headers_are_current_and_compile() {
    for (header, generator) in generators() {
        let committed = format!("{ROOT}/include/{header}");
        let mut current = Vec::new();
        generator.generate().unwrap().write(&mut current);
        if header == LIBXSMM {
            current = as_c89(str::from_utf8(&current).unwrap()).into_bytes();
        }
        if env::var_os("SPARQ_REFRESH_HEADERS").is_some() {
            fs::write(&committed, &current).unwrap();
        }
        assert!(
            fs::read(&committed).unwrap() == current,
            "include/{header} is stale: run SPARQ_REFRESH_HEADERS=1 cargo test --test headers"
        );
        for (cpp, language) in [(false, "c"), (true, "c++")] {
            run(compiler(cpp).args(["-fsyntax-only", "-x", language, &committed]), &[0]);
        }
        if header == LIBXSMM {
            run(compiler(false).args(["-std=c89", "-pedantic-errors", "-fsyntax-only", "-x", "c", &committed]), &[0]);
        }
    }
}
