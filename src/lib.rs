//! Sparse and quantized CPU inference kernels.
//!
//! Describe a [`Layer`], prepare it once as a [`Linear`] or a [`Conv`], and run it on a [`Context`]. [`Gemm`]
//! multiplies floats without preparing anything, and [`Attention`] needs no preparing either. The C interface, in
//! `include/`, offers the same and five drop-in libraries.
//!
//! ```
//! use sparq::{Context, Layer, Linear};
//!
//! let weights: [i8; 6] = [1, 0, -1, 0, 2, 0];
//! let layer = Layer::new::<u8, _, f32>(&weights).input_zero_point(10).scales(&[0.5]);
//! let linear = Linear::new(&layer, 2, 3)?;
//!
//! let mut output = [0f32; 2];
//! linear.run(&Context::default(), 1, &[14u8, 13, 12], &mut output)?;
//! assert_eq!(output, [1.0, 3.0]);
//! # Ok::<(), sparq::Error>(())
//! ```
#![warn(missing_docs)]

// Each module imports only those below it. `docs/architecture.md` describes them.
#[doc(hidden)]
pub mod ffi;

mod api;

mod compat;

mod ops;

mod levels;

mod attention;

mod formats;

mod tasks;

mod epilogue;

mod pack;

mod isa;

mod buffer;
mod error;

mod os;

mod view;

#[cfg(test)]
mod testing;

pub use api::{
    Attention, AttentionInput, Context, Conv, ConvLayout, ConvShape, CsrIndex, Float, Gemm, Info, Layer, Linear, NBits,
    Rounding, RunOptions, Scalar, Strided, quantize, quantize_weights,
};
pub use attention::Causal;
pub use epilogue::Activation;
pub use error::{Error, ErrorKind, Result};
pub use formats::Format;
pub use formats::blocks::GgufType;
pub use half::{bf16, f16};
pub use ops::choice::Strategy;
pub use ops::quantized::InputQuantization;
