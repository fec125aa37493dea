//! A ring buffer of the last few rows of a channels-last image, with their padding and with a KR group for each output.
//!
//! A KR group holds the input under a few neighbouring taps of a kernel row. Groups that lie a whole number of strides
//! apart read the same *phase*, each at its own pixel. If `first` is the block's first column of input:
//!
//! ```text
//! ring[row][p][j][channel][slot] = input[row][first + j * stride + (p * taps + slot) * dilation][channel]
//! ```
//!
//! Floats need no grouping. If they fill whole vectors, a small kernel reads the image in place and skips the ring.

use super::stencil::Stencil;
use super::{Grouping, Kernels, Taps};
use crate::epilogue::Fused;
use crate::isa::{Arithmetic, Isa, MAX_LANES, Quads, kernel};
use crate::os::Scratch;
use crate::pack::im2col::{Geometry, Sizes};
use std::ops::Range;

/// The most KR groups that a ring may hold in order to avoid packing a row twice.
const MOST_GROUPS: usize = 1 << 17;

/// A larger kernel would meet the padding at too many pixels to read in place.
const MOST_TAPS_IN_PLACE: usize = 9;

/// How channels fill the lanes. So many neighbouring pixels, of `pixel_lanes` each, make whole vectors.
#[derive(Clone, Copy)]
pub struct Fold {
    pub pixels: usize,
    pub pixel_lanes: usize,
}

/// Where the sums of some columns go.
pub enum Target<'a> {
    /// Accumulators, padded to a whole fold. The number is the distance between the outputs of one input channel.
    Sums(&'a mut [u32], usize),
    /// A fused epilogue, with the row of its block for the first column. It needs a multiplier of 1 and no folding.
    Fused(&'a Fused<'a>, usize),
}

/// The packed input for some channels and columns of one image.
pub struct Ring<'a> {
    kernels: &'a Kernels,
    geometry: &'a Geometry<'a>,
    grouping: Grouping,
    fold: Fold,
    /// This is added to each integer, to give it the signedness that the dot product takes.
    pub shift: i32,
    /// The offset of the first channel of the image's first pixel, and the number of channels.
    corner: usize,
    channels: usize,
    columns: Range<usize>,
    /// The pixels in a phase, and the KR groups from one phase to the next.
    pitch: usize,
    phase_stride: usize,
    phases: usize,
    /// The rows, and then one phase of padding.
    data: &'a mut [u32],
    /// The row of the image that each row of the ring holds.
    held: &'a mut [usize],
    /// For each KR group of a kernel row: the offset of its phase in a row, and its own offset in that phase.
    starts: &'a [[usize; 2]],
    /// Room for the input address of each KR group of the kernel.
    inputs: &'a mut [usize],
    /// A pixel of padding.
    padding: &'a [u32],
}

impl<'a> Ring<'a> {
    pub fn new(
        kernels: &'a Kernels,
        geometry: &'a Geometry,
        (grouping, fold): (Grouping, Fold),
        (image, channels, columns): (usize, Range<usize>, Range<usize>),
        scratch: &mut Scratch<'a>,
    ) -> Self {
        let Sizes { element, height, width, .. } = **geometry;
        assert!(image < geometry.batch && channels.end <= geometry.channels && channels.len() <= fold.pixel_lanes);
        assert!((grouping.kr == 1) == element.is_float() && !columns.is_empty() && columns.end <= width.output);
        let (step, k_groups) = (grouping.taps * width.dilation, width.kernel.div_ceil(grouping.taps));
        let (mut phases, mut extra) = width.phases(grouping.taps);
        if phases.saturating_mul(columns.len() + extra) > k_groups * columns.len() {
            (phases, extra) = (k_groups, 0);
        }
        // The micro-kernel reads whole folds, and a pixel's last vector is stored whole.
        let pitch = columns.len() + extra;
        let phase_stride = ((pitch + fold.pixels - 1) * fold.pixel_lanes + MAX_LANES).next_multiple_of(MAX_LANES);
        let is_shared = height.span(1).saturating_mul(phases * phase_stride) <= MOST_GROUPS;
        let rows = if is_shared { height.span(1) } else { height.kernel };

        let shift = kernels.shift(grouping, element);
        let data = &mut scratch.take((rows * phases + 1) * phase_stride)[..(rows * phases + 1) * phase_stride];
        data[rows * phases * phase_stride..].fill(grouping.in_every_slot(geometry.padding ^ shift as u32));
        let (held, starts) = (&mut scratch.take(rows)[..rows], &mut scratch.take(k_groups)[..k_groups]);
        held.fill(usize::MAX);
        for (k_group, start) in starts.iter_mut().enumerate() {
            *start =
                [k_group % phases * phase_stride, k_group / phases * phases * step / width.stride * fold.pixel_lanes];
        }
        let lanes = channels.len().next_multiple_of(MAX_LANES);
        let (inputs, padding) = (scratch.take(geometry.taps()), scratch.take(lanes));
        padding.fill(geometry.padding);
        let (corner, channels) = (image * geometry.strides().image + channels.start, channels.len());
        #[rustfmt::skip]
        return Ring {
            kernels, geometry, grouping, fold, shift, corner, channels, columns, pitch, phase_stride, phases, data, held,
            starts, inputs, padding,
        };
    }

