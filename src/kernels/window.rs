//! The window tile: sparse weights with a lane for each output, which serves any number of rows.
//!
//! A *step* has, for each output of a vector, that output's next few non-zeros within one window of neighbouring inputs:
//! four of 8 bits, or one float. Each row's window is permuted to meet them. Unused slots have a weight of zero.
//!
//! ```text
//! ends[vector]      where its pairs of steps end; one more element, first, is where they start
//! weights[step]     a vector, or half of one for 16-bit floats
//! indices[pair]     a byte for each slot, whose low half is the first step's; a wide window has a byte for each step
//! starts[step]      the window's first input
//! ```

use super::pack::{Reader, Source, pack_rows, source};
use crate::isa::{ByteDot, Float, Isa, Quads, STREAM_AHEAD, in_register, kernel, prefetch, with_const};
use crate::kernels::pack::Block;
use crate::os::{CACHE_LINE, Scratch};
use crate::view::{Element, Matrix, MatrixMut};
use std::ops::Range;

/// The most rows in a tile.
pub const TILE_ROWS: usize = 8;

/// How a level lays out the steps of floats or of integers.
#[derive(Clone, Copy, PartialEq)]
pub struct StepForm {
    pub lanes: usize,
    /// Weights in each lane.
    pub slots: usize,
    /// Inputs in a window.
    pub window: usize,
    /// The first two weights of a lane must add up to within 128 of zero, and so must the last two.
    pub is_paired: bool,
}

impl StepForm {
    /// Whether two steps share their bytes of indices.
    #[inline(always)]
    pub const fn has_nibbles(&self) -> bool {
        self.window <= 16
    }

    /// The bytes of weights in a step, and of indices in a pair.
    #[inline(always)]
    pub const fn bytes(&self, element: Element) -> [usize; 2] {
        let slots = self.lanes * self.slots;
        [slots * element.size(), if self.has_nibbles() { slots } else { 2 * slots }]
    }

    const fn of<S: Isa>(is_float: bool) -> StepForm {
        let (slots, window) = if is_float { (1, S::FLOAT_WINDOW) } else { (4, S::BYTE_WINDOW) };
        StepForm { lanes: S::LANES, slots, window, is_paired: !is_float && S::PAIRS_SATURATE }
    }
}

pub struct Window {
    pub form: StepForm,
    /// The vector instructions of a step, for each row.
    pub instructions: f32,
    /// Integers must be unsigned, and otherwise signed.
    pub takes_unsigned: bool,
    /// Sets whole vectors of sums, for up to `TILE_ROWS` rows.
    pub multiply: fn(&Steps, &Matrix, &mut MatrixMut),
    pub pack_rows: for<'a> fn(&Block, i32, &'a mut [u8], Scratch) -> Matrix<'a>,
}

