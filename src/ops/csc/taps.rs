//! Convolution with compressed columns whose entries name taps. The smallest kernel that holds them all turns it into a
//! product with the image's patches.

use super::columns::{Indexed, at};
use super::{Block, PANEL_BYTES};
use crate::error::{Result, require};
use crate::isa::tuning::Costs;
use crate::isa::{Isa, Level, dispatch, kernel, with_integer_arithmetic};
use crate::matrix::{Element, Operand, Order, View};
use crate::ops::Path;
use crate::ops::conv::{Dimension, Geometry, Patches};
use crate::scratch::with_scratch;
use crate::sparse::INDEX_RANGE;

/// The most entries whose indices are made at a time.
const MOST_ENTRIES: usize = 1 << 18;

/// Each entry's offset in pixels, and its channel.
#[derive(Clone, Copy)]
pub struct Taps {
    pub rows: *const i16,
    pub columns: *const i16,
    pub channels: *const i16,
}

/// A batch of channels-last images. Pairs are height, then width.
#[derive(Clone, Copy)]
pub struct Image {
    pub data: *const u8,
    pub batch: usize,
    pub channels: usize,
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [isize; 2],
    pub zero_point: i32,
}

impl Block {
    /// Convolves the image, after checking the entries' channels.
    ///
    /// # Safety
    /// Each entry has a tap, the image has its size, the block's rows are output pixels, and the output has its size.
    pub unsafe fn convolve(&self, level: Level, taps: &Taps, image: &Image) -> Result<Path> {
        let entries = self.columns.entries().len();
        // SAFETY: the caller's promise.
        unsafe {
            if entries == 0 {
                return Ok(self.convolve_singly(taps, image));
            }
            let bounds = [taps.rows, taps.columns, taps.channels].map(|array| self.columns.bounds(level, array));
            let ((least, greatest), channels) = (bounds[2], image.channels);
            require!(
                least >= 0 && (greatest as usize) < channels,
                "tap_channels holds {least} to {greatest}, outside the {channels} channels"
            );
            if entries <= MOST_ENTRIES || self.columns.count == 1 {
                return dispatch!(level, |isa| self.convolve_on(level, isa, taps, image, bounds));
            }
            let half = self.columns.count / 2;
            let part = |columns: std::ops::Range<usize>| Block {
                output: self.output.add(columns.start),
                columns: self.columns.part(columns),
                rows: self.rows.clone(),
                ..*self
            };
            part(0..half).convolve(level, taps, image)?;
            part(half..self.columns.count).convolve(level, taps, image)
        }
    }

    /// # Safety
    /// As for `convolve`, with the least and greatest of each array of the taps, which were checked.
    unsafe fn convolve_on<S: Isa>(
        &self,
        level: Level,
        isa: S,
        taps: &Taps,
        image: &Image,
        bounds: [(i16, i16); 3],
    ) -> Result<Path> {
        let [kernel_height, kernel_width, group_channels] =
            bounds.map(|(least, greatest)| usize::from(greatest.abs_diff(least)) + 1);
        let (depth, entries, pixels) =
            (kernel_height * kernel_width * group_channels, self.columns.entries(), self.rows.len());
        let fits = depth <= INDEX_RANGE && depth * S::BYTES <= PANEL_BYTES && entries.len() <= MOST_ENTRIES;
        with_integer_arithmetic!(S, false, |A| {
            // Testing each tap against the borders slows the scalar loop twice as much as gathering does the tile.
            let costs = Costs::of::<S, A>([self.columns.count, depth, entries.len()], true);
            let (true, Ok(padding)) =
                (fits && costs.panels(pixels) < 2.0 * costs.scalar(pixels), u8::try_from(image.zero_point))
            else {
                // SAFETY: the caller's promise.
                return Ok(unsafe { self.convolve_singly(taps, image) });
            };
            let [height, width] = [(0, kernel_height), (1, kernel_width)].map(|(axis, kernel)| Dimension {
                input: image.input[axis],
                output: image.output[axis],
                kernel,
                stride: image.stride[axis],
                dilation: 1,
                before: image.padding[axis] - isize::from(bounds[axis].0),
            });
            let Image { data: start, batch, channels, .. } = *image;
            let (padding, bytes) = (u32::from(padding) * 0x0101_0101, batch * height.input * width.input * channels);
            let patches =
                Patches(level, Geometry { batch, channels, group_channels, height, width, padding, start, bytes });
            let view = View::new(start.wrapping_add(bounds[2].0 as usize), Element::U8, Order::AlongDepth, channels);
            with_scratch(|mut scratch| {
                let (indices, taps) = (scratch.take::<u16>(entries.len()).wrapping_sub(entries.start), *taps);
                // SAFETY: the caller's promise. There is room for each entry's index, which is below the depth.
                unsafe {
                    kernel!(
                        isa.base(),
                        for entry in entries {
                            let offset =
                                |array, axis: usize| at::<i16>(array, entry).wrapping_sub(bounds[axis].0) as u16;
                            let tap = offset(taps.rows, 0)
                                .wrapping_mul(kernel_width as u16)
                                .wrapping_add(offset(taps.columns, 1));
                            *indices.wrapping_add(entry) =
                                tap.wrapping_mul(group_channels as u16).wrapping_add(offset(taps.channels, 2));
                        }
                    );
                    let weights = Indexed { columns: self.columns, indices, depth };
                    self.sparse::<S, A>(isa, &weights, Operand { view, gather: Some(&patches) }, false, scratch)
                }
            })
        })
    }

    /// The scalar path, which also takes scattered taps and padding that is not a byte.
    ///
    /// # Safety
    /// As for `convolve`, with the channels checked.
    unsafe fn convolve_singly(&self, taps: &Taps, image: &Image) -> Path {
        let (Image { channels, input: [height, width], output, stride, padding, zero_point, .. }, taps) =
            (*image, *taps);
        let locate = |pixel: usize| {
            let (line, column) = (pixel / output[1], pixel % output[1]);
            let data = image.data.wrapping_add(line / output[0] * height * width * channels);
            (data, (line % output[0] * stride[0]) as isize - padding[0], (column * stride[1]) as isize - padding[1])
        };
        // SAFETY: the caller's promise, and only pixels inside the image are read.
        unsafe {
            self.scalar(locate, |&(data, top, left), entry| {
                let (y, x) = (
                    (top + isize::from(at(taps.rows, entry))) as usize,
                    (left + isize::from(at(taps.columns, entry))) as usize,
                );
                if y < height && x < width {
                    (*data.add((y * width + x) * channels + at(taps.channels, entry) as usize)).into()
                } else {
                    zero_point
                }
            });
        }
        "scalar"
    }
}
