//! Depthwise convolution, where each output is a few weights times the input of one channel.
//!
//! The micro-kernel is a [`stencil`]. Its lanes run along the channels if those come last in memory, and otherwise
//! along the rows of one channel. Each lane multiplies a KR group, which is 32 bits: one f32, or the integers of a few
//! neighbouring taps in a kernel row. A *slot* is one element of a KR group.

mod channels_first;
mod channels_last;
mod driver;
mod packing;
mod phases;
mod ring;
mod stencil;

pub use driver::{applies, convolve};
pub use packing::{Unprepared, as_row, pack};

use crate::epilogue;
use crate::isa::{Arithmetic, Isa, Packing};
use crate::view::Element;
use phases::{Phases, most_phase_rows, most_taps_in_group};
use ring::{Fold, Ring, Target};
use stencil::{Grouping, Stencil, Taps};

/// The accumulators in a tile, which take 16 KiB.
const TILE_SUMS: usize = 4096;

pub struct Kernels {
    /// The packing of the level's best integer arithmetic.
    packing: Packing,
    epilogue: epilogue::Kernels,
    fill_phases: fn(&mut Phases, usize),
    fill_ring: fn(&mut Ring, usize),
    /// The micro-kernels for a KR of 1, 2 and 4.
    one_channel: [unsafe fn(&Stencil); 3],
    across_channels: [unsafe fn(&Stencil); 3],
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, A: Arithmetic>() -> Kernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`. The stencils stay unsafe to call.
        unsafe {
            Kernels {
                packing: Packing::of::<S, A>(),
                epilogue: epilogue::Kernels::of::<S::Base>(),
                fill_phases: |phases, plane| phases.fill(S::assume().base(), plane),
                fill_ring: |ring, place| ring.fill(S::assume().base(), place),
                one_channel: Stencil::table::<S, A, true>(),
                across_channels: Stencil::table::<S, A, false>(),
            }
        }
    }

    /// What must be added to the input, to give it the signedness that the dot product takes.
    fn shift(&self, grouping: Grouping, element: Element) -> i32 {
        match grouping.kr {
            4 => self.packing.vector_shift(element),
            _ if element == Element::I8 => 128,
            _ => 0,
        }
    }
}