    /// Convolves some of the ring's columns for one row of the output. It multiplies the first `count` KR groups of the
    /// weights, which must be repeated for each pixel of a fold.
    pub fn convolve(
        &mut self,
        (row, columns): (usize, Range<usize>),
        kernel @ (taps, count, _): (&Taps, usize, usize),
        mut target: Target,
    ) {
        let (height, k_groups, row_stride) = (self.geometry.height, self.starts.len(), self.phases * self.phase_stride);
        assert!(self.columns.start <= columns.start && columns.end <= self.columns.end);
        assert!(taps.main_groups == height.kernel * k_groups && count <= taps.count());
        let fills_vectors = self.fold.pixels == 1 && self.fold.pixel_lanes == self.channels;
        if self.grouping.kr == 1 && fills_vectors && taps.main_groups <= MOST_TAPS_IN_PLACE {
            return self.convolve_in_place((row, columns), kernel, target);
        }
        let (first, rows) = ((columns.start - self.columns.start) * self.fold.pixel_lanes, self.held.len());
        let mut ring_row = if rows == height.span(1) { row * height.stride % rows } else { 0 };
        let distance = if rows == height.span(1) { height.dilation } else { 1 };
        for tap_row in 0..height.kernel {
            let source = height.inside(row, tap_row);
            if let Some(source) = source.filter(|&source| self.held[ring_row] != source) {
                self.held[ring_row] = source;
                (self.kernels.fill_ring)(self, ring_row);
            }
            for (input, [phase, pixel]) in self.inputs[tap_row * k_groups..].iter_mut().zip(self.starts) {
                let start = if source.is_some() { ring_row * row_stride + phase } else { rows * row_stride };
                *input = start + pixel + first;
            }
            ring_row += distance;
            ring_row -= if ring_row >= rows { rows } else { 0 };
        }
        let data = self.data.as_ptr();
        self.inputs[..taps.main_groups]
            .iter_mut()
            .for_each(|input| *input = data.wrapping_add(*input).expose_provenance());
        self.inputs.copy_within(..count - taps.main_groups, taps.main_groups);
        // SAFETY: `new` sized the phases for these columns in whole folds.
        unsafe { self.multiply(0..columns.len(), 4 * self.fold.pixels * self.fold.pixel_lanes, kernel, &mut target) }
    }

