//! The CSR format: sparse weights on the left, times a dense operand on the right. Its public name is
//! `Format::Compressed`.
//!
//! With many rows of input, the lanes run along M over a packed panel (SpMM). With few, they run along a channel's
//! non-zeros and gather the input (SpMV). [`packing`] describes the layout.

mod driver;
mod hypersparse;
mod kernels;
mod packing;
pub mod tuning;

pub use driver::{CsrRows, PanelPlan, Spmm};
pub use hypersparse::Hypersparse;
pub use kernels::{INDEX_RANGE, MOST_VECTORS, MicroKernel, MicroKernels, Positions, Search, SparseRows};

use super::{Format, PackedWeights, Request, Size, SparseFormat};
use crate::buffer::try_box;
use crate::epilogue;
use crate::error::Result;
use crate::isa::{Arithmetic, Float, Isa};
use packing::CsrWeights;

pub struct Kernels {
    pub floats: MicroKernels,
    /// The float kernels with vectors of at most 256 bits, for narrow panels.
    pub narrow_floats: MicroKernels,
    pub integers: MicroKernels,
    pub epilogue: epilogue::Kernels,
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, Integers: Arithmetic>() -> Kernels {
        // SAFETY: the base and the narrow ISA are parts of `S`.
        unsafe {
            Kernels {
                floats: MicroKernels::of::<S::Base, Float>(),
                narrow_floats: MicroKernels::of::<S::Narrow, Float>(),
                integers: MicroKernels::of::<S, Integers>(),
                epilogue: epilogue::Kernels::of::<S::Base>(),
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, is_float: bool) -> &MicroKernels {
        if is_float { &self.floats } else { &self.integers }
    }
}

impl SparseFormat for Kernels {
    fn format(&self) -> Format {
        Format::Compressed
    }

    fn lanes_along_m(&self) -> Option<usize> {
        Some(self.floats.packing.lanes())
    }

    fn size(&self, request: &Request, exact: bool) -> Result<Option<Size>> {
        if Hypersparse::suits(request) {
            return Ok(Some(Hypersparse::size(request)));
        }
        let entries = if exact { CsrWeights::entries(request)? } else { request.nonzeros };
        Ok(Some(Size { entries, bytes: CsrWeights::bytes_for(self, &request.weights.layout(), entries) }))
    }

    fn pack(&'static self, request: &Request, size: Size) -> Result<Box<dyn PackedWeights>> {
        if Hypersparse::suits(request) {
            return Ok(try_box(Hypersparse::new(self.epilogue, request)?)?);
        }
        Ok(try_box(CsrWeights::new(self, request, size.entries)?)?)
    }
}
