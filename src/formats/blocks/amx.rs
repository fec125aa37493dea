//! The micro-kernel of blocks on AMX, for unpacked panels and at least 16 rows.
//!
//! Each sub-block has a scale of its own, so the tiles sum one sub-block at a time, for 32 rows and two panels. The
//! vector units take those sums through the steps of the other [micro-kernel](super::micro_kernel), which gives the
//! same bits. They work two sub-blocks behind the tiles, so that neither waits for the other.

use super::form::Form;
use super::kernels::{Multiply, Panels, Sums};
use super::lanes::Unpack;
use super::micro_kernel::{Group, MOST_PANELS, Operands, Tile, tile_panels};
use super::operands::form_of;
use super::unpacked::Unpacked;
use crate::isa::tiles::{OperandTypes, TILE_ROWS, TileUnit, Tiles};
use crate::isa::{Isa, MAX_LANES, kernel};
use crate::view::Matrix;
use std::mem::MaybeUninit;

/// The rows that the tiles multiply at a time, and those that the vector units then take at a time.
const MR: usize = 2 * TILE_ROWS;
const VECTOR_ROWS: usize = 4;

/// A sub-block's sums, with a vector for each row and panel.
#[repr(align(64))]
struct TileSums(MaybeUninit<[[u32; 2 * MAX_LANES]; MR]>);
const SUMS_STRIDE: usize = size_of::<TileSums>() / MR;

pub struct TileKernel {
    pub unit: TileUnit,
    /// It needs a session for the form's sub-blocks.
    pub multiply: Multiply,
}

impl TileKernel {
    /// # Safety
    /// The result is used only on a CPU that has `S` and `T`.
    pub const unsafe fn of<S: Isa, T: Tiles>() -> TileKernel {
        assert!(tile_panels::<S>() == 2 && S::FIRST_UNSIGNED && !S::PAIRS_SATURATE);
        // SAFETY: this runs only through the result, and so on a CPU that has both. It passes its terms on.
        unsafe {
            TileKernel {
                unit: TileUnit::of::<S, T>(),
                multiply: |panels, input, sums, next| {
                    let multiply = match (panels.form.is_nested(), panels.form.sub_block) {
                        (false, 16) => multiply::<S, T, Unpacked<false, false, 16>>,
                        (false, _) => multiply::<S, T, Unpacked<false, false, 32>>,
                        (true, 16) => multiply::<S, T, Unpacked<true, false, 16>>,
                        (true, _) => multiply::<S, T, Unpacked<true, false, 32>>,
                    };
                    multiply(S::assume(), panels, input, sums, next)
                },
            }
        }
    }
}

/// # Safety
/// This thread is in a session for the sub-blocks of `U`.
unsafe fn multiply<S: Isa, T: Tiles, U: Unpack>(isa: S, panels: &Panels, input: &Matrix, sums: Sums, next: &Panels) {
    assert!(input.rows >= TILE_ROWS);
    kernel!(isa, {
        let form = form_of::<S, U>(panels.form);
        let operands = panels.operands::<S>(&form, input, sums);
        let sub_blocks = operands.groups * form.sub_blocks();
        let mut ahead = next.prefetch::<S>(input.rows.div_ceil(MR) * sub_blocks);
        let mut totals: Tile<S, MR> = [[isa.zero(); MOST_PANELS]; MR];
        let mut buffers = [const { TileSums(MaybeUninit::uninit()) }; 2];
        let buffers = buffers.each_mut().map(|sums| sums.0.as_mut_ptr().cast::<u8>());
        for top in (0..input.rows).step_by(MR) {
            // A tile that would pass the last row ends there instead, and repeats some rows.
            let tops = [top, top + TILE_ROWS].map(|top| top.min(input.rows - TILE_ROWS));
            let totals = &mut totals[..MR.min(input.rows - top)];
            // SAFETY: the operands were checked, and have both tiles' rows. Those span at most `MR`, as a buffer does.
            // Each sub-block is stored in one step and read in the next, while the other buffer is written.
            unsafe {
                for step in 0..sub_blocks + 2 {
                    if (1..=sub_blocks).contains(&step) {
                        store_sums::<S, T>(buffers[(step - 1) % 2], tops[1] - tops[0]);
                    }
                    if step < sub_blocks {
                        ahead.advance::<S>();
                        sum_sub_block::<S, T>(&form, operands, tops, step);
                    }
                    if step >= 2 {
                        let sums = buffers[step % 2].add((top - tops[0]) * SUMS_STRIDE);
                        add_sub_block::<S, U>(isa, form, operands.skip_rows(top), step - 2, sums, totals);
                    }
                }
            }
        }
    })
}

