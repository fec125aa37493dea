# The Rust tests, and the C and C++ clients at every ISA level of the host.
cargo test --locked
