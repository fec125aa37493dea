//! The permute-indexed micro-kernel. Each lane accumulates one output channel, so it serves any number of rows.
//!
//! The weights are cut into panels of NR channels, and each panel is a list of *steps*. A step names a *window* of
//! consecutive inputs, and holds each channel's next non-zeros within that window: four 8-bit weights, or one float.
//! The micro-kernel loads each row's window, and permutes it so that every weight meets its input. Unused slots have a
//! weight of zero. Steps are stored in pairs, which share the bytes of their indices.
//!
//! NR is one vector of channels, or two if a window is as long as a cache line. Loading such a window straddles two
//! cache lines, and takes as long as the arithmetic of both vectors that share it.
//!
//! ```text
//! ends[panel + 1]   the end of the panel's pairs of steps; ends[0] is the start of the first panel
//! weights[step]     NR lanes of weights; 16-bit floats stay 16 bits wide
//! indices[pair]     each weight's offset in its window, packed by `StepLayout::put_indices`
//! starts[step]      the position along K of the window's first input
//! ```

use crate::epilogue::Fused;
use crate::isa::{Cpu, Float, Isa, MAX_LANES, Quads, STREAM_AHEAD, in_register, kernel, prefetch, with_const};
use crate::os::{CACHE_LINE, Scratch};
use crate::pack::Block;
use crate::pack::{ElementType, Reader, element, pack_rows};
use crate::view::{Element, Matrix, MatrixMut};
use std::ops::Range;

/// The most rows in an accumulator tile.
pub const MR: usize = 8;
/// The most output channels in a panel.
pub const MOST_NR: usize = 2 * MAX_LANES;

/// Looking floats up in this window gives the indices of their bytes.
const BYTE_NUMBERS: [u8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// The layout of a step at one ISA level, for floats or for integers.
#[derive(Clone, Copy, PartialEq)]
pub struct StepLayout {
    /// The output channels in a panel.
    pub nr: usize,
    /// The weights in each lane.
    pub slots: usize,
    /// The inputs in a window.
    pub window: usize,
    /// Whether the dot product adds pairs in 16 bits, with saturation. If so, the first two weights of a lane must add
    /// up to at most 128 in magnitude, and so must the last two.
    pub is_paired: bool,
}

impl StepLayout {
    /// Whether an index has four bits. Otherwise it has six.
    #[inline(always)]
    const fn has_nibbles(&self) -> bool {
        self.window <= 16
    }

    /// Returns the bytes of weights in a step, and the bytes of indices in a pair of steps.
    #[inline(always)]
    pub const fn bytes(&self, element: Element) -> [usize; 2] {
        let slots = self.nr * self.slots;
        [slots * element.size(), if self.has_nibbles() { slots } else { slots / 2 * 3 }]
    }

    /// Merges a step's indices into those of its pair, which start as zeros.
    ///
    /// Four-bit indices share one byte for each slot, with the first step's in the low half. With six-bit indices, a
    /// pair has four vectors of them, and the fourth is stored in the top two bits of the other three.
    #[inline(always)]
    pub fn put_indices(&self, pair: &mut [u8], is_second: bool, indices: &[u8]) {
        if self.has_nibbles() || !is_second {
            let shift = if is_second { 4 } else { 0 };
            return pair.iter_mut().zip(indices).for_each(|(to, index)| *to |= index << shift);
        }
        let (third, fourth) = indices.split_at(indices.len() / 2);
        pair[indices.len()..][..third.len()].copy_from_slice(third);
        for (part, vector) in pair.chunks_mut(third.len()).take(3).enumerate() {
            vector.iter_mut().zip(fourth).for_each(|(to, index)| *to |= index >> (2 * part) << 6);
        }
    }

    const fn of<S: Isa>(is_float: bool) -> StepLayout {
        let (slots, window) = if is_float { (1, S::FLOAT_WINDOW) } else { (4, S::BYTE_WINDOW) };
        let vectors = if window * 4 / slots == CACHE_LINE { 2 } else { 1 };
        StepLayout { nr: vectors * S::LANES, slots, window, is_paired: !is_float && S::PAIRS_SATURATE }
    }
}

/// Where the micro-kernel puts its accumulators.
pub enum Destination<'a> {
    Sums(MatrixMut<'a>),
    /// A fused epilogue, and the row of its output at which the tile starts.
    Fused(&'a Fused<'a>, usize),
}

pub struct MicroKernels {
    pub step_layout: StepLayout,
    /// Whether integer inputs must be unsigned. Otherwise they must be signed.
    pub takes_unsigned: bool,
    /// Computes whole panels of sums, for up to `MR` rows.
    pub multiply: fn(&Steps, &Matrix, Destination),
    pub pack_rows: for<'a> fn(&Block, i32, &'a mut [u8], Scratch) -> Matrix<'a>,
}

