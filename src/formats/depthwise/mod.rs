//! Depthwise convolution, where each output is a few weights times the input of one channel.
//!
//! The micro-kernel is a [`stencil`]. Its lanes run along the channels if those come last in memory, and otherwise along
//! the rows of one channel.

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
use phases::{Phases, most_phase_rows, most_taps_in_word};
use ring::{Fold, Ring, Target};
use stencil::{Form, Stencil, Taps};

/// The accumulators in a tile, which take 16 KiB.
const TILE_SUMS: usize = 4096;

pub struct Kernels {
    /// Of the level's best arithmetic for integers.
    packing: Packing,
    epilogue: epilogue::Kernels,
    fill_phases: fn(&mut Phases, usize),
    fill_ring: fn(&mut Ring, usize),
    /// For words of one slot, two and four.
    one_channel: [unsafe fn(&Stencil); 3],
    across_channels: [unsafe fn(&Stencil); 3],
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, A: Arithmetic>() -> Kernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`. The stencils pass their terms on.
        unsafe {
            Kernels {
                packing: Packing::of::<S, A>(),
                epilogue: epilogue::Kernels::of::<S::Base>(),
                fill_phases: |phases, plane| phases.fill_on(S::assume().base(), plane),
                fill_ring: |ring, place| ring.fill_on(S::assume().base(), place),
                one_channel: Stencil::table::<S, A, true>(),
                across_channels: Stencil::table::<S, A, false>(),
            }
        }
    }

    /// What gives the input the signedness that words of this form are multiplied by.
    fn shift(&self, form: Form, element: Element) -> i32 {
        match form.slots {
            4 => self.packing.vector_shift(element),
            _ if element == Element::I8 => 128,
            _ => 0,
        }
    }
}
