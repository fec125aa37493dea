//! The C and C++ compilers for the target under test.

use std::process::Command;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A strict compiler for the oldest standard that the headers support, with `include/` on its path.
pub fn compiler(cpp: bool) -> Command {
    let mut command = cc::Build::new()
        .host(env!("SPARQ_HOST"))
        .target(env!("SPARQ_TARGET"))
        .cargo_metadata(false)
        .cpp(cpp)
        .std(if cpp { "c++11" } else { "c99" })
        .opt_level(2)
        .debug(false)
        .warnings(true)
        .include(format!("{ROOT}/include"))
        .get_compiler()
        .to_command();
    command.args(["-Werror", "-pedantic", "-ffp-contract=off"]);
    command
}

/// Runs `command`, and fails the test with all that it printed unless it exits with one of `codes`.
pub fn run(command: &mut Command, codes: &[i32]) -> i32 {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let code = output.status.code().filter(|code| codes.contains(code));
    code.unwrap_or_else(|| panic!("{command:?}: {}\n{stdout}{stderr}", output.status))
}