    /// Columns that meet no padding are computed together. The others go one at a time, because there is only one pixel
    /// of padding to read.
    fn convolve_in_place(
        &mut self,
        (row, columns): (usize, Range<usize>),
        kernel: (&Taps, usize, usize),
        mut target: Target,
    ) {
        let (Sizes { height, width, .. }, strides) = (**self.geometry, *self.geometry.strides());
        assert!(strides.channel == 1 && kernel.1 == kernel.0.main_groups && self.starts.len() == width.kernel);
        let is_inside = height.inside(row, 0).and(height.inside(row, height.kernel - 1)).is_some();
        let inner = if is_inside { width.meeting(0).start..width.meeting(width.kernel - 1).end } else { 0..0 };
        let (tensor, mut column) = (self.geometry.as_ptr(), columns.start);
        while column < columns.end {
            let end = if inner.contains(&column) { inner.end.min(columns.end) } else { column + 1 };
            for (tap_row, inputs) in self.inputs.chunks_mut(width.kernel).take(height.kernel).enumerate() {
                let y = height.inside(row, tap_row);
                for (tap, input) in inputs.iter_mut().enumerate() {
                    let pixel = y
                        .zip(width.inside(column, tap))
                        .map(|(y, x)| self.corner + y * strides.row + x * strides.pixel);
                    *input = pixel
                        .map_or(self.padding.as_ptr().cast(), |at| tensor.wrapping_add(4 * at))
                        .expose_provenance();
                }
            }
            let step = (4 * width.stride).wrapping_mul(strides.pixel);
            // SAFETY: each address leads to the channels of so many pixels within the image, or to one pixel of
            // padding.
            unsafe { self.multiply(column - columns.start..end - columns.start, step, kernel, &mut target) };
            column = end;
        }
    }

    /// Runs the micro-kernel for some of the target's columns. The first of them starts a fold.
    ///
    /// # Safety
    /// Each input address leads to those columns in whole folds, which are `input_stride` bytes apart.
    #[inline(always)]
    unsafe fn multiply(
        &self,
        columns: Range<usize>,
        input_stride: usize,
        (taps, count, multiplier): (&Taps, usize, usize),
        target: &mut Target,
    ) {
        let (lanes, folds) = (self.fold.pixels * self.fold.pixel_lanes, columns.len().div_ceil(self.fold.pixels));
        assert!(lanes == self.kernels.packing.padded(lanes));
        let weights = taps.checked(multiplier, lanes);
        for output_index in 0..multiplier {
            let (sums, fused) = match target {
                Target::Sums(sums, stride) => {
                    let first = output_index * *stride + columns.start * self.fold.pixel_lanes;
                    (sums[first..][..folds * lanes].as_mut_ptr().cast(), None)
                }
                Target::Fused(fused, top) => {
                    assert!(*top <= fused.sizes[0] && columns.end <= fused.sizes[0] - *top && folds == columns.len());
                    assert!(
                        self.kernels.packing.padded(fused.sizes[1]) == lanes
                            && fused.is_float() == (self.grouping.kr == 1)
                    );
                    (std::ptr::null_mut(), Some((*fused, *top + columns.start)))
                }
            };
            let stencil = Stencil {
                inputs: self.inputs[..count].as_ptr().cast(),
                input_stride,
                taps: count,
                weights: weights.wrapping_add(output_index * taps.count() * taps.stride),
                tap_stride: 4 * taps.stride,
                rows: folds,
                columns: lanes,
                sums,
                sums_stride: 4 * lanes,
                fused,
            };
            // SAFETY: the caller vouches for the inputs, and the weights and the target were checked.
            unsafe { self.kernels.across_channels[self.grouping.kr / 2](&stencil) };
        }
    }

    /// Packs the row of the image that `held` assigns to this row of the ring.
    pub(super) fn fill<S: Isa>(&mut self, isa: S, ring_row: usize) {
        kernel!(
            isa,
            match (self.grouping.kr, self.grouping.taps) {
                (1, _) => self.fill_as::<S, 1, 1>(isa, ring_row),
                (2, 1) => self.fill_as::<S, 2, 1>(isa, ring_row),
                (2, _) => self.fill_as::<S, 2, 2>(isa, ring_row),
                (_, 3) => self.fill_as::<S, 4, 3>(isa, ring_row),
                _ => self.fill_as::<S, 4, 4>(isa, ring_row),
            }
        )
    }

