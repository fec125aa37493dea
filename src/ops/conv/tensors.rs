//! The tensors of one run, and how they are cut into parts that a format can take.

use crate::error::Result;
use crate::formats::layer::Layer;
use crate::formats::wide::staged;
use crate::pack::im2col::{Dimension, Shape, Strides};
use crate::tasks::Path;
use crate::view::{Memory, blocks};

pub struct Tensors<'a> {
    pub batch: usize,
    pub height: Dimension,
    pub width: Dimension,
    /// Both tensors reach at least to their last element. They are not slices, because their gaps are not ours.
    pub input: Memory<'a>,
    pub output: Memory<'a, true>,
    /// The strides of the input, and then those of the output.
    pub strides: [Strides; 2],
    /// The input has gaps, which another thread may be writing.
    pub input_has_gaps: bool,
    /// The output holds a residual.
    pub has_residual: bool,
}

impl Tensors<'_> {
    /// Whether the output has any pixels.
    pub(super) fn has_pixels(&self) -> bool {
        ![self.batch, self.height.output, self.width.output].contains(&0)
    }

    /// The tensors that start so many bytes later. An input that is all padding may be shorter than that.
    #[inline(always)]
    pub(super) fn skip(&mut self, [input, output]: [usize; 2]) -> Tensors<'_> {
        let input = input.min(self.input.bytes().unwrap_or(0));
        Tensors { input: self.input.skip(input), output: self.output.skip(output), ..*self }
    }

    /// Transposes images that are one pixel wide, so that vectors run along them. Returns whether it did.
    #[inline(always)]
    pub(super) fn transpose_if_column(&mut self, channels_last: bool) -> bool {
        let is_column = self.width.input == 1 && self.width.is_identity();
        let transposes = is_column && (channels_last || self.strides.iter().all(|strides| strides.row == 1));
        if transposes {
            (self.height, self.width) = (self.width, self.height);
            self.strides = self.strides.map(|strides| Strides { pixel: strides.row, row: 0, ..strides });
        }
        transposes
    }

    /// The images, rows and columns of the largest part whose output pixels are evenly spaced. A wide layer's part must
    /// also fit in `room` bytes of staging memory.
    #[inline(always)]
    fn part_sizes(&self, layer: &Layer, shape: &Shape, room: usize) -> [usize; 3] {
        let Tensors { batch, height, width, strides: [_, output], .. } = *self;
        let is_even =
            |images| output.are_even(shape.channels_last, [images, layer.channels, height.output, width.output]);
        let mut sizes = match is_even(batch) {
            true => [batch, height.output, width.output],
            false => [1, if is_even(1) { height.output } else { 1 }, width.output],
        };
        let staging_bytes = |[images, rows, columns]: [usize; 3]| {
            let inputs = [images, shape.in_channels, height.span(rows), width.span(columns)];
            staged::bytes_for(layer, inputs.into_iter().fold(1, usize::saturating_mul), images * rows * columns)
        };
        while layer.wide
            && staging_bytes(sizes) > room
            && let Some(outermost) = sizes.iter_mut().find(|size| **size > 1)
        {
            *outermost = outermost.div_ceil(2);
        }
        sizes
    }

    /// Calls `run` for each part of the output. A wide layer's parts have only the input that they read.
    #[inline(always)]
    pub(super) fn for_each_part(
        mut self,
        (layer, shape, room): (&Layer, &Shape, usize),
        mut run: impl FnMut(Tensors) -> Result<Path>,
    ) -> Result<Path> {
        let mut path = "empty";
        if !self.has_pixels() || layer.channels == 0 {
            return Ok(path);
        }
        let (sizes, [input, output]) = (self.part_sizes(layer, shape, room), self.strides);
        for images in blocks(0..self.batch, sizes[0]) {
            for rows in blocks(0..self.height.output, sizes[1]) {
                for columns in blocks(0..self.width.output, sizes[2]) {
                    let (top, height) = self.height.part(&rows, layer.wide);
                    let (left, width) = self.width.part(&columns, layer.wide);
                    let part = self.skip([
                        input.offset(images.start, top, left) * layer.input.size(),
                        output.offset(images.start, rows.start, columns.start) * layer.output.size(),
                    ]);
                    path = run(Tensors { batch: images.len(), height, width, ..part })?;
                }
            }
        }
        Ok(path)
    }
}
