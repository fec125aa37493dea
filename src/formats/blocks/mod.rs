//! Weights that were given in quantized blocks: GGUF's types, and those of ONNX Runtime's `MatMulNBits`.

mod driver;
mod kernel;
mod packing;

pub use driver::MOST_K;
pub use kernel::{BlockForm, Offsets};
pub use packing::{Blocks, GgufType};

use crate::epilogue;
use crate::isa::{Arithmetic, Isa, Packing};
use crate::pack::quantize::Quantizers;
use kernel::BlockTile;

pub struct Kernels {
    blocks: BlockTile,
    packing: Packing,
    quantizers: Quantizers,
    epilogue: epilogue::Kernels,
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, Integers: Arithmetic>() -> Kernels {
        // SAFETY: the base ISA is a part of `S`.
        unsafe {
            Kernels {
                blocks: BlockTile::of::<S>(),
                packing: Packing::of::<S, Integers>(),
                quantizers: Quantizers::of::<S::Base>(),
                epilogue: epilogue::Kernels::of::<S::Base>(),
            }
        }
    }
}