    #[inline(always)]
    fn fill_as<S: Isa, const KR: usize, const TAPS: usize>(&mut self, isa: S, ring_row: usize) {
        let Ring { geometry, channels, pitch, fold: Fold { pixel_lanes, .. }, .. } = *self;
        let (width, size) = (geometry.width, if KR == 1 { 4 } else { 1 });
        let row = geometry.as_ptr().wrapping_add((self.corner + self.held[ring_row] * geometry.strides().row) * size);
        let pixel_bytes = geometry.strides().pixel * size;
        let flip = isa.splat(self.grouping.in_every_slot(self.shift as u32));
        let adjoins = width.stride * geometry.strides().pixel == pixel_lanes && pixel_lanes == channels;
        for phase in 0..self.phases {
            let to =
                self.data[(ring_row * self.phases + phase) * self.phase_stride..][..self.phase_stride].as_mut_ptr();
            let mut pixel = 0;
            while pixel < pitch {
                let first = width.source(self.columns.start + pixel, phase * TAPS);
                let last = first + ((TAPS - 1) * width.dilation) as isize;
                let is_inside = first >= 0 && last < width.input as isize;
                let count =
                    if is_inside { width.strides_in(width.input - last as usize).min(pitch - pixel) } else { 1 };
                let mut from = [self.padding.as_ptr().cast::<u8>(); TAPS];
                let mut highest = row;
                for (slot, from) in from.iter_mut().enumerate() {
                    let column = (first + (slot * width.dilation) as isize) as usize;
                    if column < width.input {
                        highest = row.wrapping_add(column * pixel_bytes);
                        *from = highest;
                    }
                }
                let (runs, length) = if adjoins { (1, count * channels) } else { (count, channels) };
                // A last, partial vector is loaded whole if the tensor has the bytes that follow it.
                let may_overread = |run: usize| {
                    geometry.holds(highest.wrapping_add(run * width.stride * pixel_bytes), length * size + S::BYTES)
                };
                let loads_whole_vectors = length.is_multiple_of(S::LANES) || may_overread(runs - 1);
                for run in 0..runs {
                    let (offset, mut lane) = (run * width.stride * pixel_bytes, 0);
                    // Zipping whole vectors of bytes takes less than half the instructions of widening them.
                    while KR == 4 && lane + S::BYTES <= length {
                        // SAFETY: these lanes are within the run, in its sources and in the phase.
                        unsafe {
                            let mut lines = [isa.zero(); 4];
                            for slot in 0..TAPS {
                                lines[slot] = isa.spread(isa.load(from[slot].add(offset + lane)), 4);
                            }
                            let quarters = Quads::<false>::interleave(isa, lines);
                            for quarter in 0..4 {
                                let to = to.add((pixel + run) * pixel_lanes + lane + quarter * S::LANES);
                                isa.store(to, isa.xor(quarters[quarter], flip));
                            }
                        }
                        lane += S::BYTES;
                    }
                    macro_rules! pack_vector {
                        (|$from:ident| $load:expr) => {{
                            let mut k_group = flip;
                            for slot in 0..TAPS {
                                let $from = from[slot].add(offset + lane * size);
                                k_group = if KR == 1 {
                                    $load
                                } else {
                                    // A constant power of two compiles to a shift.
                                    let bytes = isa.widen_bytes_to_i32::<false>($load);
                                    isa.xor(k_group, isa.mul_i32(bytes, isa.splat(1 << (32 / KR * slot))))
                                };
                            }
                            isa.store(to.add((pixel + run) * pixel_lanes + lane), k_group);
                        }};
                    }
                    let whole =
                        if loads_whole_vectors || may_overread(run) { length } else { length / S::LANES * S::LANES };
                    // SAFETY: a whole vector is read only where the run or the tensor has one, and the padding always
                    // does. A phase has a vector to spare after its pixels, each of which overwrites the last one's
                    // excess.
                    unsafe {
                        while lane < whole {
                            pack_vector!(|from| if KR == 1 { isa.load(from) } else { isa.load_part(from, 4) });
                            lane += S::LANES;
                        }
                        if lane < length {
                            pack_vector!(|from| isa.load_partial(from, (length - lane) * size));
                        }
                    }
                }
                pixel += count;
            }
        }
    }
}
