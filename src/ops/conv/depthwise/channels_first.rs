//! Depthwise convolution of a channels-first image, one channel and one block of its output at a time.
//!
//! The input that a block reads is first copied into a *frame* of zeros, which are its padding: as f32, or as i16 less
//! the zero point. The stencil wants one word for each output column, so the frame is then dealt into *phases*:
//!
//! ```text
//! phase[p][j] = frame[j * stride + p]                  for integers, paired with frame[j * stride + p + dilation]
//! ```
//!
//! The frame already is its only phase for floats with a stride of 1, and for undilated integers with a stride of 2.

use super::Part;
use crate::dense::Stencil;
use crate::epilogue::{STRIP_ROWS, Strip};
use crate::isa::tuning::DEPTHWISE_STRIP_SUMS;
use crate::isa::{Arithmetic, Float, Isa, MAX_LANES, Pairs, in_register, kernel};
use crate::matrix::{Element, blocks, even_block_size};
use crate::ops::conv::{Dimension, Geometry, Shape};
use crate::pack::{Reader, Source, with_source};
use crate::scratch::Scratch;
use std::ops::Range;

/// The most elements in a frame, and the most output columns in a block.
const FRAME_ELEMENTS: usize = 1 << 17;
const BLOCK_COLUMNS: usize = 512;

/// The input that `count` outputs span.
fn reach(count: usize, kernel: usize, stride: usize, dilation: usize) -> usize {
    (count - 1) * stride + (kernel - 1) * dilation + 1
}

/// The words in a row of a phase, for a block of this many columns. An odd kernel's last pair reaches one tap further.
fn row_words(columns: usize, kernel: usize, stride: usize, dilation: usize) -> usize {
    reach(columns, kernel.next_multiple_of(2), stride, dilation).div_ceil(stride).next_multiple_of(MAX_LANES / 2)
}

/// Whether the frame of one output row fits.
pub fn fits(shape: &Shape) -> bool {
    let Shape { kernel, stride, dilation, .. } = *shape;
    let pitch = row_words(BLOCK_COLUMNS, kernel[1], stride[1], dilation[1]).saturating_mul(stride[1]);
    pitch.saturating_mul(reach(1, kernel[0], stride[0], dilation[0])) <= FRAME_ELEMENTS
}

/// Where one block's input lies in a plane and in the frame. Sizes are in elements.
#[derive(Clone, Copy)]
struct Frame {
    data: *mut u8,
    pitch: usize,
    rows: usize,
    /// The part that is not padding: its size, and its first element in the frame and in the plane.
    inside: [usize; 2],
    first: usize,
    source: usize,
    /// The phases, one after another, if they are not the frame itself.
    phases: Option<*mut u32>,
    phase_words: usize,
}