/// Returns the operands of the group that has this sub-block, and the sub-block's number within it.
#[inline(always)]
fn group_of<S: Isa>(form: &Form, operands: Operands, sub_block: usize) -> (Operands, usize) {
    let group = sub_block / form.sub_blocks();
    let weights = operands.weights.wrapping_add(group * form.block_bytes() * S::LANES);
    let input = operands.input.wrapping_add(group * form.input_bytes(form.group));
    (Operands { weights, input, ..operands }, sub_block % form.sub_blocks())
}

/// Sets the accumulator tiles to one sub-block's products, for the rows from each of `tops` on.
///
/// # Safety
/// This thread is in a session for the form's sub-blocks, and the operands have the sub-block and those rows.
#[inline(always)]
unsafe fn sum_sub_block<S: Isa, T: Tiles>(form: &Form, operands: Operands, tops: [usize; 2], sub_block: usize) {
    let (Operands { weights, panel_stride, input, input_stride, .. }, own) = group_of::<S>(form, operands, sub_block);
    // SAFETY: a left tile's row is the sub-block's inputs, and a right tile is its quants in one panel.
    unsafe {
        let quants = weights.add(own * form.sub_block * S::LANES);
        let inputs = input.add(own * form.sub_block_input_bytes());
        T::load::<6>(quants, S::BYTES, false);
        T::load::<7>(quants.add(panel_stride), S::BYTES, false);
        T::load::<4>(inputs.add(tops[0] * input_stride), input_stride, false);
        T::zero::<0>();
        T::dot::<0, 4, 6>(OperandTypes::I8ByU8);
        T::zero::<1>();
        T::dot::<1, 4, 7>(OperandTypes::I8ByU8);
        if tops[1] > tops[0] {
            T::load::<5>(inputs.add(tops[1] * input_stride), input_stride, false);
            T::zero::<2>();
            T::dot::<2, 5, 6>(OperandTypes::I8ByU8);
            T::zero::<3>();
            T::dot::<3, 5, 7>(OperandTypes::I8ByU8);
        }
    }
}

/// Stores the accumulator tiles. The lower two start at the row `second_top`, and are unused if that is 0.
///
/// # Safety
/// This thread is in a session, `to` is a `TileSums`, and `second_top` is at most `TILE_ROWS`.
#[inline(always)]
unsafe fn store_sums<S: Isa, T: Tiles>(to: *mut u8, second_top: usize) {
    // SAFETY: each tile lies within `MR` rows of two vectors.
    unsafe {
        T::store::<0>(to, SUMS_STRIDE);
        T::store::<1>(to.add(S::BYTES), SUMS_STRIDE);
        if second_top > 0 {
            T::store::<2>(to.add(second_top * SUMS_STRIDE), SUMS_STRIDE);
            T::store::<3>(to.add(second_top * SUMS_STRIDE + S::BYTES), SUMS_STRIDE);
        }
    }
}

