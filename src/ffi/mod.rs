//! The C API. Each export turns its pointers into views, calls an operation, and turns any error into a status.
//!
//! Items have their C names, and their doc comments are copied into the generated headers, so they are user
//! documentation. An enum that comes from C is declared `MaybeUninit`, because it may hold any value.
#![allow(missing_docs, non_camel_case_types, non_snake_case, clippy::too_many_arguments)]

pub mod attention;
mod check;
pub mod context;
pub mod conv;
pub mod csc;
pub mod gemm;
pub mod gemmlowp;
pub mod gemmlowp_streams;
pub mod gemmlowp_transforms;
pub mod layer;
pub mod library;
pub mod libxsmm;
pub mod linear;
pub mod mace;
pub mod options;
