//! CSC columns whose entries each name a tap and an input channel of a convolution.

use super::{Columns, Indexed};
use crate::compat::scans::{self, TapArrays};
use crate::levels::Level;
use crate::os::Scratch;
use crate::pack::im2col::{Geometry, Sizes};
use crate::view::{MatrixMut, Unaligned, shifted};
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Tapped<'a> {
    columns: Columns<'a>,
    /// The arrays, starting at the columns' first entry.
    arrays: TapArrays<'a>,
    /// The minimum and the maximum of each array.
    bounds: [[i16; 2]; 3],
}

impl<'a> Tapped<'a> {
    /// The arrays start at the columns' first entry.
    pub fn new(level: &Level, columns: Columns<'a>, arrays: TapArrays<'a>) -> Self {
        let arrays = arrays.map(|array| &array[..columns.entries().len()]);
        Tapped {
            columns,
            arrays,
            bounds: arrays.map(|array| if array.is_empty() { [0; 2] } else { scans::bounds(level.isa, array) }),
        }
    }

    pub fn columns(&self) -> &Columns<'a> {
        &self.columns
    }

    pub fn bounds(&self) -> [[i16; 2]; 3] {
        self.bounds
    }

    /// The height, the width and the channels of the smallest kernel that holds every entry.
    pub fn kernel(&self) -> [usize; 3] {
        self.bounds.map(|[least, greatest]| usize::from(greatest.abs_diff(least)) + 1)
    }

    pub fn part(&self, level: &Level, columns: Range<usize>) -> Self {
        let columns = self.columns.part(columns);
        Tapped::new(
            level,
            columns,
            self.arrays.map(|array| &array[columns.entries().start - self.columns.entries().start..]),
        )
    }

    /// Converts each entry's tap and channel to an index into that kernel's im2col patch. The patch must have at most
    /// 2^16 elements.
    pub fn indexed<'s>(&self, level: &Level, scratch: &mut Scratch<'s>) -> Indexed<'s>
    where
        'a: 's,
    {
        let indices = &mut scratch.take(self.arrays[0].len())[..self.arrays[0].len()];
        scans::number_taps(
            level.isa,
            self.arrays,
            self.bounds.map(|it| it[0]),
            self.kernel().map(|size| size as u16),
            indices,
        );
        Indexed::new(level, self.columns, Unaligned::slice(indices))
    }

    /// Convolves some output pixels in a scalar loop. The flag says whether to add to the output. `image` describes a 1
    /// x 1 kernel, and a tap outside the image reads as `padding`.
    pub fn convolve_scalar(&self, image: &Geometry, padding: i32, pixels: Range<usize>, output: (MatrixMut, bool)) {
        let Sizes { channels, height, width, .. } = **image;
        let first = self.columns.entries().start;
        let [least, greatest] = self.bounds[2];
        assert!(self.arrays[2].is_empty() || (least >= 0 && (greatest as usize) < channels));
        let locate = |row: usize| {
            let pixel = shifted(&pixels, row).start;
            let (line, size) = (pixel / width.output, image.input_pixels() * channels);
            let data = image.tensor()[line / height.output * size..][..size].as_ptr();
            (data, height.source(line % height.output, 0), width.source(pixel % width.output, 0))
        };
        let [rows, columns, planes] = self.arrays.map(|array| array.as_ptr().wrapping_sub(first));
        // SAFETY: each entry has a tap and a channel of the image, and only pixels inside the image are read.
        self.columns.multiply_scalar(output, locate, |&(data, top, left), entry| unsafe {
            let at = |array: *const Unaligned<i16>| isize::from((*array.wrapping_add(entry)).get());
            let (y, x) = ((top + at(rows)) as usize, (left + at(columns)) as usize);
            if y < height.input && x < width.input {
                (*data.add((y * width.input + x) * channels + at(planes) as usize)).into()
            } else {
                padding
            }
        });
    }
}