/// Adds a sub-block's sums to each row's totals, and those to the f32 sums if it ends its group.
///
/// # Safety
/// The operands have the sub-block. They and `sums` have as many rows as `totals`.
#[inline(always)]
unsafe fn add_sub_block<S: Isa, U: Unpack>(
    isa: S,
    form: Form,
    operands: Operands,
    sub_block: usize,
    sums: *const u8,
    totals: &mut [[S::Vector; MOST_PANELS]],
) {
    let ((operands, sub_block), mut top) = (group_of::<S>(&form, operands, sub_block), 0);
    macro_rules! add_rows {
        ($totals:expr) => {{
            let (group, totals) = (Group::new(isa, form, operands.skip_rows(top)), $totals);
            let mut own = group.starts(sub_block);
            for row in 0..own.len() {
                for panel in 0..2 {
                    let products = isa.load(sums.add((top + row) * SUMS_STRIDE + panel * S::BYTES));
                    own[row][panel] = isa.add_i32(own[row][panel], products);
                }
            }
            // A flat type's totals last for one sub-block, so they stay in registers.
            let totals = if const { U::FORM.is_nested() } { totals } else { &mut { own } };
            group.add_sums::<U>(totals, &own, sub_block);
            if sub_block + 1 == form.sub_blocks() {
                group.finish_with_offsets::<U>(totals);
            }
            top += own.len();
        }};
    }
    let (whole, rest) = totals.as_chunks_mut::<VECTOR_ROWS>();
    // SAFETY: each row is visited once.
    unsafe {
        for totals in whole {
            add_rows!(totals);
        }
        for totals in rest {
            add_rows!(std::array::from_mut(totals));
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::epilogue::{Activation, Blend, PostOps};
    use crate::formats::blocks::{Blocks, GgufType, Kernels, NBitsArrays};
    use crate::isa::tiles::Model;
    use crate::levels::Level;
    use crate::os::Threads;
    use crate::tasks::Outputs;
    use crate::testing::{Random, Values};
    use crate::view::Element;

    static PERMITTED: Level = Level::modelled::<true>();
    static REFUSED: Level = Level::modelled::<false>();
    /// Three tiles of channels, the last one short, over more than one unpacked part of the depth.
    const SIZES: [usize; 2] = [19, 13 * 256];

    /// The C clients hold the vector micro-kernel to a plain reference, so the tiles must only match its bits.
    fn check(pack: impl Fn(&'static Kernels) -> Blocks, rows: usize) {
        let [channels, k] = SIZES;
        let input = Values::random(&mut Random(2), Element::F32, rows * k);
        let post_ops = PostOps::F32(Blend::PLAIN, Activation::None);
        let [tiles, vectors] = [&PERMITTED, &REFUSED].map(|level| {
            let (blocks, mut output) = (pack(&level.blocks), Values::from_fn(Element::F32, rows * channels, |_| 0));
            let products = Model::count_products(rows.is_multiple_of(2), || {
                let mut outputs = Outputs::new(output.matrix_mut([rows, channels], true, 0), &post_ops);
                blocks.run(&Threads::CALLER, &input.matrix([rows, k], true, 0), outputs.first()).unwrap();
            });
            (output.floats(), products)
        });
        assert_eq!([tiles.1 > 0, vectors.1 > 0], [rows >= 16, false]);
        assert!(tiles.0 == vectors.0 && vectors.0.iter().any(|&output| output != 0.0), "{rows} rows");
    }

    /// Random bytes, none of which is the high byte of a float that is huge or not finite.
    fn bytes(count: usize) -> Vec<u8> {
        let mut random = Random(1);
        (0..count).map(|_| random.between(0, 255) as u8 & 0xBF).collect()
    }

    #[test]
    fn the_tiles_give_the_bits_of_the_vector_units() {
        use GgufType::*;
        let weights = SIZES[0] * SIZES[1];
        let cases = [(Q4_0, 15), (Q4_0, 16), (Q8_0, 33), (Q5_1, 23), (Q4_K, 50), (Q6_K, 32), (Q2_K, 37), (IQ4_XS, 17)];
        for (kind, rows) in cases {
            let tensor = bytes(weights / kind.block_size() * kind.block_bytes());
            check(|kernels| Blocks::from_gguf(kernels, &Threads::CALLER, kind, &tensor, SIZES).unwrap(), rows);
        }
        for (bits, block, rows) in [(4, 16, 131), (8, 16, 18), (4, 128, 19), (8, 256, 20)] {
            let (quants, scales) = (bytes(weights * bits / 8), bytes(2 * weights / block));
            let zero_points = Some(&quants[..]);
            let arrays = NBitsArrays { bits, block, scale_bytes: 2, quants: &quants, scales: &scales, zero_points };
            check(|kernels| Blocks::from_nbits(kernels, &Threads::CALLER, &arrays, SIZES).unwrap(), rows);
        }
    }
}
