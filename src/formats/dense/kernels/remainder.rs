//! The micro-kernel of the [remainder](crate::formats::dense::remainder), whose lanes run along M.
//!
//! An output has only a few entries, so a loop for each output would mostly mispredict its exit. Instead one loop runs
//! over a block of outputs. It stores the accumulators after each entry, and masks them to zero where an output starts.

use crate::isa::{Float, Isa, Pairs, kernel, with_const};
use crate::os::Scratch;
use crate::pack::{Block, Operand, Target, pack_panels};
use crate::view::{Matrix, Number, blocks};
use std::ops::Range;

/// The rows of the input that are multiplied at a time.
pub const MR: usize = 32;
/// The outputs whose accumulators are kept in L1.
pub const BLOCK_OUTPUTS: usize = 64;
/// The longest K, at which the packed input takes 1 MiB of scratch.
pub const MOST_K: usize = 1 << 14;

/// Two weights of one output. The second is zero if the output has an odd number.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    /// Half of each weight's index along K, which is even.
    pairs: [u16; 2],
    weights: [i8; 2],
    /// The output's index within its block.
    output: u8,
    /// All ones if the entry before has the same output, and otherwise zero.
    continues: i8,
}

// SAFETY: its fields are integers that leave no padding.
unsafe impl Number for Entry {}

impl Entry {
    /// Stores the weight that is an output's `number`th, counted from 0. It belongs to the first element of `pair`.
    pub fn set(&mut self, output: usize, number: usize, pair: usize, weight: i8) {
        (self.pairs[number % 2], self.weights[number % 2]) = (pair as u16, weight);
        (self.output, self.continues) = (output as u8, if number >= 2 { -1 } else { 0 });
    }

    #[inline(always)]
    pub fn output(&self) -> usize {
        self.output.into()
    }

    #[inline(always)]
    pub fn pairs(&self) -> [usize; 2] {
        self.pairs.map(usize::from)
    }

    #[inline(always)]
    pub fn continues(&self) -> i32 {
        self.continues.into()
    }

    #[inline(always)]
    pub fn times(&self, inputs: [i32; 2]) -> i32 {
        inputs[0] * i32::from(self.weights[0]) + inputs[1] * i32::from(self.weights[1])
    }
}

/// Where the product goes. Its rows have whole vectors.
pub struct RemainderSums<'a> {
    pub data: &'a mut [u32],
    pub stride: usize,
    /// Whether the sums are N by M, and not M by N.
    pub rows_are_outputs: bool,
}

impl RemainderSums<'_> {
    /// Returns the sums that start at this row of the input and this output.
    #[inline(always)]
    pub fn from(&mut self, [row, output]: [usize; 2]) -> RemainderSums<'_> {
        let start = if self.rows_are_outputs { output * self.stride + row } else { row * self.stride + output };
        RemainderSums { data: &mut self.data[start..], ..*self }
    }
}

/// Up to `MR` rows of the input as pairs of i16, with a line of `MR` lanes for each pair.
pub struct PackedInput<'a> {
    data: &'a [[u32; MR]],
    rows: usize,
}

