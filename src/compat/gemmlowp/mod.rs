//! gemmlowp's streams and transforms.

pub mod streams;
pub mod transform;
mod transform_kernel;

pub use transform_kernel::{Affine, Transform};
