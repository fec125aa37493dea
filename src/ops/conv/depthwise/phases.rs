//! One channel's input to a block of outputs, padded, with a word for each output column, as the stencil reads it.
//!
//! A word holds the input under a few neighbouring taps of a kernel row. Words of the kernel row that lie whole strides
//! apart read the same *phase*, each from its own offset. With `first` the block's first column of input:
//!
//! ```text
//! phase[p][row][j][slot] = input[row][first + j * stride + (p * taps + slot) * dilation]
//! ```

use crate::isa::{Arithmetic, Isa, MAX_LANES, kernel};
use crate::matrix::Element;
use crate::ops::conv::geometry::greatest_common_divisor;
use crate::ops::conv::{Geometry, Shape};
use crate::scratch::Scratch;
use std::marker::PhantomData;
use std::ops::Range;

/// The most words in all phases of a block.
const MOST_WORDS: usize = 1 << 17;
/// The longest stride at which the bytes for four lanes, in the first slot, are within 128 bits.
const MOST_PICKED_STRIDE: usize = 4;

/// The most output rows in a block of this many columns.
pub fn most_rows(shape: &Shape, columns: usize) -> usize {
    let Shape { kernel, stride, dilation, .. } = *shape;
    let pitch = (columns + (kernel[1] - 1) * dilation[1] / stride[1]).next_multiple_of(MAX_LANES);
    // Each phase has two rows of masks.
    let rows = (MOST_WORDS / pitch / stride[1].min(kernel[1])).saturating_sub(2);
    rows.checked_sub((kernel[0] - 1) * dilation[0] + 1).map_or(0, |spare| spare / stride[0] + 1)
}

/// The most taps of a kernel row that may share a word of bytes, so that a shuffle can gather it.
pub fn most_taps(shape: &Shape) -> usize {
    if shape.stride[1] > MOST_PICKED_STRIDE { usize::MAX } else { (15 - 3 * shape.stride[1]) / shape.dilation[1] + 1 }
}

/// Sizes and offsets are in bytes.
#[derive(Clone, Copy)]
pub struct Phases<'a, S: Isa, A> {
    pub data: *mut u8,
    pub pitch: usize,
    /// What is added to each integer, to give it the signedness that the arithmetic takes.
    pub shift: i32,
    isa: S,
    geometry: &'a Geometry,
    /// In each word.
    taps: usize,
    count: usize,
    phase_bytes: usize,
    /// The rows that are not padding, and where the first of them starts in a plane. That may be before its edge.
    inside: (usize, usize),
    source: isize,
    /// For each vector of a row of each phase: the bits that are input, and then the bits to flip. That makes padding of
    /// the rest, and applies the shift.
    masks: *const [S::Vector; 2],
    /// The controls of [`Isa::pick_bytes`].
    picks: [S::Vector; 2],
    arithmetic: PhantomData<A>,
}

impl<'a, S: Isa, A: Arithmetic> Phases<'a, S, A> {
    /// Bytes in an element of the input.
    const SIZE: usize = if A::FLOAT { 4 } else { 1 };

    /// Phases that hold only padding, for a block of at most `most_rows`. `taps` is at most `most_taps`.
    pub fn new(
        isa: S,
        geometry: &'a Geometry,
        element: Element,
        taps: usize,
        (rows, columns): (&Range<usize>, &Range<usize>),
        scratch: &mut Scratch,
    ) -> Self {
        let Geometry { height, width, .. } = *geometry;
        let (step, words) = (taps * width.dilation, width.kernel.div_ceil(taps));
        let count = words.min(width.stride / greatest_common_divisor(width.stride, step));
        let pitch = (columns.len() + (words - 1) / count * count * step / width.stride).next_multiple_of(S::LANES);
        let (top, left) = (height.source(rows.start, 0), width.source(columns.start, 0));
        let extent = height.reach(rows.len());
        let inside = [0, height.input as isize].map(|edge| (edge - top).clamp(0, extent as isize) as usize);

        let shift = A::vector_shift::<S>(element);
        let slot = |slot: usize, bits: u32| (bits & u32::MAX >> (32 - 8 * Self::SIZE)) << (32 / A::GROUP * slot);
        let in_every_slot = |bits: u32| (0..taps).fold(0, |word, index| word | slot(index, bits));
        let (padding, flip) = (in_every_slot(geometry.padding ^ shift as u32), in_every_slot(shift as u32));
        let (data, masks) = (scratch.take::<u32>(count * extent * pitch), scratch.take::<u32>(2 * count * pitch));
        let (mut lanes, mut bytes) = ([0u32; MAX_LANES], [0u32; MAX_LANES]);
        // SAFETY: both were just taken at these sizes, and the controls are whole vectors.
        unsafe {
            for phase in 0..count {
                let phase_data = std::slice::from_raw_parts_mut(data.add(phase * extent * pitch), extent * pitch);
                phase_data[..inside[0] * pitch].fill(padding);
                phase_data[inside[1] * pitch..].fill(padding);
                for word in 0..pitch {
                    let first = left + (word * width.stride + phase * step) as isize;
                    let is_input = |index: &usize| ((first + (index * width.dilation) as isize) as usize) < width.input;
                    let kept = (0..taps).filter(is_input).fold(0, |word, index| word | slot(index, u32::MAX));
                    let to = masks.add(2 * (phase * pitch + word) - word % S::LANES);
                    (*to, *to.add(S::LANES)) = (kept, (flip & kept) | (padding & !kept));
                }
            }
            for lane in 0..if A::FLOAT || width.stride > MOST_PICKED_STRIDE { 0 } else { S::LANES } {
                lanes[lane] = (lane / 4 * width.stride + lane % 4) as u32;
                let byte = |index: usize| slot(index, (lane % 4 * width.stride + index * width.dilation) as u32);
                bytes[lane] = (0..taps).map(byte).sum();
            }
            Phases {
                data: data.cast(),
                pitch: 4 * pitch,
                shift,
                isa,
                geometry,
                taps,
                count,
                phase_bytes: 4 * extent * pitch,
                inside: (inside[0], inside[1]),
                source: (top.max(0) * width.input as isize + left).wrapping_mul(Self::SIZE as isize),
                masks: masks.cast(),
                picks: [isa.load(lanes.as_ptr()), isa.load(bytes.as_ptr())],
                arithmetic: PhantomData,
            }
        }
    }