impl MicroKernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, const FLOAT: bool>() -> MicroKernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            MicroKernels {
                step_layout: StepLayout::of::<S>(FLOAT),
                takes_unsigned: S::FIRST_UNSIGNED,
                multiply: |steps, rows, sums| match steps.element {
                    Element::F32 if FLOAT => multiply::<S, element::F32>(S::assume(), steps, rows, sums),
                    Element::Bf16 if FLOAT => multiply::<S, element::Bf16>(S::assume(), steps, rows, sums),
                    Element::F16 if FLOAT => multiply::<S, element::F16>(S::assume(), steps, rows, sums),
                    Element::I8 if !FLOAT => multiply::<S, element::I8>(S::assume(), steps, rows, sums),
                    _ => unreachable!("this tile does not take such weights"),
                },
                pack_rows: |block, shift, room, rest| match FLOAT {
                    true => pack_rows::<_, Float>(S::assume().base(), block, shift, room, rest),
                    false => pack_rows::<_, Quads<false>>(S::assume().base(), block, shift, room, rest),
                },
            }
        }
    }
}

/// The steps of some consecutive panels.
#[derive(Clone, Copy)]
pub struct Steps<'a> {
    step_layout: StepLayout,
    element: Element,
    /// Every window ends within this many inputs.
    reach: usize,
    ends: &'a [u32],
    arrays: [&'a [u8]; 2],
    starts: &'a [u16],
}

