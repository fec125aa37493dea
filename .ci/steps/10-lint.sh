# Formatting and lints.
cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
cc -fsyntax-only -Wall -Wextra -Werror -Iinclude -Ic_tests/support -Ic_tests/sparq benches/{scale/scale,shapes/shapes}.c
