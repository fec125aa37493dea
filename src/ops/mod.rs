//! The operations: each chooses a path through the weights' formats and the engines.
#![forbid(unsafe_code)]

pub mod choice;
pub mod conv;
pub mod csc;
pub mod gemm;
pub mod gemv;
pub mod halves;
pub mod layer;
pub mod linear;
pub mod prepared;
pub mod quantized;
#[cfg(test)]
mod reference;
pub mod spmdm;
pub mod streams;
pub mod transform;
