//! The committed copies of the generated headers are current, and each stands alone as C99 and as C++11.

mod toolchain;

use std::{env, fs};

use toolchain::{ROOT, compiler, run};

const HEADERS: [&str; 2] = ["sparq.h", "sparq/libxsmm/libxsmm_spmdm.h"];

fn generated(header: &str) -> String {
    format!("{}/{header}", env!("OUT_DIR"))
}

#[test]
fn committed_headers_are_current() {
    for header in HEADERS {
        let committed = format!("{ROOT}/include/{header}");
        let current = fs::read(generated(header)).unwrap();
        if env::var_os("SPARQ_REFRESH_HEADERS").is_some() {
            fs::write(&committed, &current).unwrap();
        }
        assert!(
            fs::read(&committed).unwrap() == current,
            "include/{header} is stale: run SPARQ_REFRESH_HEADERS=1 cargo test --test headers"
        );
    }
}

#[test]
fn headers_compile_as_c99_and_cpp11() {
    for header in HEADERS {
        for (cpp, language) in [(false, "c"), (true, "c++")] {
            run(compiler(cpp).args(["-fsyntax-only", "-x", language, &generated(header)]), &[0]);
        }
    }
}
