//! The last few rows of a channels-last image, padded, with a word for each output, as the stencil reads them.
//!
//! A word holds the input under a few neighbouring taps of a kernel row. Words of the kernel row that lie whole strides
//! apart read the same *phase*, each from its own pixel. With `first` the block's first column of input:
//!
//! ```text
//! ring[row][p][j][channel][slot] = input[row][first + j * stride + (p * taps + slot) * dilation][channel]
//! ```
//!
//! Floats are words already, so where they fill whole vectors a small kernel reads the image itself, and not the ring.

use super::stencil::Stencil;
use super::{Form, Kernels, Taps};
use crate::epilogue::Fused;
use crate::isa::{Arithmetic, Isa, MAX_LANES, Quads, kernel};
use crate::os::Scratch;
use crate::pack::im2col::{Geometry, Sizes};
use std::ops::Range;

/// The most words that a ring holds to avoid making a row twice.
const MOST_WORDS: usize = 1 << 17;

/// A larger kernel meets the padding at too many pixels.
const MOST_TAPS_IN_PLACE: usize = 9;

/// How channels fill the lanes: `pixels` neighbours, each of `words`, make whole vectors.
#[derive(Clone, Copy)]
pub struct Fold {
    pub pixels: usize,
    pub words: usize,
}

/// Where the sums of some columns go.
pub enum Target<'a> {
    /// Each multiple's are so many after the last's, and go on to a whole fold.
    Sums(&'a mut [u32], usize),
    /// With the row of the first column in it. There is one multiple, and no folding.
    Fused(&'a Fused<'a>, usize),
}

/// Some channels and columns of one image.
pub struct Ring<'a> {
    kernels: &'a Kernels,
    geometry: &'a Geometry<'a>,
    form: Form,
    fold: Fold,
    /// What is added to each integer, to give it the signedness that the arithmetic takes.
    pub shift: i32,
    /// The element of the tensor where the image's first channel starts, and the channels.
    corner: usize,
    channels: usize,
    columns: Range<usize>,
    /// The pixels in a phase, and the words from one phase to the next.
    pitch: usize,
    phase_words: usize,
    phases: usize,
    /// The rows, and then one phase of padding.
    data: &'a mut [u32],
    /// The row of the image that each of the ring's holds.
    held: &'a mut [usize],
    /// For each word of a kernel row: where its phase starts in a row, and where it starts in its phase.
    starts: &'a [[usize; 2]],
    /// Room for an address for each word of the kernel.
    inputs: &'a mut [usize],
    /// A pixel of padding.
    padding: &'a [u32],
}

impl<'a> Ring<'a> {
    pub fn new(
        kernels: &'a Kernels,
        geometry: &'a Geometry,
        (form, fold): (Form, Fold),
        (image, channels, columns): (usize, Range<usize>, Range<usize>),
        scratch: &mut Scratch<'a>,
    ) -> Self {
        let Sizes { element, height, width, .. } = **geometry;
        assert!(image < geometry.batch && channels.end <= geometry.channels && channels.len() <= fold.words);
        assert!((form.slots == 1) == element.is_float() && !columns.is_empty() && columns.end <= width.output);
        let (step, words) = (form.taps * width.dilation, width.kernel.div_ceil(form.taps));
        let (mut phases, mut extra) = width.phases(form.taps);
        if phases.saturating_mul(columns.len() + extra) > words * columns.len() {
            (phases, extra) = (words, 0);
        }
        // The stencil reads on to a whole fold, and a pixel's last vector is written whole.
        let pitch = columns.len() + extra;
        let phase_words = ((pitch + fold.pixels - 1) * fold.words + MAX_LANES).next_multiple_of(MAX_LANES);
        let is_shared = height.span(1).saturating_mul(phases * phase_words) <= MOST_WORDS;
        let rows = if is_shared { height.span(1) } else { height.kernel };

        let shift = kernels.shift(form, element);
        let data = &mut scratch.take((rows * phases + 1) * phase_words)[..(rows * phases + 1) * phase_words];
        data[rows * phases * phase_words..].fill(form.in_every_slot(geometry.padding ^ shift as u32));
        let (held, starts) = (&mut scratch.take(rows)[..rows], &mut scratch.take(words)[..words]);
        held.fill(usize::MAX);
        for (word, start) in starts.iter_mut().enumerate() {
            *start = [word % phases * phase_words, word / phases * phases * step / width.stride * fold.words];
        }
        let lanes = channels.len().next_multiple_of(MAX_LANES);
        let (inputs, padding) = (scratch.take(geometry.taps()), scratch.take(lanes));
        padding.fill(geometry.padding);
        let (corner, channels) = (image * geometry.strides().image + channels.start, channels.len());
        #[rustfmt::skip]
        return Ring {
            kernels, geometry, form, fold, shift, corner, channels, columns, pitch, phase_words, phases, data, held,
            starts, inputs, padding,
        };
    }

