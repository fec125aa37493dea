//! The kernels that read images: the dense tile's padded copy, gathers of the im2col matrix, and
//! the depthwise stencil with its two kinds of input.

mod geometry;
pub(super) mod padded;
mod patches;
mod phases;
mod planes;
mod ring;
mod stencil;

pub use geometry::{Dimension, Geometry, Shape, Sizes, Steps};
pub use padded::Padded;
pub use phases::{Phases, most_phase_rows, most_taps_in_word};
pub use ring::{Fold, Ring, Target};
pub use stencil::{Form, Taps};

use super::pack::Block;
use crate::isa::{Arithmetic, Isa, Words};
use crate::os::Scratch;
use crate::view::Element;
use std::ops::Range;
use stencil::Stencil;

/// Gathers some pixels and some of the depth, for the group that starts at the given channel or plane.
pub type Gatherer = for<'s> fn(&Geometry, usize, [Range<usize>; 2], &mut Scratch<'s>) -> Block<'s>;

pub struct Image {
    /// Of the level's best arithmetic for integers.
    pub words: Words,
    pub patches: Gatherer,
    pub planes: Gatherer,
    fill_phases: fn(&mut Phases, usize),
    fill_ring: fn(&mut Ring, usize),
    /// For words of one slot, two and four.
    one_channel: [unsafe fn(&Stencil); 3],
    across_channels: [unsafe fn(&Stencil); 3],
}

impl Image {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub(super) const unsafe fn of<S: Isa, A: Arithmetic>() -> Image {
        // SAFETY: these run only through the result, and so on a CPU that has `S`. The stencils pass their terms on.
        unsafe {
            Image {
                words: Words::of::<S, A>(),
                patches: |image, first, block, scratch| {
                    patches::gather(S::assume().base(), image, first, block, scratch)
                },
                planes: |image, first, block, scratch| planes::gather(S::assume().base(), image, first, block, scratch),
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
            4 => self.words.vector_shift(element),
            _ if element == Element::I8 => 128,
            _ => 0,
        }
    }
}