pub struct Kernels {
    pack_pairs: unsafe fn(&Block, i32, *mut u8),
    /// Sets the sums of some outputs of one block, from their entries.
    pub multiply: fn(&PackedInput, &[Entry], Range<usize>, RemainderSums, Scratch),
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Kernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`. `pack` gives room for whole lines.
        unsafe {
            Kernels {
                pack_pairs: |block, offset, to| {
                    pack_panels::<S, Pairs>(S::assume(), block, offset, Target::matrix::<S>(to, 4 * MR))
                },
                multiply: |lines, entries, outputs, sums, scratch| {
                    multiply(S::assume(), lines, entries, outputs, sums, scratch)
                },
            }
        }
    }

    /// Packs up to `MR` rows, and adds `offset` to each element.
    pub fn pack<'s>(
        &self,
        input: &Operand,
        rows: Range<usize>,
        k: usize,
        offset: i32,
        scratch: &mut Scratch<'s>,
    ) -> PackedInput<'s> {
        /// K is packed in pieces of this length, so that a gathered input stays in L1.
        const PIECE_K: usize = 512;
        assert!(rows.len() <= MR);
        let data = &mut scratch.take::<u32>(k.div_ceil(2) * MR).as_chunks_mut::<MR>().0[..k.div_ceil(2)];
        for piece in blocks(0..k, PIECE_K) {
            let block = input.block(rows.clone(), piece.clone(), &mut scratch.rest()).trimmed(piece.len());
            // SAFETY: there is a line for each pair of the piece, with a lane for each of its rows.
            unsafe { (self.pack_pairs)(&block, offset, data[piece.start / 2..].as_mut_ptr().cast()) };
        }
        PackedInput { data, rows: rows.len() }
    }
}

fn multiply<S: Isa>(
    isa: S,
    lines: &PackedInput,
    entries: &[Entry],
    outputs: Range<usize>,
    sums: RemainderSums,
    mut scratch: Scratch,
) {
    let tile = &mut scratch.take::<u32>(BLOCK_OUTPUTS * MR).as_chunks_mut::<MR>().0[..BLOCK_OUTPUTS];
    let RemainderSums { data, stride, rows_are_outputs } = sums;
    let vectors = lines.rows.div_ceil(S::LANES);
    with_const!(VECTORS = vectors, [1, 2, 3, 4] if VECTORS * S::LANES <= MR, {
        let tile = &mut *tile;
        let data = &mut *data;
        let outputs = outputs.clone();
        kernel!(isa, {
            accumulate::<S, VECTORS>(isa, lines.data, entries, tile, outputs.clone());
            for (row, sums) in tile[outputs].iter().enumerate().filter(|_| rows_are_outputs) {
                data[row * stride..][..VECTORS * S::LANES].copy_from_slice(&sums[..VECTORS * S::LANES]);
            }
        })
    });
    if rows_are_outputs {
        return;
    }
    // A group's outputs may start anywhere in a vector, so a whole vector at their end could spill into the next row.
    let tile = &tile[outputs];
    let whole = tile.len() - tile.len() % S::LANES;
    if whole > 0 {
        let from = Matrix::words(tile.as_flattened(), [whole, lines.rows], MR);
        let room = &mut data[..(lines.rows - 1) * stride + whole];
        // SAFETY: the room has these whole vectors for each row.
        unsafe {
            pack_panels::<S, Float>(isa, &from.into(), 0, Target::matrix::<S>(room.as_mut_ptr().cast(), 4 * stride))
        };
    }
    for (output, sums) in tile.iter().enumerate().skip(whole) {
        for (row, &sum) in sums[..lines.rows].iter().enumerate() {
            data[row * stride + output] = sum;
        }
    }
}

#[inline(always)]
fn accumulate<S: Isa, const VECTORS: usize>(
    isa: S,
    lines: &[[u32; MR]],
    entries: &[Entry],
    tile: &mut [[u32; MR]],
    outputs: Range<usize>,
) {
    let mut sums = [isa.zero(); VECTORS];
    // SAFETY: each line and each row of the tile has `MR` lanes, which the vectors do not exceed.
    unsafe {
        for row in &mut tile[outputs] {
            for vector in 0..VECTORS {
                isa.store(row.as_mut_ptr().add(vector * S::LANES), isa.zero());
            }
        }
        for entry in entries {
            let first = &lines[usize::from(entry.pairs[0])];
            let second = &lines[usize::from(entry.pairs[1])];
            let weights = [isa.splat((entry.weights[0] as u16).into()), isa.splat((entry.weights[1] as u16).into())];
            let mask = isa.splat(entry.continues as u32);
            let row = &mut tile[entry.output() % BLOCK_OUTPUTS];
            for vector in 0..VECTORS {
                let sum = isa.dot_pairs(isa.zero(), isa.load(first.as_ptr().add(vector * S::LANES)), weights[0]);
                let sum = isa.dot_pairs(sum, isa.load(second.as_ptr().add(vector * S::LANES)), weights[1]);
                sums[vector] = isa.add_i32(sum, isa.and(sums[vector], mask));
                isa.store(row.as_mut_ptr().add(vector * S::LANES), sums[vector]);
            }
        }
    }
}
