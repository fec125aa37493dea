//! The micro-kernel for many rows of a wide, nested type on AVX2 without VNNI, where it is 1.1 times as fast as the
//! [other one](super::micro_kernel). It makes the same integer totals, and so the same bits.
//!
//! Winograd's inner product halves the multiplications, which only two ports can do:
//!
//! ```text
//! x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
//! ```
//!
//! The last two terms are summed once for each row and each channel. The operands are widened to i16, which also leaves
//! room for each weight's multiple, so a whole group is summed in registers. The sums wrap, but their total fits.

use super::form::{Form, NESTED_BLOCK};
use super::kernels::{Multiply, Panels, Sums};
use super::lanes::{Block, Unpack};
use super::micro_kernel::{Group, Operands};
use super::operands::{form_of, twice};
use super::unpacked::Unpacked;
use crate::isa::{Isa, Pairs, in_register, kernel, not_unrolled, with_const};
use crate::view::{Matrix, MatrixMut};

/// With fewer rows, widening the weights costs more than it saves (measured on Zen 3).
const LEAST_ROWS: usize = 32;
/// The weights take four registers, which leaves room for an accumulator tile of this size.
const MR: usize = 4;
const PANELS: usize = 2;

const SUB_BLOCK: usize = 32;
const SUB_BLOCKS: usize = NESTED_BLOCK / SUB_BLOCK;
type Weights = Unpacked<true, true, SUB_BLOCK>;

pub struct WinogradKernel {
    /// Copies one group of quantized rows. Each sub-block gets its even inputs in place of its bytes, and its odd ones
    /// in place of its masks. The group's first term becomes minus the sum of `x0 x1`.
    pub widen_rows: fn(&Form, &Matrix, MatrixMut),
    /// It takes one group of unpacked panels and of widened rows with no gaps, and needs no session.
    pub multiply: Multiply,
}

impl WinogradKernel {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Option<WinogradKernel> {
        if const { !S::PAIRS_SATURATE || S::BYTES != SUB_BLOCK } {
            return None;
        }
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            Some(WinogradKernel {
                widen_rows: |form, from, to| kernel!(S::assume(), widen_rows(S::assume(), form, from, to)),
                multiply: |panels, input, sums, next| multiply(S::assume(), panels, input, sums, next),
            })
        }
    }

    pub fn takes(form: &Form, rows: usize) -> bool {
        form.is_wide && form.is_nested() && form.sub_block == SUB_BLOCK && !form.has_offsets && rows >= LEAST_ROWS
    }
}

/// Splits bytes whose centre is 128 into the even ones and the odd ones, as i16 around zero.
#[inline(always)]
fn widen<S: Isa>(isa: S, bytes: S::Vector) -> [S::Vector; 2] {
    let (mask, centre) = (isa.splat_u16(0xFF), isa.splat_u16(-128i16 as u16));
    [isa.add_i16(isa.and(bytes, mask), centre), isa.add_i16(isa.and(isa.shift_right_i32(bytes, 8), mask), centre)]
}

#[inline(always)]
fn widen_rows<S: Isa>(isa: S, layer: &Form, from: &Matrix, mut to: MatrixMut) {
    let form = form_of::<S, Weights>(layer);
    let bytes = form.input_bytes(NESTED_BLOCK);
    assert!(from.row_major && to.row_major && from.rows == to.rows && from.line_bytes().min(to.line_bytes()) >= bytes);
    for row in 0..from.rows {
        // SAFETY: both have this row, with a whole group, and a sub-block's bytes and masks are a vector each.
        unsafe {
            let (from, to) = (from.as_ptr().add(row * from.stride), to.as_mut_ptr().add(row * to.stride));
            let mut products = isa.zero();
            for sub_block in 0..SUB_BLOCKS {
                let quants = sub_block * form.sub_block_input_bytes();
                let masks = quants + form.masks_at();
                // This negates the inputs that have a mask back again, and lifts all by 128. No byte carries.
                let mask = isa.load(from.add(masks));
                let flipped = isa.xor(isa.xor(isa.load(from.add(quants)), mask), isa.splat(0x8080_8080));
                let [even, odd] = widen(isa, isa.add_i32(flipped, isa.and(mask, isa.splat(0x0101_0101))));
                isa.store(to.add(quants), even);
                isa.store(to.add(masks), odd);
                products = isa.dot_pairs(products, even, odd);
            }
            let term = isa.sum_lanes::<Pairs>([products; 4])[0].wrapping_neg();
            to.add(SUB_BLOCK).cast::<u32>().write_unaligned(term);
            to.add(bytes - size_of::<f32>()).copy_from(from.add(bytes - size_of::<f32>()), size_of::<f32>());
        }
    }
}

