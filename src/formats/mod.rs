//! The weight formats. Each has a folder with its packing, its driver and its micro-kernels.
//!
//! *Packing* runs once, and turns a [`WeightSource`] into [`PackedWeights`]. A *driver* is the loop nest of a run, and
//! is compiled once. It calls *micro-kernels*, which are compiled for each ISA level, through its format's own table.
//!
//! A product has M rows of input, N output channels, and K terms in each sum.

pub mod blocks;
pub mod csr;
pub mod dense;
pub mod depthwise;
pub mod ell;
pub mod layer;
pub mod permute;
pub mod source;
pub mod wide;

use crate::error::Result;
use crate::os::Threads;
use crate::pack::{Compressor, Operands};
use crate::tasks::{Outputs, Path};
use crate::view::Matrix;
use layer::Layer;
use source::WeightSource;

/// A form in which an operator keeps its weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Every weight, zero or not.
    Dense,
    /// CSR: each channel's non-zeros with their indices. It suits weights that are nearly all zero.
    Compressed,
    /// Permute-indexed: each non-zero has a small index into a window of the input. It suits any number of rows.
    Windows,
    /// Sliced ELL: float channels with equally many non-zeros are stored three at a time. It suits many rows.
    Bundles,
    /// Weights that were given in quantized blocks.
    Blocks,
}

/// One run of a layer, as matrix products: one for each group or, with the channels first, for each image and group.
pub struct Products<'a> {
    /// Each is M by K.
    pub inputs: Operands<'a>,
    /// Each is M by the N of one group. They are not empty.
    pub outputs: Outputs<'a>,
    pub channels_last: bool,
}

/// A layer's weights in one format.
pub trait PackedWeights: Send + Sync {
    fn format(&self) -> Format;

    /// The format that a run of so many rows reads. It differs only for weights that wrap several formats.
    fn format_for(&self, _rows: usize) -> Format {
        self.format()
    }

    /// The memory that it holds.
    fn bytes(&self) -> usize;

    /// Computes the outputs. `layer` and the products' layout are those that the weights were packed for, except that
    /// the input's zero point may differ.
    fn multiply(&self, threads: &Threads, layer: &Layer, products: Products) -> Result<Path>;

    /// The size of the operands that its micro-kernel multiplies, if that may differ from the level's plain dense one.
    fn multiply_bits(&self) -> Option<u32> {
        None
    }

    fn as_blocks(&self) -> Option<&blocks::Blocks> {
        None
    }

    /// The weights as a column-major N by K matrix, if they are kept so for [`dense::tiny`].
    fn tiny_matrix(&self) -> Option<Matrix<'_>> {
        None
    }
}

/// Weights to pack, and how they will be used.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub layer: &'a Layer<'a>,
    pub weights: &'a dyn WeightSource,
    pub nonzeros: usize,
    /// The bytes in which the weights were given.
    pub given_bytes: usize,
    pub groups: usize,
    pub channels_last: bool,
    /// A linear layer's runs may have any number of rows. A convolution's are taken to have many.
    pub is_linear: bool,
    /// The dense format will read a padded copy of the images, where the sparse ones need im2col.
    pub pads_images: bool,
    pub compressor: Compressor,
}

/// What a sparse format would store.
#[derive(Clone, Copy)]
pub struct Size {
    /// In the format's own unit, padding included.
    pub entries: usize,
    pub bytes: usize,
}

/// One level's kernels for a format that skips zeros. The weights that it is offered are not empty, and their sums fit
/// i32.
pub trait SparseFormat: Sync {
    fn format(&self) -> Format;

    /// The lanes of a vector, if its micro-kernel's vectors run along M. Otherwise they run along N.
    fn lanes_along_m(&self) -> Option<usize>;

    /// None if it cannot hold these weights. The exact size may take a pass over them, so unless `exact` is set, a
    /// lower bound will do.
    fn size(&self, request: &Request, exact: bool) -> Result<Option<Size>>;

    /// `size` is the exact one.
    fn pack(&'static self, request: &Request, size: Size) -> Result<Box<dyn PackedWeights>>;
}
