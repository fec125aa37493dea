# The Rust tests, and the C and C++ clients at every ISA level of the host, with arithmetic checked for overflow.
apt_install g++
cargo test --locked
