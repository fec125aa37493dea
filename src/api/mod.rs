//! The public Rust types. They check their arguments, once, for Rust and C callers alike.
//!
//! Each public method only wraps its slices as `Memory`, and then calls the same method as the C function does.

mod attention;
mod blocks;
pub(crate) mod check;
mod conv;
mod gemm;
mod layer;
mod linear;
mod options;

pub use attention::{Attention, AttentionInput};
pub(crate) use blocks::BlockType;
pub use blocks::NBits;
pub use conv::{Conv, ConvLayout, ConvShape};
pub use gemm::{Gemm, Strided};
pub use layer::{Info, Layer, Rounding};
pub(crate) use linear::CsrArrays;
pub use linear::{CsrIndex, Linear};
pub(crate) use options::{Residual, quantize_memory, quantize_weight_memory};
pub use options::{RunOptions, quantize, quantize_weights};

use crate::os::Threads;
use crate::view::{Element, Number};

/// The threads that a call may use, including the calling thread.
///
/// Each call uses only as many as its size justifies, and results do not depend on their number. The default is the
/// calling thread alone. Any number of threads may use one context at once.
#[derive(Clone, Copy)]
pub struct Context(pub(crate) Threads);

impl Context {
    /// Creates a context that uses at most `threads` threads, and never more than the usable CPUs. 0 means all of them.
    ///
    /// Worker threads start when a call first needs them. All contexts share them, and they last until the process
    /// exits.
    pub fn new(threads: usize) -> Context {
        Context(Threads::own(threads))
    }
}

impl Default for Context {
    fn default() -> Context {
        Context(Threads::CALLER)
    }
}

/// An element type: `f32`, [`bf16`](half::bf16), [`f16`](half::f16), `u8`, `i8`, `i16` or `i32`.
pub trait Scalar: Number {
    #[doc(hidden)]
    const ELEMENT: Element;
}

/// `f32` or [`bf16`](half::bf16).
pub trait Float: Scalar {}

macro_rules! scalars {
    ($($type:ty = $element:ident),+) => {$(
        impl Scalar for $type {
            const ELEMENT: Element = Element::$element;
        }
    )+};
}
scalars!(f32 = F32, half::bf16 = Bf16, half::f16 = F16, u8 = U8, i8 = I8, i16 = I16, i32 = I32);
impl Float for f32 {}
impl Float for half::bf16 {}

const _: () = {
    const fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(Context, Linear, Conv, crate::Error)>();
};
