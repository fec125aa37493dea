//! The operations: each chooses a path, and cuts its output into parts for the engines.

pub mod conv;
pub mod csc;
pub mod engines;
pub mod gemm;
pub mod layer;
pub mod linear;
#[cfg(test)]
mod reference;
pub mod spmdm;

/// The name of the path that an operation took, for `SPARQ_VERBOSE`.
pub type Path = &'static str;
