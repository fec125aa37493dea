//! The shortcut for tiny f32 products, which are read and written in place with no scratch and no packing.

use super::Kernels;
use super::tuning::{SMALL_SIZE, cycles};
use crate::epilogue::{Activation, Blend, PostOps};
use crate::error::Result;
use crate::formats::layer::Layer;
use crate::os::Threads;
use crate::tasks::{Axis, Outputs, Path, threads_worth};
use crate::view::{Batch, Element, Layout, Unaligned};

/// The most that M, N and K may be. It is a power of two.
pub const MOST: usize = SMALL_SIZE;

/// Whether a linear layer's runs of up to `MOST` rows are tiny products.
pub fn suits(layer: &Layer) -> bool {
    layer.input.is_float() && layer.post_ops.is_identity() && layer.channels.max(layer.k) <= MOST
}

/// `outputs = left * transpose(right) + bias`, for each item.
pub struct Product<'a> {
    pub left: Batch<'a>,
    /// Each is N by K, and column-major.
    pub right: Batch<'a>,
    /// An f32 for each column. It may be empty.
    pub bias: &'a [Unaligned<u32>],
    pub outputs: Batch<'a, true>,
}

impl Product<'_> {
    #[inline(always)]
    pub fn applies(right: &Layout, output: &Layout) -> bool {
        let sizes = [output.rows, output.columns, right.columns].map(|size| size.wrapping_sub(1));
        (sizes[0] | sizes[1] | sizes[2]) < MOST && right.element == Element::F32 && !right.row_major && output.row_major
    }

    #[inline(always)]
    pub fn run(self, kernels: &Kernels) {
        kernels.tiny.multiply(&self.left, &self.right, self.bias, self.outputs)
    }

    /// Shares the items among threads, if they are worth it.
    pub fn run_on(self, kernels: &Kernels, threads: &Threads) -> Result<Path> {
        let Product { left, right, bias, outputs } = self;
        let cycles = outputs.count() as f32 * cycles(kernels.floats.packing, left.rows, right.rows, left.columns);
        if threads_worth(threads, cycles) == 1 {
            Product { left, right, bias, outputs }.run(kernels);
            return Ok("small");
        }
        let post_ops = PostOps::F32(Blend::PLAIN, Activation::None);
        let whole = Axis { most: MOST, unit: MOST, overhead: 0 };
        Outputs::new(outputs, &post_ops).share(threads, cycles, [whole; 2], &|part, _| {
            let [left, right] = [&left, &right].map(|batch| batch.item(part.item).into());
            Product { left, right, bias, outputs: part.output.matrix.into() }.run(kernels)
        })?;
        Ok("small")
    }
}
