//! One run's tensors, and the normal forms that they are put in before a path is chosen.

use crate::error::Result;
use crate::pack::im2col::{Dimension, Strides};
use crate::tasks::Path;
use crate::view::{Memory, blocks};

pub struct Tensors<'a> {
    pub batch: usize,
    pub height: Dimension,
    pub width: Dimension,
    /// Each goes on at least to its last element.
    pub input: &'a [u8],
    pub output: Memory<'a, true>,
    /// Of the input, and of the output.
    pub steps: [Strides; 2],
    /// The output holds a residual.
    pub has_residual: bool,
}

impl Tensors<'_> {
    /// Whether the output has any.
    pub(super) fn has_pixels(&self) -> bool {
        ![self.batch, self.height.output, self.width.output].contains(&0)
    }

    /// The tensors from these bytes on.
    #[inline(always)]
    pub(super) fn skip(&mut self, [input, output]: [usize; 2]) -> Tensors<'_> {
        Tensors { input: self.input.get(input..).unwrap_or_default(), output: self.output.skip(output), ..*self }
    }

    /// Turns images that are one pixel wide into ones that are one pixel high, and tells whether it did.
    #[inline(always)]
    pub(super) fn lay_down(&mut self, channels_last: bool) -> bool {
        let is_column = self.width.input == 1 && self.width.is_identity();
        let can = is_column && (channels_last || self.steps.iter().all(|steps| steps.row == 1));
        if can {
            (self.height, self.width) = (self.width, self.height);
            self.steps = self.steps.map(|steps| Strides { pixel: steps.row, row: 0, ..steps });
        }
        can
    }

    /// Runs parts whose output has its pixels evenly spaced: the whole batch, or else each image, or each row. Elements of
    /// the input and the output have these sizes.
    #[inline(always)]
    pub(super) fn in_even_parts(
        mut self,
        (channels_last, channels): (bool, usize),
        sizes: [usize; 2],
        mut run: impl FnMut(Tensors) -> Result<Path>,
    ) -> Result<Path> {
        let Tensors { batch, height, steps: [input, output], .. } = self;
        let mut path = "empty";
        let shape = [batch, channels, height.output, self.width.output];
        if shape.contains(&0) {
            return Ok(path);
        }
        let images = if output.are_even(channels_last, shape) { batch } else { 1 };
        let is_whole =
            images == batch && batch > 1 || output.are_even(channels_last, [1, channels, shape[2], shape[3]]);
        for images in blocks(0..batch, images) {
            for rows in blocks(0..height.output, if is_whole { height.output } else { 1 }) {
                let start = images.start * output.image + rows.start * output.row;
                let part = self.skip([images.start * input.image * sizes[0], start * sizes[1]]);
                let height = Dimension { output: rows.len(), before: -height.source(rows.start, 0), ..height };
                path = run(Tensors { batch: images.len(), height, ..part })?;
            }
        }
        Ok(path)
    }
}