    /// Convolves some of the ring's columns in a row of the output. The first `count` words of each multiple's kernel,
    /// which repeat for each pixel of a fold, give the sums.
    pub fn convolve(
        &mut self,
        (row, columns): (usize, Range<usize>),
        kernel @ (taps, count, _): (&Taps, usize, usize),
        mut target: Target,
    ) {
        let (height, words, row_words) = (self.geometry.height, self.starts.len(), self.phases * self.phase_words);
        assert!(self.columns.start <= columns.start && columns.end <= self.columns.end);
        assert!(taps.plain == height.kernel * words && count <= taps.count());
        let fills_vectors = self.fold.pixels == 1 && self.fold.words == self.channels;
        if self.form.slots == 1 && fills_vectors && taps.plain <= MOST_TAPS_IN_PLACE {
            return self.convolve_in_place((row, columns), kernel, target);
        }
        let (first, rows) = ((columns.start - self.columns.start) * self.fold.words, self.held.len());
        let mut place = if rows == height.span(1) { row * height.stride % rows } else { 0 };
        let distance = if rows == height.span(1) { height.dilation } else { 1 };
        for tap_row in 0..height.kernel {
            let source = height.inside(row, tap_row);
            if let Some(source) = source.filter(|&source| self.held[place] != source) {
                self.held[place] = source;
                (self.kernels.fill_ring)(self, place);
            }
            for (input, [phase, pixel]) in self.inputs[tap_row * words..].iter_mut().zip(self.starts) {
                let start = if source.is_some() { place * row_words + phase } else { rows * row_words };
                *input = start + pixel + first;
            }
            place += distance;
            place -= if place >= rows { rows } else { 0 };
        }
        let data = self.data.as_ptr();
        self.inputs[..taps.plain].iter_mut().for_each(|input| *input = data.wrapping_add(*input).expose_provenance());
        self.inputs.copy_within(..count - taps.plain, taps.plain);
        // SAFETY: `new` sized the phases for these columns in whole folds.
        unsafe { self.multiply(0..columns.len(), 4 * self.fold.pixels * self.fold.words, kernel, &mut target) }
    }

