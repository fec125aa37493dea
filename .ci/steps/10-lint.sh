# Formatting and lints.
cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