impl Part<'_> {
    /// # Safety
    /// The shape `fits`, the image and the output have the geometry's sizes, and no other thread writes this part.
    pub(super) unsafe fn run_channels_first<S: Isa>(&self, isa: S, mut scratch: Scratch) {
        let Geometry { height, width, .. } = *self.geometry;
        let most_sums = DEPTHWISE_STRIP_SUMS / self.multiplier;
        let columns = even_block_size(width.output, BLOCK_COLUMNS, MAX_LANES).min(width.output);
        let pitch = row_words(columns, width.kernel, width.stride, width.dilation) * width.stride;
        let most_rows =
            (FRAME_ELEMENTS / pitch - reach(1, height.kernel, height.stride, height.dilation)) / height.stride + 1;
        // A block is whole rows or part of one, so that its outputs are consecutive.
        let most_rows = if columns < width.output { 1 } else { most_rows.min(most_sums / 2 / columns).max(1) };
        for rows in
            blocks(self.rows.clone(), even_block_size(self.rows.len(), most_rows, if most_rows >= 8 { 4 } else { 1 }))
        {
            for columns in blocks(0..width.output, columns) {
                // SAFETY: the caller's promise, and the block's frame fits.
                unsafe {
                    if self.layer.input.is_float() {
                        self.run_block::<S, Float>(isa, rows.clone(), columns, pitch, scratch.rest());
                    } else {
                        self.run_block::<S, Pairs>(isa, rows.clone(), columns, pitch, scratch.rest());
                    }
                }
            }
        }
    }

    /// # Safety
    /// As for `run_channels_first`. The block is within the part, and `pitch` is enough for its columns.
    unsafe fn run_block<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        rows: Range<usize>,
        columns: Range<usize>,
        pitch: usize,
        mut scratch: Scratch,
    ) {
        let Part { layer, multiplier, words, ref inputs, .. } = *self;
        let Geometry { height, width, .. } = *self.geometry;
        let frame = Frame::new::<A>(self.geometry, &rows, &columns, pitch, &mut scratch);
        let (row_bytes, pairs) = (4 * pitch / width.stride, width.kernel.div_ceil(A::GROUP));
        let offsets = scratch.take::<usize>(words.taps);
        for tap in 0..words.taps {
            let (down, across) = (tap / pairs * height.dilation, tap % pairs * A::GROUP * width.dilation);
            // SAFETY: there is room for each tap.
            unsafe {
                *offsets.add(tap) =
                    down * row_bytes + 4 * (across % width.stride * frame.phase_words + across / width.stride)
            };
        }
        let pixels = rows.start * width.output + columns.start..(rows.end - 1) * width.output + columns.end;
        let stride = 4 * (pixels.len() + S::LANES).next_multiple_of(S::LANES);
        let together = ((4 * DEPTHWISE_STRIP_SUMS / stride).min(STRIP_ROWS) / multiplier).max(1);
        let sums = scratch.take::<u8>(together * multiplier * stride);
        let mut stencil = Stencil {
            input: frame.phases.map_or(frame.data, |phases| phases.cast()),
            element: if A::FLOAT { Element::F32 } else { Element::I32 },
            input_stride: height.stride * row_bytes,
            rows: rows.len(),
            columns: columns.len(),
            sums_stride: 4 * columns.len(),
            ..self.stencil(offsets, true)
        };
        let plane_bytes = height.input * width.input * layer.input.size();
        for some in blocks(inputs.clone(), together) {
            // SAFETY: the caller's promise. Each channel's sums have a vector to spare.
            unsafe {
                for (line, input) in some.clone().enumerate() {
                    let plane = self.input.wrapping_add(input * plane_bytes);
                    with_source!(A, layer.input, |T| frame.fill::<_, A, T>(
                        isa.base(),
                        self.geometry,
                        plane,
                        -layer.input_zero_point
                    ));
                    for multiple in 0..multiplier {
                        (stencil.weights, stencil.sums) = (
                            words.of(multiple, input - inputs.start),
                            sums.add((line * multiplier + multiple) * stride),
                        );
                        stencil.run(isa);
                    }
                }
                self.output.write(
                    isa,
                    &Strip::plain(sums, stride, some.start * multiplier..some.end * multiplier, pixels.clone()),
                );
            }
        }
    }
}

impl Frame {
    /// A frame of zeros.
    fn new<A: Arithmetic>(
        geometry: &Geometry,
        rows: &Range<usize>,
        columns: &Range<usize>,
        pitch: usize,
        scratch: &mut Scratch,
    ) -> Frame {
        let Geometry { height, width, .. } = *geometry;
        // The frame's extent, then the padding before the input, the input inside, and where that starts.
        let cut = |dimension: Dimension, outputs: &Range<usize>| {
            let extent = reach(outputs.len(), dimension.kernel, dimension.stride, dimension.dilation);
            let start = dimension.source(outputs.start, 0);
            let [first, end] = [start, start + extent as isize].map(|at| at.clamp(0, dimension.input as isize));
            (extent, (first - start).clamp(0, extent as isize) as usize, (end - first) as usize, first as usize)
        };
        let ((rows, top, inside_rows, source_row), (_, left, inside_columns, source_column)) =
            (cut(height, rows), cut(width, columns));
        // Vectors run past the last row, and a phase's pairs past the last vector.
        let phase_words = (rows * pitch / width.stride + 2 * MAX_LANES).next_multiple_of(2 * MAX_LANES);
        let bytes = ((phase_words + 1) * width.stride + width.dilation.min(pitch)) * 4 / A::GROUP;
        let data = scratch.take::<u8>(bytes);
        // SAFETY: that much was taken.
        unsafe { data.write_bytes(0, bytes) };
        let is_phase = width.stride == A::GROUP && (A::FLOAT || width.dilation == 1);
        let phases = (!is_phase).then(|| scratch.take(width.stride * phase_words));
        Frame {
            data,
            pitch,
            rows,
            inside: [inside_rows, inside_columns],
            first: top * pitch + left,
            source: source_row * width.input + source_column,
            phases,
            phase_words,
        }
    }