    /// Columns whose taps are all inside go together. Each other goes alone, since it reads the one pixel of padding.
    fn convolve_in_place(
        &mut self,
        (row, columns): (usize, Range<usize>),
        kernel: (&Taps, usize, usize),
        mut target: Target,
    ) {
        let (Sizes { height, width, .. }, strides) = (**self.geometry, *self.geometry.strides());
        assert!(strides.channel == 1 && kernel.1 == kernel.0.plain && self.starts.len() == width.kernel);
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
            // SAFETY: each address leads to the channels of so many pixels within the image, or to one pixel of padding.
            unsafe { self.multiply(column - columns.start..end - columns.start, step, kernel, &mut target) };
            column = end;
        }
    }

    /// Runs the stencil for some of the target's columns, which start a fold.
    ///
    /// # Safety
    /// Each of the inputs leads to the words of those columns in whole folds, which are `input_stride` bytes apart.
    #[inline(always)]
    unsafe fn multiply(
        &self,
        columns: Range<usize>,
        input_stride: usize,
        (taps, count, multiplier): (&Taps, usize, usize),
        target: &mut Target,
    ) {
        let (lanes, folds) = (self.fold.pixels * self.fold.words, columns.len().div_ceil(self.fold.pixels));
        assert!(lanes == self.kernels.packing.padded(lanes));
        let weights = taps.checked(multiplier, lanes);
        for multiple in 0..multiplier {
            let (sums, fused) = match target {
                Target::Sums(sums, stride) => {
                    let first = multiple * *stride + columns.start * self.fold.words;
                    (sums[first..][..folds * lanes].as_mut_ptr().cast(), None)
                }
                Target::Fused(fused, top) => {
                    assert!(*top <= fused.sizes[0] && columns.end <= fused.sizes[0] - *top && folds == columns.len());
                    assert!(
                        self.kernels.packing.padded(fused.sizes[1]) == lanes
                            && fused.is_float() == (self.form.slots == 1)
                    );
                    (std::ptr::null_mut(), Some((*fused, *top + columns.start)))
                }
            };
            let stencil = Stencil {
                inputs: self.inputs[..count].as_ptr().cast(),
                input_stride,
                taps: count,
                weights: weights.wrapping_add(multiple * taps.count() * taps.stride),
                tap_stride: 4 * taps.stride,
                rows: folds,
                columns: lanes,
                sums,
                sums_stride: 4 * lanes,
                fused,
            };
            // SAFETY: the inputs are the caller's part. The weights and the target were checked.
            unsafe { self.kernels.across_channels[self.form.slots / 2](&stencil) };
        }
    }

    /// Makes the row that `place` is to hold.
    pub(super) fn fill_on<S: Isa>(&mut self, isa: S, place: usize) {
        kernel!(
            isa,
            match (self.form.slots, self.form.taps) {
                (1, _) => self.fill_by::<S, 1, 1>(isa, place),
                (2, 1) => self.fill_by::<S, 2, 1>(isa, place),
                (2, _) => self.fill_by::<S, 2, 2>(isa, place),
                (_, 3) => self.fill_by::<S, 4, 3>(isa, place),
                _ => self.fill_by::<S, 4, 4>(isa, place),
            }
        )
    }

    #[inline(always)]
    fn fill_by<S: Isa, const SLOTS: usize, const TAPS: usize>(&mut self, isa: S, place: usize) {
        let Ring { geometry, channels, pitch, fold: Fold { words, .. }, .. } = *self;
        let (width, size) = (geometry.width, if SLOTS == 1 { 4 } else { 1 });
        let row = geometry.as_ptr().wrapping_add((self.corner + self.held[place] * geometry.strides().row) * size);
        let pixel_bytes = geometry.strides().pixel * size;
        let flip = isa.splat(self.form.in_every_slot(self.shift as u32));
        let adjoins = width.stride * geometry.strides().pixel == words && words == channels;
        for phase in 0..self.phases {
            let to = self.data[(place * self.phases + phase) * self.phase_words..][..self.phase_words].as_mut_ptr();
            let mut pixel = 0;
            while pixel < pitch {
                let first = width.source(self.columns.start + pixel, phase * TAPS);
                let last = first + ((TAPS - 1) * width.dilation) as isize;
                let is_inside = first >= 0 && last < width.input as isize;
                let count =
                    if is_inside { width.strides_in(width.input - last as usize).min(pitch - pixel) } else { 1 };
                let mut from = [self.padding.as_ptr().cast::<u8>(); TAPS];
                for (slot, from) in from.iter_mut().enumerate() {
                    let column = (first + (slot * width.dilation) as isize) as usize;
                    if column < width.input {
                        *from = row.wrapping_add(column * pixel_bytes);
                    }
                }
                let (runs, length) = if adjoins { (1, count * channels) } else { (count, channels) };
                for run in 0..runs {
                    let (offset, mut lane) = (run * width.stride * pixel_bytes, 0);
                    // Zipping whole vectors of bytes takes less than half the instructions of widening them.
                    while SLOTS == 4 && lane + S::BYTES <= length {
                        // SAFETY: these lanes are within the run, in its sources and in the phase.
                        unsafe {
                            let mut lines = [isa.zero(); 4];
                            for slot in 0..TAPS {
                                lines[slot] = isa.spread(isa.load(from[slot].add(offset + lane)), 4);
                            }
                            let quarters = Quads::<false>::interleave(isa, lines);
                            for quarter in 0..4 {
                                let to = to.add((pixel + run) * words + lane + quarter * S::LANES);
                                isa.store(to, isa.xor(quarters[quarter], flip));
                            }
                        }
                        lane += S::BYTES;
                    }
                    // The last tap has the highest address, so if it can be read past its end, so can the others.
                    let may_overread = geometry.holds(from[TAPS - 1].wrapping_add(offset), length * size + S::BYTES);
                    let whole = if may_overread { length } else { length / S::LANES * S::LANES };
                    while lane < length {
                        // SAFETY: a whole vector is read only where the run or the tensor has one, as the padding does.
                        // A phase has a vector to spare after its pixels, each of which overwrites the last one's excess.
                        unsafe {
                            let mut word = flip;
                            for slot in 0..TAPS {
                                let from = from[slot].add(offset + lane * size);
                                let elements = match SLOTS {
                                    _ if lane >= whole => isa.load_partial(from, (length - lane) * size),
                                    1 => isa.load(from),
                                    _ => isa.load_part(from, 4),
                                };
                                let part = if SLOTS == 1 {
                                    elements
                                } else {
                                    // A constant power of two compiles to a shift.
                                    let bytes = isa.widen_bytes_to_i32::<false>(elements);
                                    isa.mul_i32(bytes, isa.splat(1 << (32 / SLOTS * slot)))
                                };
                                word = if SLOTS == 1 { part } else { isa.xor(word, part) };
                            }
                            isa.store(to.add((pixel + run) * words + lane), word);
                        }
                        lane += S::LANES;
                    }
                }
                pixel += count;
            }
        }
    }
}
