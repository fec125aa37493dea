//! The operators, and the choice of their weights' formats.
#![forbid(unsafe_code)]

pub mod choice;
pub mod conv;
mod crossovers;
pub mod gemm;
pub mod linear;
pub mod prepared;
pub mod quantized;
#[cfg(test)]
mod reference;
mod wide;
