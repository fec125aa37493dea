//! Another Rust static library, with its own copy of the runtime, which it shows to work by catching a panic.

use std::panic;

#[unsafe(no_mangle)]
extern "C" fn other_library_catches_a_panic() -> bool {
    panic::catch_unwind(|| panic::resume_unwind(Box::new(()))).is_err()
}