    /// Where the first output's input is, for each word of the kernel.
    pub fn offsets(&self) -> impl Iterator<Item = usize> + Clone {
        let (Geometry { height, width, .. }, Phases { taps, count, pitch, phase_bytes, .. }) = (*self.geometry, *self);
        let across = move |word: usize| {
            word % count * phase_bytes + 4 * (word / count * count * taps * width.dilation / width.stride)
        };
        (0..height.kernel).flat_map(move |row| {
            (0..width.kernel.div_ceil(taps)).map(move |word| row * height.dilation * pitch + across(word))
        })
    }

    /// Fills the rows that are not padding from a channel's plane.
    ///
    /// # Safety
    /// The plane is one of the geometry's.
    #[inline]
    pub unsafe fn fill(&self, plane: *const u8) {
        // SAFETY: the caller's promise.
        kernel!(self.isa.base(), unsafe {
            match (A::FLOAT, self.geometry.width.stride) {
                (true, 1) | (false, ..=MOST_PICKED_STRIDE) => self.fill_by::<1>(plane),
                (true, 2) => self.fill_by::<2>(plane),
                _ => self.fill_by::<0>(plane),
            }
        })
    }

    /// Makes each vector of words from `LOADS` vectors of input, or if that is 0, from single elements.
    ///
    /// # Safety
    /// As for `fill`.
    #[inline(always)]
    unsafe fn fill_by<const LOADS: usize>(self, plane: *const u8) {
        let (Phases { isa, pitch, inside, .. }, geometry, mut masks) = (self, *self.geometry, self.masks);
        let (width, row_bytes) = (geometry.width, geometry.width.input * Self::SIZE);
        for phase in 0..self.count {
            for vector in 0..pitch / S::BYTES {
                let first = vector * S::LANES * width.stride + phase * self.taps * width.dilation;
                let mut from = plane.wrapping_offset(self.source).wrapping_add(first * Self::SIZE);
                // SAFETY: the geometry reads only its tensor, and `new` made room for these vectors and their masks.
                unsafe {
                    let mut to = self.data.add(phase * self.phase_bytes + inside.0 * pitch + vector * S::BYTES);
                    let [kept, flipped] = *masks;
                    for _ in inside.0..inside.1 {
                        let words = match LOADS {
                            0 => isa.load(Self::gather(self.geometry, self.taps, from).as_ptr()),
                            1 if A::FLOAT => geometry.load(isa, from),
                            1 => isa.pick_bytes(geometry.load(isa, from), self.picks[0], self.picks[1]),
                            _ => {
                                let next = geometry.load(isa, from.wrapping_add(S::BYTES));
                                isa.even_elements::<4>(geometry.load(isa, from), next)
                            }
                        };
                        isa.store(to, isa.xor(isa.and(words, kept), flipped));
                        (from, to) = (from.wrapping_add(row_bytes), to.wrapping_add(pitch));
                    }
                    masks = masks.add(1);
                }
            }
        }
    }

    /// A vector of words from this address on. Elements outside the tensor are zero.
    #[inline(never)]
    fn gather(geometry: &Geometry, taps: usize, from: *const u8) -> [u32; MAX_LANES] {
        let (width, mut words) = (geometry.width, [0u32; MAX_LANES]);
        for lane in 0..S::LANES {
            for slot in 0..taps {
                let from = from.wrapping_add((lane * width.stride + slot * width.dilation) * Self::SIZE);
                if geometry.holds(from, Self::SIZE) {
                    // SAFETY: the element is in the tensor.
                    let bits = unsafe { if A::FLOAT { from.cast::<u32>().read_unaligned() } else { (*from).into() } };
                    words[lane] |= bits << (32 / A::GROUP * slot);
                }
            }
        }
        words
    }
}
