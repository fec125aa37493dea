//! The dense format, and the dense matrix product that also serves operands which are not prepared.
//!
//! [`driver`] chooses among three loop nests: [`blocked`] in general, [`dots`] for a few rows, and [`small`] for one
//! call of the micro-kernel. [`tiny`] is the shortcut for f32 operands that need no packing at all.

mod blocked;
mod dots;
mod driver;
mod factor;
pub mod kernels;
mod packing;
mod padded;
mod panels;
mod remainder;
mod rows;
mod small;
pub mod tiny;
mod tuning;

pub use driver::{multiply, multiply_layer};
pub use factor::Factor;
pub use packing::{pack, relative_time};
pub use tuning::cycles;

use crate::epilogue;
use crate::isa::tiles::Tiles;
use crate::isa::{Arithmetic, Float, Isa, NonSaturating, Pairs, Quads};
use driver::GemmProblem;
use factor::FactorData;
use kernels::MicroKernels;
use kernels::amx::TileKernel;

pub struct Kernels {
    pub floats: MicroKernels,
    /// The first is for a left operand of signed bytes, and the second for one of unsigned bytes.
    integers: [MicroKernels; 2],
    /// Only an ISA whose byte products saturate has these.
    clipped: Option<ClippedKernels>,
    /// These multiply bf16 by bf16 on AMX. Only their packers and their AMX micro-kernel are used.
    bf16: Option<MicroKernels>,
    tiny: kernels::tiny::Kernels,
    epilogue: epilogue::Kernels,
}

/// The kernels for prepared weights that were clipped, as the [`remainder`] module describes.
struct ClippedKernels {
    /// The weights are the left operand of the first, and the right operand of the second.
    left: MicroKernels,
    right: MicroKernels,
    remainder: kernels::remainder::Kernels,
}

impl Kernels {
    /// `Signed` and `Unsigned` multiply integers, with a left operand of that kind if the ISA has the choice.
    ///
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, Signed: Arithmetic, Unsigned: Arithmetic>() -> Kernels {
        // SAFETY: the base ISA is a part of `S`.
        unsafe {
            Kernels {
                floats: MicroKernels::of::<S::Base, Float>(),
                integers: [MicroKernels::of::<S, Signed>(), MicroKernels::of::<S, Unsigned>()],
                clipped: if S::PAIRS_SATURATE {
                    Some(ClippedKernels {
                        left: MicroKernels::of::<S, NonSaturating<false>>(),
                        right: MicroKernels::of::<S, NonSaturating<true>>(),
                        remainder: kernels::remainder::Kernels::of::<S>(),
                    })
                } else {
                    None
                },
                bf16: None,
                tiny: kernels::tiny::Kernels::of::<S::Base>(),
                epilogue: epilogue::Kernels::of::<S::Base>(),
            }
        }
    }

    /// Adds the AMX micro-kernels, for the products that suit them.
    ///
    /// # Safety
    /// These kernels were made for `S`, with byte products, and the result is used only where `T` is detected too.
    pub const unsafe fn with_amx<S: Isa, T: Tiles>(mut self) -> Kernels {
        // SAFETY: the base ISA is a part of `S`. Its vectors only copy operands and apply the epilogue.
        unsafe {
            self.integers[0] = self.integers[0].with_amx(TileKernel::of::<S::Base, T, Quads<false>>());
            self.integers[1] = self.integers[1].with_amx(TileKernel::of::<S::Base, T, Quads<true>>());
            // Pairs of bf16 are packed as pairs of i16 are.
            self.bf16 = Some(MicroKernels::of::<S::Base, Pairs>().with_amx(TileKernel::of::<S::Base, T, Float>()));
        }
        self
    }

    #[inline(always)]
    pub fn get(&self, is_float: bool, left_unsigned: bool) -> &MicroKernels {
        if is_float { &self.floats } else { &self.integers[usize::from(left_unsigned)] }
    }
}