impl Window {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub(super) const unsafe fn of<S: Isa, const FLOAT: bool>() -> Window {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            Window {
                form: StepForm::of::<S>(FLOAT),
                instructions: S::WINDOW_INSTRUCTIONS[FLOAT as usize] as f32,
                takes_unsigned: S::PAIRS_SATURATE || matches!(S::BYTE_DOT, ByteDot::UnsignedBySigned),
                multiply: |steps, rows, sums| match steps.element {
                    Element::F32 if FLOAT => multiply::<S, source::F32>(S::assume(), steps, rows, sums),
                    Element::Bf16 if FLOAT => multiply::<S, source::Bf16>(S::assume(), steps, rows, sums),
                    Element::F16 if FLOAT => multiply::<S, source::F16>(S::assume(), steps, rows, sums),
                    Element::I8 if !FLOAT => multiply::<S, source::I8>(S::assume(), steps, rows, sums),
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

/// The steps of some vectors of outputs.
#[derive(Clone, Copy)]
pub struct Steps<'a> {
    form: StepForm,
    element: Element,
    /// No window ends after this many inputs.
    reach: usize,
    ends: &'a [u32],
    arrays: [&'a [u8]; 2],
    starts: &'a [u16],
}

impl<'a> Steps<'a> {
    /// `arrays` are the weights and the indices.
    ///
    /// # Safety
    /// The ends never fall, the arrays have all their pairs in this form, and no window ends after `reach` inputs.
    #[inline(always)]
    pub unsafe fn new(
        form: StepForm,
        element: Element,
        reach: usize,
        ends: &'a [u32],
        arrays: [&'a [u8]; 2],
        starts: &'a [u16],
    ) -> Self {
        Steps { form, element, reach, ends, arrays, starts }
    }

    #[inline(always)]
    pub fn vectors(&self, range: Range<usize>) -> Self {
        Steps { ends: &self.ends[range.start..=range.end], ..*self }
    }

    #[inline(always)]
    pub fn reach(&self) -> usize {
        self.reach
    }
}

#[inline(always)]
fn multiply<S: Isa, T: Source>(isa: S, steps: &Steps, rows: &Matrix, sums: &mut MatrixMut) {
    let input_size = if T::SIZE == 1 { 1 } else { 4 };
    assert!(steps.form == const { StepForm::of::<S>(T::SIZE > 1) });
    assert!(rows.row_major && rows.line_bytes() >= steps.reach * input_size);
    assert!(sums.row_major && sums.rows == rows.rows && sums.line_bytes() >= (steps.ends.len() - 1) * S::BYTES);
    let to = (sums.as_mut_ptr(), sums.stride);
    // SAFETY: the form, the rows and the sums were just checked.
    with_const!(ROWS = rows.rows, [1, 2, 3, 4, 5, 6, 7, 8] if true, kernel!(isa, unsafe { sweep::<S, T, ROWS>(isa, *steps, *rows, to) }))
}

/// # Safety
/// The steps are this ISA's and hold `T`. There are `ROWS` rows that reach every window, and sums for each vector.
#[inline(always)]
unsafe fn sweep<S: Isa, T: Source, const ROWS: usize>(
    isa: S,
    steps: Steps,
    input: Matrix,
    (mut to, stride): (*mut u8, usize),
) {
    let (form, is_float) = (const { StepForm::of::<S>(T::SIZE > 1) }, T::SIZE > 1);
    let ([step_bytes, index_bytes], first) = (form.bytes(T::ELEMENT), steps.ends[0] as usize);
    let mut rows = [input.as_ptr(); ROWS];
    for row in 0..ROWS {
        rows[row] = in_register(input.as_ptr().wrapping_add(row * input.stride));
    }
    // SAFETY: the arrays have every pair up to the last end, and each window lies within the rows.
    unsafe {
        let (mut weights, mut indices) =
            (steps.arrays[0].as_ptr().add(2 * first * step_bytes), steps.arrays[1].as_ptr().add(first * index_bytes));
        let mut starts = steps.starts.as_ptr().add(2 * first);
        for &end in &steps.ends[1..] {
            // With few rows each step of a pair has its own sums, or it would wait for the other's multiply-adds.
            let (mut sums, end) = ([[isa.zero(); ROWS]; 2], steps.starts.as_ptr().add(2 * end as usize));
            while starts < end {
                // A few rows run at the memory's pace.
                if ROWS <= 4 {
                    for line in 0..(2 * step_bytes).div_ceil(CACHE_LINE) {
                        prefetch(weights.wrapping_add(STREAM_AHEAD + line * CACHE_LINE));
                    }
                    prefetch(indices.wrapping_add(STREAM_AHEAD / 2));
                }
                let both = if is_float {
                    isa.widen_bytes_to_i32::<false>(isa.load_part(indices, 4))
                } else {
                    isa.load(indices)
                };
                for step in 0..2 {
                    let picks = match (form.has_nibbles(), is_float) {
                        (false, _) => isa.load(indices.add(step * S::BYTES)),
                        (true, true) => isa.shift_right_i32(both, 4 * step as u32),
                        (true, false) => isa.and(isa.shift_right_i32(both, 4 * step as u32), isa.splat(0x0F0F_0F0F)),
                    };
                    let (from, start) = (weights.add(step * step_bytes), usize::from(*starts.add(step)));
                    let factors = if T::SIZE == 2 {
                        Reader::<S, Float, T>::new(isa, 0).read(from, S::LANES)
                    } else {
                        isa.load(from)
                    };
                    let sums = &mut sums[if ROWS <= 4 { step } else { 0 }];
                    for row in 0..ROWS {
                        sums[row] = match is_float {
                            true => {
                                isa.mul_add_f32(sums[row], isa.look_up_floats(rows[row].add(4 * start), picks), factors)
                            }
                            false => isa.dot_bytes(sums[row], isa.look_up_bytes(rows[row].add(start), picks), factors),
                        };
                    }
                }
                (weights, indices, starts) = (weights.add(2 * step_bytes), indices.add(index_bytes), starts.add(2));
            }
            for row in 0..ROWS {
                let [sum, other] = [sums[0][row], sums[1][row]];
                isa.store(
                    to.add(row * stride),
                    if ROWS > 4 {
                        sum
                    } else if is_float {
                        isa.add_f32(sum, other)
                    } else {
                        isa.add_i32(sum, other)
                    },
                );
            }
            to = to.wrapping_add(S::BYTES);
        }
    }
}
