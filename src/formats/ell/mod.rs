//! Sliced ELL, for float weights and many rows of input. The public name is `Format::Bundles`.
//!
//! Its driver is the loop nest of CSR's SpMM, with another micro-kernel. [`kernel`] describes the layout.

mod kernel;
mod packing;

use super::csr::tuning::Work;
use super::csr::{self, PanelPlan, Spmm};
use super::layer::Layer;
use super::{Format, PackedWeights, Products, Request, Size, SparseFormat};
use crate::buffer::try_box;
use crate::error::Result;
use crate::isa::{Arithmetic, Caches, Isa};
use crate::os::Threads;
use crate::tasks::{Axis, Part, Path};
use crate::view::{Layout, Matrix, even_block_size};
use kernel::{BLOCK_OUTPUTS, MOST_VECTORS, SliceBlock};
use packing::EllWeights;

pub struct Kernels {
    multiply: fn(&SliceBlock, &Matrix, &mut [u32], bool),
    /// CSR's kernels pack the input and apply the epilogue.
    csr: csr::Kernels,
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, Integers: Arithmetic>() -> Kernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            Kernels {
                multiply: |slices, lines, sums, continues| slices.multiply(S::assume().base(), lines, sums, continues),
                csr: csr::Kernels::of::<S, Integers>(),
            }
        }
    }

    fn lanes(&self) -> usize {
        self.csr.floats.packing.lanes()
    }

    /// Returns the length of a block of K. Its widest panel leaves a quarter of L1 free, and an index within it fits a
    /// byte.
    fn kc(&self, k: usize) -> usize {
        let line_bytes = 4 * MOST_VECTORS * self.lanes();
        even_block_size(k, (Caches::get().l1 * 3 / 4 / line_bytes).min(u8::MAX.into()), 16)
    }
}

impl SparseFormat for Kernels {
    fn format(&self) -> Format {
        Format::Bundles
    }

    fn lanes_along_m(&self) -> Option<usize> {
        Some(self.lanes())
    }

    fn size(&self, request: &Request, _exact: bool) -> Result<Option<Size>> {
        Ok(request.layer.input.is_float().then(|| EllWeights::size(self, request)))
    }

    fn pack(&'static self, request: &Request, _: Size) -> Result<Box<dyn PackedWeights>> {
        Ok(try_box(EllWeights::new(self, request)?)?)
    }
}

impl PackedWeights for EllWeights {
    fn format(&self) -> Format {
        Format::Bundles
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.array_bytes()
    }

    fn multiply(&self, threads: &Threads, layer: &Layer, Products { inputs, outputs, .. }: Products) -> Result<Path> {
        let (kernels, k, groups) = (self.kernels, layer.k, outputs.groups);
        let Layout { rows: m, columns: n, .. } = *outputs.matrices;
        let work = Work { m, n, k, entries: self.entries() / groups };
        let cycles = outputs.matrices.count() as f32 * work.spmm_cycles(&kernels.csr.floats);
        // Even panels would gain nothing, and those of three vectors are inefficient on Zen 2.
        let panel = m.next_multiple_of(kernels.lanes()).clamp(1, MOST_VECTORS * kernels.lanes());
        // The accumulators take no more than a quarter of L2.
        let most = (Caches::get().l2 / 4 / (4 * panel * BLOCK_OUTPUTS)).max(1) * BLOCK_OUTPUTS;
        let axes = [Axis { most, unit: BLOCK_OUTPUTS, overhead: 0 }, Axis { most: panel, unit: panel, overhead: 16 }];
        outputs.transposed().share(threads, cycles, axes, &|Part { item, rows, columns, output }, scratch| {
            let product = Spmm { kernels: &kernels.csr, k, right: inputs.item(item), right_offset: 0, row_sums: &[] };
            let plan = PanelPlan {
                micro_kernels: &kernels.csr.floats,
                in_place: None,
                tile_rows: BLOCK_OUTPUTS,
                writes_output: false,
            };
            let block_end = |start: usize| k.min(start + self.kc);
            product.for_each_tile(&plan, (columns, output), scratch, block_end, |tile| {
                let numbers = [(rows.start + tile.rows.start) / BLOCK_OUTPUTS, tile.k.start / self.kc];
                (kernels.multiply)(&self.block(item % groups, numbers), tile.lines, tile.sums, tile.k.start > 0)
            });
        })?;
        Ok("sparse bundles")
    }
}
