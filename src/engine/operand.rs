//! A dense operand, which lies in memory as a matrix or is gathered a block at a time.

use crate::kernels::image::{Gatherer, Geometry};
use crate::kernels::pack::Block;
use crate::os::Scratch;
use crate::view::{Batch, Element, Matrix};
use std::ops::Range;

/// Makes blocks of matrices that do not lie in memory as such.
pub trait Gather: Sync {
    fn element(&self) -> Element;

    /// The tensor and the first channel of an item, if its rows are the patches of channels-last images.
    fn patches(&self, _item: usize) -> Option<(&Geometry<'_>, usize)> {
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

impl Gather for Images<'_> {
    fn element(&self) -> Element {
        self.geometry.element
    }

    fn patches(&self, item: usize) -> Option<(&Geometry<'_>, usize)> {
        self.channels_last.then(|| (&self.geometry, self.first_channel + item * self.geometry.group_channels))
    }

    fn gather<'s>(&self, item: usize, block: [Range<usize>; 2], scratch: &mut Scratch<'s>) -> Block<'s> {
        (self.gather)(&self.geometry, self.first_channel + item * self.geometry.group_channels, block, scratch)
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
    pub fn block<'s>(&self, rows: Range<usize>, depth: Range<usize>, scratch: &mut Scratch<'s>) -> Block<'s>
    where
        'a: 's,
    {
        match *self {
            Operand::InPlace(matrix) => matrix.block(rows, depth).into(),
            Operand::Gathered(gather, item) => gather.gather(item, [rows, depth], scratch),
        }
    }
}