impl<'a> Steps<'a> {
    /// `arrays` are the weights and the indices.
    ///
    /// # Safety
    /// `ends` never decreases, the arrays hold all those pairs in this layout, and every window ends within `reach`
    /// inputs.
    #[inline(always)]
    pub unsafe fn new(
        step_layout: StepLayout,
        element: Element,
        reach: usize,
        ends: &'a [u32],
        arrays: [&'a [u8]; 2],
        starts: &'a [u16],
    ) -> Self {
        Steps { step_layout, element, reach, ends, arrays, starts }
    }

    #[inline(always)]
    pub fn panels(&self, range: Range<usize>) -> Self {
        Steps { ends: &self.ends[range.start..=range.end], ..*self }
    }

    #[inline(always)]
    pub fn reach(&self) -> usize {
        self.reach
    }
}

#[inline(always)]
fn multiply<S: Isa, T: ElementType>(isa: S, steps: &Steps, rows: &Matrix, sums: Destination) {
    let input_size = if T::SIZE == 1 { 1 } else { 4 };
    assert!(steps.step_layout == const { StepLayout::of::<S>(T::SIZE > 1) });
    assert!(rows.row_major && rows.line_bytes() >= steps.reach * input_size);
    let columns = (steps.ends.len() - 1) * steps.step_layout.nr;
    let to = match sums {
        Destination::Sums(mut sums) => {
            assert!(sums.row_major && sums.rows == rows.rows && sums.line_bytes() >= 4 * columns);
            ((sums.as_mut_ptr(), sums.stride), None)
        }
        Destination::Fused(fused, top) => {
            assert!(fused.is_float() == (T::SIZE > 1) && top <= fused.sizes[0] && rows.rows <= fused.sizes[0] - top);
            assert!(fused.sizes[1] == columns);
            ((std::ptr::null_mut(), 0), Some((fused, top)))
        }
    };
    with_const!(ROWS = rows.rows, [1, 2, 3, 4, 5, 6, 7, 8] if true, {
        // Zen 2 shuffles bytes much faster than it permutes floats. Making their indices takes one permute, which
        // several rows repay.
        if const { T::SIZE > 1 && S::LANES == 8 && ROWS > 1 }
            && Cpu::get() == Cpu::Zen2
        {
            // SAFETY: the assertions above checked the layout, the rows and the destination.
            kernel!(isa, unsafe { micro_kernel::<S, T, ROWS, true>(isa, *steps, *rows, to) })
        } else {
            // SAFETY: the same checks hold.
            kernel!(isa, unsafe { micro_kernel::<S, T, ROWS, false>(isa, *steps, *rows, to) })
        }
    })
}

/// # Safety
/// The steps have this ISA's layout and hold `T`. The input has `ROWS` rows, and each covers every window. The fused
/// epilogue, or else the matrix of sums, has room for every panel. `SHUFFLES_BYTES` needs floats in windows of 16 bytes.
#[inline(always)]
unsafe fn micro_kernel<S: Isa, T: ElementType, const ROWS: usize, const SHUFFLES_BYTES: bool>(
    isa: S,
    steps: Steps,
    input: Matrix,
    ((to, stride), fused): ((*mut u8, usize), Option<(&Fused, usize)>),
) {
    let step_layout = const { StepLayout::of::<S>(T::SIZE > 1) };
    let is_float = T::SIZE > 1;
    let [step_bytes, index_bytes] = step_layout.bytes(T::ELEMENT);
    let first = steps.ends[0] as usize;
    let (vectors, mut rows) = (step_layout.nr / S::LANES, [input.as_ptr(); ROWS]);
    for row in 0..ROWS {
        rows[row] = in_register(input.as_ptr().wrapping_add(row * input.stride));
    }
    // A small tile gives each step of a pair its own accumulators, to hide the latency of the multiply-adds.
    let sets = if ROWS * vectors <= 4 { 2 } else { 1 };
    // SAFETY: the arrays have every pair up to the last end, and each window lies within the rows.
    unsafe {
        let mut weights = steps.arrays[0].as_ptr().add(2 * first * step_bytes);
        let mut indices = steps.arrays[1].as_ptr().add(first * index_bytes);
        let mut starts = steps.starts.as_ptr().add(2 * first);
        for (panel, &end) in steps.ends[1..].iter().enumerate() {
            let mut sums = [[[isa.zero(); 2]; ROWS]; 2];
            let end = steps.starts.as_ptr().add(2 * end as usize);
            while starts < end {
                // With few rows the micro-kernel is bound by memory, so it prefetches the weights.
                if ROWS <= 4 {
                    for line in 0..(2 * step_bytes).div_ceil(CACHE_LINE) {
                        prefetch(weights.wrapping_add(STREAM_AHEAD + line * CACHE_LINE));
                    }
                    for line in 0..index_bytes.div_ceil(CACHE_LINE) {
                        prefetch(indices.wrapping_add(STREAM_AHEAD / 2 + line * CACHE_LINE));
                    }
                }
                let mut picks = unpack_indices::<S, T>(isa, indices);
                for step in 0..2 {
                    if SHUFFLES_BYTES {
                        picks[step][0] = isa.look_up_floats(BYTE_NUMBERS.as_ptr(), picks[step][0]);
                    }
                    let (start, mut factors) = (usize::from(*starts.add(step)), [isa.zero(); 2]);
                    for vector in 0..vectors {
                        let from = weights.add(step * step_bytes + vector * step_bytes / vectors);
                        factors[vector] = match T::SIZE {
                            2 => Reader::<S, Float, T>::new(isa, 0).read(from, S::LANES),
                            _ => isa.load(from),
                        };
                    }
                    for row in 0..ROWS {
                        for vector in 0..vectors {
                            let (sum, picks) = (&mut sums[step % sets][row][vector], picks[step][vector]);
                            let window = rows[row].add(if is_float { 4 * start } else { start });
                            let inputs = match is_float && !SHUFFLES_BYTES {
                                true => isa.look_up_floats(window, picks),
                                false => isa.look_up_bytes(window, picks),
                            };
                            *sum = match is_float {
                                true => isa.mul_add_f32(*sum, inputs, factors[vector]),
                                false => isa.dot_bytes(*sum, inputs, factors[vector]),
                            };
                        }
                    }
                }
                (weights, indices, starts) = (weights.add(2 * step_bytes), indices.add(index_bytes), starts.add(2));
            }
            let [mut sums, others] = sums;
            for row in 0..if sets == 2 { ROWS } else { 0 } {
                for vector in 0..vectors {
                    let [sum, other] = [sums[row][vector], others[row][vector]];
                    sums[row][vector] = if is_float { isa.add_f32(sum, other) } else { isa.add_i32(sum, other) };
                }
            }
            let Some((fused, top)) = fused else {
                for row in 0..ROWS {
                    for vector in 0..vectors {
                        isa.store(
                            to.add(row * stride + 4 * panel * step_layout.nr + vector * S::BYTES),
                            sums[row][vector],
                        );
                    }
                }
                continue;
            };
            if const { StepLayout::of::<S>(T::SIZE > 1).nr > S::LANES } {
                fused.write::<S, ROWS, 2>(isa, (sums, is_float), (top, panel * step_layout.nr));
            } else {
                let mut firsts = [[isa.zero()]; ROWS];
                for row in 0..ROWS {
                    firsts[row] = [sums[row][0]];
                }
                fused.write::<S, ROWS, 1>(isa, (firsts, is_float), (top, panel * step_layout.nr));
            }
        }
    }
}

/// Unpacks a pair's indices, for each step and vector. High bits that the permute ignores are not cleared.
///
/// # Safety
/// The pair is readable, and has this ISA's layout for `T`.
#[inline(always)]
unsafe fn unpack_indices<S: Isa, T: ElementType>(isa: S, pair: *const u8) -> [[S::Vector; 2]; 2] {
    let step_layout = const { StepLayout::of::<S>(T::SIZE > 1) };
    let mut picks = [[isa.zero(); 2]; 2];
    // SAFETY: each load is one of the pieces that `put_indices` wrote.
    unsafe {
        if !step_layout.has_nibbles() {
            let a = isa.load(pair);
            let b = isa.load(pair.add(S::BYTES));
            let c = isa.load(pair.add(2 * S::BYTES));
            let low = isa.select_bits(0x0303_0303, isa.shift_right_i32(a, 6), isa.shift_right_i32(b, 4));
            return [[a, b], [c, isa.select_bits(0x0F0F_0F0F, low, isa.shift_right_i32(c, 2))]];
        }
        for vector in 0..step_layout.nr / S::LANES {
            let from = pair.add(vector * S::LANES * step_layout.slots);
            let both =
                if T::SIZE > 1 { isa.widen_bytes_to_i32::<false>(isa.load_part(from, 4)) } else { isa.load(from) };
            for step in 0..2 {
                let own = isa.shift_right_i32(both, 4 * step as u32);
                picks[step][vector] = if T::SIZE > 1 { own } else { isa.and(own, isa.splat(0x0F0F_0F0F)) };
            }
        }
    }
    picks
}
