//! A dense operand, which lies in memory as a matrix or is gathered a block at a time.

use super::im2col::{Gatherer, Geometry};
use crate::os::Scratch;
use crate::pack::Block;
use crate::view::{Batch, Element, Matrix};
use std::ops::Range;

/// Makes blocks of matrices that do not lie in memory as such.
pub trait Gather: Sync {
    fn element(&self) -> Element;

    /// The images, if the rows are their patches. Some formats read those without im2col.
    fn images(&self) -> Option<&Images<'_>> {
        None
    }

    /// Takes at most one and a half times the block's size from `scratch`, and three cache lines more for each line.
    /// Rows may go on to a whole word.
    fn gather<'s>(&self, item: usize, block: [Range<usize>; 2], scratch: &mut Scratch<'s>) -> Block<'s>;
}

/// The im2col matrices of a tensor: one for each group or, with the channels first, for each image and group.
pub struct Images<'a> {
    pub gather: Gatherer,
    pub geometry: Geometry<'a>,
    /// Of the first group.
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

/// The operands of equal products.
pub enum Operands<'a> {
    InPlace(Batch<'a>),
    Gathered(&'a dyn Gather),
}

impl<'a> Operands<'a> {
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
    /// One item of a gather.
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

    /// The block's rows may go on past the depth, to a whole word.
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
