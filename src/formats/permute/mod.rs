//! The permute-indexed format, whose lanes run along N and so serve any number of rows. The public name is
//! `Format::Windows`.
//!
//! Each non-zero has a small index into a window of neighbouring inputs, and one permute instruction fetches a vector
//! of them. [`kernel`] describes the layout.

mod driver;
mod kernel;
mod packing;

use super::{Format, PackedWeights, Request, Size, SparseFormat};
use crate::buffer::try_box;
use crate::epilogue;
use crate::error::Result;
use crate::isa::Isa;
use kernel::MicroKernels;
use packing::{PackingPlan, PermuteWeights};

/// The number of output channels that are sorted together. It is also the width of the driver's accumulator tile.
const SORTED_OUTPUTS: usize = 256;

pub struct Kernels {
    integers: MicroKernels,
    floats: MicroKernels,
    epilogue: epilogue::Kernels,
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Kernels {
        // SAFETY: the base ISA is a part of `S`.
        unsafe {
            Kernels {
                integers: MicroKernels::of::<S, false>(),
                floats: MicroKernels::of::<S::Base, true>(),
                epilogue: epilogue::Kernels::of::<S::Base>(),
            }
        }
    }

    #[inline(always)]
    fn get(&self, is_float: bool) -> &MicroKernels {
        if is_float { &self.floats } else { &self.integers }
    }
}

impl SparseFormat for Kernels {
    fn format(&self) -> Format {
        Format::Windows
    }

    fn lanes_along_m(&self) -> Option<usize> {
        None
    }

    fn size(&self, request: &Request, exact: bool) -> Result<Option<Size>> {
        if !driver::fits(request.layer.input, request.layer.k, request.channels_last) {
            return Ok(None);
        }
        let plan = PackingPlan::lower_bound(self, request);
        let plan = if exact { plan.sorted_if_it_pays(request.weights).counted(request)? } else { plan };
        Ok(Some(Size { entries: plan.pairs, bytes: plan.bytes() }))
    }

    fn pack(&'static self, request: &Request, size: Size) -> Result<Box<dyn PackedWeights>> {
        let mut plan = PackingPlan::lower_bound(self, request).sorted_if_it_pays(request.weights);
        plan.pairs = size.entries;
        Ok(try_box(PermuteWeights::new(self, request, plan)?)?)
    }
}
