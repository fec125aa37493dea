//! Sparse and quantized CPU inference kernels behind a C ABI.
//!
//! The interface is the headers in `include/`. `docs/architecture.md` describes the modules; each imports only those
//! below it.

#[doc(hidden)]
pub mod ffi;

mod ops;

mod dense;
mod sparse;

mod epilogue;

mod pack;

mod threads;

mod isa;

mod buffer;
mod error;
mod matrix;
mod scratch;

mod os;

#[cfg(test)]
mod testing;
