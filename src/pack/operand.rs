//! A dense operand, which is either a matrix in memory or is gathered one block at a time, as by im2col.

use super::im2col::{Gatherer, Geometry};
use crate::os::Scratch;
use crate::pack::Block;
use crate::view::{Batch, Element, Matrix};
use std::ops::Range;

/// Produces blocks of matrices that are not stored as matrices.
pub trait Gather: Sync {
    fn element(&self) -> Element;

    /// Returns the images, if the rows are their im2col patches. Some formats read the images directly.
    fn images(&self) -> Option<&Images<'_>> {
        None
    }

    /// Gathers a block of one item. Its rows may be padded to a whole KR group. It takes from `scratch` at most 1.5
    /// times the block's size, plus three cache lines for each line.
    fn gather<'s>(&self, item: usize, block: [Range<usize>; 2], scratch: &mut Scratch<'s>) -> Block<'s>;
}

/// The im2col matrices of a tensor: one for each group or, with the channels first, for each image and group.
pub struct Images<'a> {
    pub gather: Gatherer,
    pub geometry: Geometry<'a>,
    /// The first input channel of the first group.
    pub first_channel: usize,
    pub channels_last: bool,
}

impl Images<'_> {
    #[inline(always)]
    pub fn first_channel_of(&self, item: usize) -> usize {
        self.first_channel + item * self.geometry.group_channels
    }
}

impl Gather for Images<'_> {
    fn element(&self) -> Element {
        self.geometry.element
    }

    fn images(&self) -> Option<&Images<'_>> {
        Some(self)
    }

    fn gather<'s>(&self, item: usize, block: [Range<usize>; 2], scratch: &mut Scratch<'s>) -> Block<'s> {
        (self.gather)(&self.geometry, self.first_channel_of(item), block, scratch)
    }
}

/// One operand for each product in a batch.
#[derive(Clone, Copy)]
pub enum Operands<'a> {
    InPlace(Batch<'a>),
    Gathered(&'a dyn Gather),
}

impl<'a> Operands<'a> {
    /// The images of a convolution whose input is not in place.
    pub fn images(&self) -> &'a Images<'a> {
        let Operands::Gathered(gather) = *self else { unreachable!("the input is not in place") };
        gather.images().expect("a convolution gathers from images")
    }

    #[inline(always)]
    pub fn item(&self, item: usize) -> Operand<'a> {
        match self {
            Operands::InPlace(batch) => Operand::InPlace(batch.item(item)),
            Operands::Gathered(gather) => Operand::Gathered(*gather, item),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    InPlace(Matrix<'a>),
    /// A gather, and the number of one of its items.
    Gathered(&'a dyn Gather, usize),
}

impl<'a> Operand<'a> {
    #[inline(always)]
    pub fn element(&self) -> Element {
        match self {
            Operand::InPlace(matrix) => matrix.element,
            Operand::Gathered(gather, _) => gather.element(),
        }
    }

    #[inline(always)]
    pub fn in_place(&self) -> Option<&Matrix<'a>> {
        if let Operand::InPlace(matrix) = self { Some(matrix) } else { None }
    }

    /// Returns a block of the operand. Its rows may run on past `k`, to a whole KR group.
    #[inline(always)]
    pub fn block<'s>(&self, rows: Range<usize>, k: Range<usize>, scratch: &mut Scratch<'s>) -> Block<'s>
    where
        'a: 's,
    {
        match *self {
            Operand::InPlace(matrix) => matrix.block(rows, k).into(),
            Operand::Gathered(gather, item) => gather.gather(item, [rows, k], scratch),
        }
    }
}