/// `[sub-block][KR group][panel][even, odd]`
type WidenedPanels<S> = [[[[<S as Isa>::Vector; 2]; PANELS]; SUB_BLOCK / 4]; SUB_BLOCKS];

/// Widens a panel's weights, times their multiples, and returns minus the sum of `w0 w1`.
#[inline(always)]
fn widen_panel<S: Isa>(isa: S, block: Block<S>, panel: usize, to: &mut WidenedPanels<S>) -> S::Vector {
    let mut products = isa.zero();
    for (sub_block, to) in to.iter_mut().enumerate().take(not_unrolled(SUB_BLOCKS)) {
        let multiple = twice(Weights::multiple(block, sub_block));
        for (step, to) in to.iter_mut().enumerate() {
            let [even, odd] = widen(isa, Weights::quants(block, sub_block * SUB_BLOCK + 4 * step).1);
            to[panel] = [isa.mul_i16(even, multiple), isa.mul_i16(odd, multiple)];
            products = isa.dot_pairs(products, to[panel][0], to[panel][1]);
        }
    }
    isa.mul_i32(products, isa.splat(-1i32 as u32))
}

fn multiply<S: Isa>(isa: S, panels: &Panels, input: &Matrix, sums: Sums, next: &Panels) {
    kernel!(isa, {
        let form = form_of::<S, Weights>(panels.form);
        let operands = panels.operands::<S>(&form, input, sums);
        assert!(operands.groups == 1 && input.stride == form.input_bytes(NESTED_BLOCK));
        let mut weights = [[[[isa.zero(); 2]; PANELS]; SUB_BLOCK / 4]; SUB_BLOCKS];
        let mut terms = [isa.zero(); PANELS];
        for panel in 0..PANELS {
            // SAFETY: the operands were checked, and have this panel's group.
            let block = unsafe { Block::new(isa, form, operands.weights.add(panel * operands.panel_stride)) };
            terms[panel] = widen_panel(isa, block, panel, &mut weights);
        }
        let mut ahead = next.prefetch::<S>(input.rows.div_ceil(MR));
        for (rows, operands) in operands.tiles(input.rows, MR) {
            ahead.advance::<S>();
            // SAFETY: the operands were checked, and these are among their rows.
            unsafe {
                with_const!(ROWS = rows, [2, 3, 4] if true, add_product::<S, ROWS>(isa, form, &weights, terms, operands))
            }
        }
    })
}

/// # Safety
/// The operands have one group in this form, `ROWS` widened rows with no gaps, and sums for each row and panel.
#[inline(always)]
unsafe fn add_product<S: Isa, const ROWS: usize>(
    isa: S,
    form: Form,
    weights: &WidenedPanels<S>,
    terms: [S::Vector; PANELS],
    operands: Operands,
) {
    let group = Group::<S, ROWS>::new(isa, form, operands);
    // SAFETY: the loop reads only the KR groups of each row's sub-blocks.
    unsafe {
        let mut totals = group.starts(0);
        for row in 0..ROWS {
            for panel in 0..PANELS {
                totals[row][panel] = isa.add_i32(totals[row][panel], terms[panel]);
            }
        }
        for (sub_block, weights) in weights.iter().enumerate().take(not_unrolled(SUB_BLOCKS)) {
            let first = in_register(operands.input.add(sub_block * form.sub_block_input_bytes()));
            // The compiler does not unroll these steps by itself.
            macro_rules! steps {
                ($($step:literal),+) => {$(
                    for row in 0..ROWS {
                        let inputs = first.add(row * form.input_bytes(NESTED_BLOCK) + 4 * $step);
                        let x0 = isa.splat_kr_group::<0>(inputs);
                        let x1 = isa.splat_kr_group::<0>(inputs.add(form.masks_at()));
                        for panel in 0..PANELS {
                            let [w0, w1] = weights[$step][panel];
                            let total = isa.dot_pairs(totals[row][panel], isa.add_i16(x0, w1), isa.add_i16(x1, w0));
                            totals[row][panel] = isa.pin(total);
                        }
                    }
                )+};
            }
            steps!(0, 1, 2, 3, 4, 5, 6, 7);
        }
        group.finish::<Weights>(&mut totals, None);
    }
}