    /// Copies a plane's part, adding `shift` to integers, and deals it into the phases.
    ///
    /// # Safety
    /// The plane is one of the geometry's.
    unsafe fn fill<S: Isa, A: Arithmetic, T: Source>(&self, isa: S, geometry: &Geometry, plane: *const u8, shift: i32) {
        kernel!(isa, {
            let (frame, geometry) = (*self, *geometry);
            let (reader, span, size) = (Reader::<S, A, T>::new(isa, shift), Reader::<S, A, T>::SPAN, 4 / A::GROUP);
            let (whole, tail) = (frame.inside[1] / span, frame.inside[1] % span);
            let mask = isa.keep_bytes(isa.splat(u32::MAX), tail * size);
            let (mut from, mut to) =
                (plane.wrapping_add(frame.source * T::SIZE), frame.data.wrapping_add(frame.first * size));
            // SAFETY: the caller's promise. A tail is read whole only within the tensor, and writes zeros past its end:
            // on padding, or on what the next row overwrites.
            unsafe {
                for _ in 0..frame.inside[0] {
                    for vector in 0..whole {
                        isa.store(
                            in_register(to.add(vector * S::BYTES)).cast_mut(),
                            reader.read(from.add(vector * span * T::SIZE), span),
                        );
                    }
                    if tail > 0 {
                        let last = from.add(whole * span * T::SIZE);
                        let vector = if geometry.holds(last, span * T::SIZE) {
                            isa.and(reader.read(last, span), mask)
                        } else {
                            reader.read(last, tail)
                        };
                        isa.store(to.add(whole * S::BYTES), vector);
                    }
                    (from, to) =
                        (from.wrapping_add(geometry.width.input * T::SIZE), to.wrapping_add(frame.pitch * size));
                }
                if let Some(phases) = frame.phases {
                    frame.deal::<S, A>(isa, geometry.width, phases);
                }
            }
        })
    }

    /// # Safety
    /// `phases` are this frame's.
    #[inline(always)]
    unsafe fn deal<S: Isa, A: Arithmetic>(&self, isa: S, width: Dimension, phases: *mut u32) {
        let (words, partner) = (self.rows * self.pitch / width.stride, width.dilation.min(self.pitch));
        let (halves, floats) = (self.data.cast::<u16>(), self.data.cast::<u32>());
        // SAFETY: `new` left room past the frame and past each phase.
        unsafe {
            if !A::FLOAT && width.stride == 1 {
                for word in (0..words).step_by(2 * S::LANES) {
                    let (first, second) = (isa.load(halves.add(word)), isa.load(halves.add(word + partner)));
                    let [low, high] = isa.zip::<2>(isa.spread(first, 2), isa.spread(second, 2));
                    isa.store(phases.add(word), low);
                    isa.store(phases.add(word + S::LANES), high);
                }
                return;
            }
            for phase in 0..width.stride {
                let to = phases.add(phase * self.phase_words);
                if A::FLOAT && width.stride == 2 {
                    for word in (0..words).step_by(S::LANES) {
                        let from = floats.add(2 * word + phase);
                        isa.store(to.add(word), isa.even_elements::<4>(isa.load(from), isa.load(from.add(S::LANES))));
                    }
                    continue;
                }
                for word in 0..words {
                    let at = word * width.stride + phase;
                    *to.add(word) = if A::FLOAT {
                        *floats.add(at)
                    } else {
                        u32::from(*halves.add(at)) | u32::from(*halves.add(at + partner)) << 16
                    };
                }
            }
        }
    }
}
