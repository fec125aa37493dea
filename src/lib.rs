//! Sparse and quantized CPU inference kernels.
//!
//! Describe a [`Layer`], prepare it once as a [`Linear`] or a [`Conv`], and run it on a [`Context`]. [`Gemm`] multiplies
//! floats without preparing anything. The C interface, in `include/`, offers the same and five drop-in libraries.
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

mod ops;

mod weights;

mod engine;

mod kernels;

mod isa;

mod buffer;
mod error;

mod os;

mod view;

#[cfg(test)]
mod testing;

pub use api::{
    Context, Conv, ConvLayout, ConvShape, CsrIndex, Float, Gemm, Info, Layer, Linear, NBits, Rounding, RunOptions,
    Scalar, Strided, quantize, quantize_weights,
};
pub use engine::tuning::Format;
#[doc(hidden)]
pub use engine::tuning::fitted::{ALL as FITTED, Fitted};
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use kernels::output::Activation;
pub use ops::choice::Strategy;
pub use ops::quantized::InputQuantization;
pub use weights::GgufType;
