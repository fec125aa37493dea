//! Builds each C or C++ file in `c_tests/SURFACE/` against the shared library and runs it at every ISA level of the
//! host. `c_tests/README.md` has the conventions.

mod toolchain;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, iter, thread};

use toolchain::{ROOT, compiler, run};

const LEVELS: [&str; 9] = ["portable", "avx2", "avxvnni", "avx512", "avx512vnni", "amx", "neon", "dotprod", "i8mm"];

/// The exit code of `expect_isa.c` for a level that the CPU lacks.
const SKIPPED: i32 = 77;

#[test]
fn sparq() {
    run_clients("sparq", &[]);
}

#[test]
fn libxsmm() {
    run_clients("libxsmm", &["libxsmm"]);
}

#[test]
fn gemmlowp() {
    run_clients("gemmlowp", &["gemmlowp", "", "gemmlowp/meta"]);
}

#[test]
fn mace() {
    run_clients("mace", &["mace"]);
}

#[test]
fn fbgemm() {
    run_clients("fbgemm", &["fbgemm"]);
}

/// `roots` are the include roots of `surface`, under `include/sparq`.
fn run_clients(surface: &str, roots: &[&str]) {
    let work = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(surface);
    fs::create_dir_all(&work).unwrap();
    // Cargo leaves the library beside this test, but the loader looks for it by its SONAME.
    let library = work.join(concat!("libsparq.so.", env!("CARGO_PKG_VERSION_MAJOR")));
    fs::copy(env::current_exe().unwrap().with_file_name("libsparq.so"), &library).unwrap();
    let expect_isa = work.join("expect_isa.o");
    run(compiler(false).args(["-c", &format!("{ROOT}/c_tests/support/expect_isa.c"), "-o"]).arg(&expect_isa), &[0]);

    let mut sources: Vec<_> =
        fs::read_dir(format!("{ROOT}/c_tests/{surface}")).unwrap().map(|entry| entry.unwrap().path()).collect();
    sources.retain(|source| source.extension().is_some_and(|extension| extension == "c" || extension == "cc"));
    assert!(!sources.is_empty(), "c_tests/{surface} holds no client");
    let check = |source: PathBuf| {
        let client = work.join(source.file_stem().unwrap());
        let mut compile = compiler(source.extension().unwrap() == "cc");
        compile.args(roots.iter().map(|root| format!("-I{ROOT}/include/sparq/{root}")));
        compile.arg(format!("-I{ROOT}/c_tests/support")).args([&source, &expect_isa, &library]);
        run(compile.args(["-pthread", "-lm", "-ldl", "-Wl,-rpath,$ORIGIN", "-o"]).arg(&client), &[0]);
        run_at_each_level(&client);
    };
    let waiting = Mutex::new(sources);
    let next = || waiting.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| iter::from_fn(next).for_each(check));
        }
    });
}

/// `SPARQ_ISA` narrows the run to one level.
fn run_at_each_level(client: &Path) {
    let only = env::var("SPARQ_ISA").ok();
    let mut passed = only.as_deref().map_or(LEVELS.to_vec(), |level| vec![level]);
    passed.retain(|level| {
        let mut command = launcher(client);
        run(command.env("SPARQ_ISA", level).current_dir(format!("{ROOT}/c_tests/vectors")), &[0, SKIPPED]) == 0
    });
    assert!(!passed.is_empty(), "{} ran at no ISA level", client.display());
    println!("{}: passed at {}", client.display(), passed.join(", "));
}

/// Starts `client` through the emulator, if any, that Cargo was told to start this test through.
fn launcher(client: &Path) -> Command {
    let variable = format!("CARGO_TARGET_{}_RUNNER", env!("SPARQ_TARGET").to_uppercase().replace('-', "_"));
    let runner = env::var(variable).unwrap_or_default();
    let mut words = runner.split_whitespace().map(Path::new).chain([client]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}
