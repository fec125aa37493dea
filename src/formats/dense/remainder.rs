//! Exact int8 on x86 without VNNI, at nearly the speed of the instruction that saturates.
//!
//! `vpmaddubsw` adds two neighbouring products in 16 bits, which is exact if the sum of the two weights is at most 128
//! in magnitude. Trained weights break that in 1 to 3% of their pairs. Packing clips the first weight of each such
//! pair, and keeps what it took off as a sparse matrix: the *remainder*. A run starts its accumulators from the
//! remainder's product.

use super::kernels::remainder::{BLOCK_OUTPUTS, Entry, Kernels, MOST_K, MR, RemainderSums};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::formats::source::RawWeights;
use crate::isa::Cpu;
use crate::os::Scratch;
use crate::pack::Operand;
use crate::view::{Element, Layout, Matrix, blocks, shifted};
use std::ops::Range;

pub struct Remainder {
    kernels: &'static Kernels,
    k: usize,
    /// The first entry of each block of outputs. One more element ends the last block.
    starts: Buffer<u32>,
    /// The entries, in the order of their outputs.
    entries: Buffer<Entry>,
}

/// Returns what must be taken off the first of two bytes, once `flip` has made them signed.
#[inline(always)]
fn excess(pair: [u8; 2], flip: u8) -> i16 {
    let sum = i16::from((pair[0] ^ flip) as i8) + i16::from((pair[1] ^ flip) as i8);
    sum - sum.clamp(-128, 128)
}

#[inline(always)]
fn flip_of(weights: &Layout) -> u8 {
    if weights.element == Element::U8 { 0x80 } else { 0 }
}

/// Counts the entries in the remainder of 8-bit weights. Returns None if they are not row-major, if widening them to 16
/// bits would be quicker, or if the remainder would add too much to their memory.
pub fn count_entries(weights: &RawWeights, groups: usize) -> Option<usize> {
    let Layout { rows: n, columns: k, .. } = weights.layout;
    let flip = flip_of(&weights.layout);
    weights.layout.row_major.then_some(())?;
    let most = if k <= MOST_K { n * k / 12 / size_of::<Entry>() } else { 0 };
    let mut entries = 0;
    for row in weights.bytes.chunks_exact(k) {
        let clipped =
            |piece: &[[u8; 2]]| piece.iter().fold(0u16, |count, &pair| count + u16::from(excess(pair, flip) != 0));
        let clipped: usize = row.as_chunks().0.chunks(MOST_K).map(|piece| usize::from(clipped(piece))).sum();
        entries += clipped.div_ceil(2);
        if entries > most {
            return None;
        }
    }
    // Clipping gains one unit of time for each weight. The factors are the costs of each entry, output and input in
    // that unit (measured on Zen 3). Tests skip the rule, so that small cases reach every path.
    let gains = is_widening_slower() && 25 * entries + 55 * n + 12 * k * groups < n * k;
    (entries == 0 || cfg!(test) || gains).then_some(entries)
}

/// Clipped and widened bytes take equally many multiplications, and on Zen 2 those alone set the time.
pub fn is_widening_slower() -> bool {
    Cpu::get() != Cpu::Zen2
}

/// Returns the weights as clipped signed bytes, and their remainder, which has so many entries.
pub fn clip(kernels: &'static Kernels, weights: &RawWeights, entries: usize) -> Result<(Buffer<u8>, Remainder)> {
    let Layout { rows: n, columns: k, .. } = weights.layout;
    let flip = flip_of(&weights.layout);
    let mut clipped = Buffer::zeroed(n * k)?;
    clipped.iter_mut().zip(weights.bytes).for_each(|(to, from)| *to = from ^ flip);
    let mut starts = Buffer::zeroed(if entries > 0 { n.div_ceil(BLOCK_OUTPUTS) + 1 } else { 0 })?;
    let mut all = Buffer::<Entry>::zeroed(entries)?;
    let mut next = 0;
    for (output, row) in clipped.chunks_exact_mut(k).enumerate().filter(|_| entries > 0) {
        let mut count = 0;
        for (index, pair) in row.as_chunks_mut().0.iter_mut().enumerate() {
            let excess = excess(*pair, 0);
            if excess != 0 {
                pair[0] = pair[0].wrapping_sub(excess as u8);
                all[next + count / 2].set(output % BLOCK_OUTPUTS, count, index, excess as i8);
                count += 1;
            }
        }
        next += count.div_ceil(2);
        starts[output / BLOCK_OUTPUTS + 1] = next as u32;
    }
    Ok((clipped, Remainder { kernels, k, starts, entries: all }))
}

impl Remainder {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.starts.bytes() + self.entries.bytes()
    }

    /// Cuts some outputs at the ends of blocks, and gives the entries of each piece.
    fn pieces(&self, outputs: Range<usize>) -> impl Iterator<Item = (Range<usize>, &[Entry])> {
        (outputs.start / BLOCK_OUTPUTS..outputs.end.div_ceil(BLOCK_OUTPUTS)).map(move |block| {
            let first = block * BLOCK_OUTPUTS;
            let own = outputs.start.max(first)..outputs.end.min(first + BLOCK_OUTPUTS);
            let entries = &self.entries[self.starts[block] as usize..self.starts[block + 1] as usize];
            if own.len() == BLOCK_OUTPUTS {
                return (own, entries);
            }
            let [start, end] = [own.start, own.end].map(|end| entries.partition_point(|it| first + it.output() < end));
            (own, &entries[start..end])
        })
    }

    /// Sets `sums` to the product of some outputs' remainder with some rows of the input, to which `offset` is added.
    pub fn multiply(
        &self,
        (input, offset): (&Operand, i32),
        [rows, outputs]: [Range<usize>; 2],
        mut sums: RemainderSums,
        mut scratch: Scratch,
    ) {
        // The micro-kernel transposes the input and the sums, which one row or a few entries do not repay.
        let is_scarce = 8 * self.entries.len() < self.starts.len() * BLOCK_OUTPUTS;
        match input.in_place().map(|input| input.block(rows.clone(), 0..self.k)) {
            Some(input) if is_scarce => return self.multiply_scarce((&input, offset), outputs, sums),
            Some(input) if rows.len() == 1 && input.row_major && !sums.rows_are_outputs => {
                return self.multiply_row((&input, offset), outputs, sums.data, scratch);
            }
            _ => {}
        }
        for own_rows in blocks(0..rows.len(), MR) {
            let mut scratch = scratch.rest();
            let lines = self.kernels.pack(input, shifted(&own_rows, rows.start), self.k, offset, &mut scratch);
            for (own, entries) in self.pieces(outputs.clone()) {
                let corner = [own_rows.start, own.start - outputs.start];
                let own = own.start % BLOCK_OUTPUTS..own.start % BLOCK_OUTPUTS + own.len();
                (self.kernels.multiply)(&lines, entries, own, sums.from(corner), scratch.rest());
            }
        }
    }

    /// Multiplies a remainder with few entries, each of which reads its inputs in place.
    fn multiply_scarce(&self, (input, offset): (&Matrix, i32), outputs: Range<usize>, sums: RemainderSums) {
        let [row_step, output_step] = if sums.rows_are_outputs { [1, sums.stride] } else { [sums.stride, 1] };
        sums.data[..sums.stride * if sums.rows_are_outputs { outputs.len() } else { input.rows }].fill(0);
        for (own, entries) in self.pieces(outputs.clone()) {
            for entry in entries {
                let output = own.start / BLOCK_OUTPUTS * BLOCK_OUTPUTS + entry.output() - outputs.start;
                for row in 0..input.rows {
                    let inputs = entry.pairs().map(|pair| input.element.word(input.at(row, 2 * pair)) as i32 + offset);
                    let sum = &mut sums.data[row * row_step + output * output_step];
                    *sum = sum.wrapping_add_signed(entry.times(inputs));
                }
            }
        }
    }

    /// Runs the micro-kernel's loop for a single row. The arrays' sizes are powers of two, so a mask replaces each
    /// bounds check.
    fn multiply_row(
        &self,
        (input, offset): (&Matrix, i32),
        outputs: Range<usize>,
        sums: &mut [u32],
        mut scratch: Scratch,
    ) {
        const PAIRS: usize = MOST_K / 2;
        let inputs = &mut scratch.take::<i16>(PAIRS)[..PAIRS];
        let flip = if input.element == Element::I8 { 0x80 } else { 0 };
        for (to, &pair) in inputs.iter_mut().zip(input.line(0).as_chunks().0) {
            *to = (i16::from_le_bytes(pair) & 0xFF ^ flip) - flip + offset as i16;
        }
        for (own, entries) in self.pieces(outputs.clone()) {
            let mut tile = [0; BLOCK_OUTPUTS];
            let mut sum = 0;
            for entry in entries {
                sum = (sum & entry.continues()) + entry.times(entry.pairs().map(|pair| inputs[pair % PAIRS].into()));
                tile[entry.output() % BLOCK_OUTPUTS] = sum as u32;
            }
            sums[own.start - outputs.start..][..own.len()]
                .copy_from_slice(&tile[own.start % BLOCK_OUTPUTS..][..own.len()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::levels::Level;
    use crate::os::with_scratch;

    /// The outputs of a convolution's group start anywhere, and may cross the end of a block.
    #[test]
    fn any_range_of_outputs_gets_its_own_products() {
        const N: usize = 2 * BLOCK_OUTPUTS;
        const ROWS: usize = 5;
        const STRIDE: usize = 16;
        let bytes: [u8; 2 * ROWS] = std::array::from_fn(|index| index as u8 + 1);
        let input = Operand::InPlace(Matrix::new(&bytes[..], Layout::dense(Element::U8, true, [ROWS, 2])));
        for clipped in Level::supported().filter_map(|level| level.dense.clipped.as_ref()) {
            // Each output has one weight, which is its own number.
            let mut entries = Buffer::<Entry>::zeroed(N).unwrap();
            for (output, entry) in entries.iter_mut().enumerate() {
                entry.set(output % BLOCK_OUTPUTS, 0, 0, output as i8);
            }
            let mut starts = Buffer::<u32>::zeroed(3).unwrap();
            starts.copy_from_slice(&[0, BLOCK_OUTPUTS as u32, N as u32]);
            let remainder = Remainder { kernels: &clipped.remainder, k: 2, starts, entries };
            for first in 0..=N - STRIDE {
                let mut data = [u32::MAX; (ROWS + 1) * STRIDE];
                let sums = RemainderSums { data: &mut data, stride: STRIDE, rows_are_outputs: false };
                let ranges = [0..ROWS, first..first + STRIDE];
                with_scratch(|scratch| remainder.multiply((&input, 0), ranges, sums, scratch)).ok().unwrap();
                for (row, sums) in data.chunks(STRIDE).take(ROWS).enumerate() {
                    let expected = (first..first + STRIDE).map(|output| output as u32 * u32::from(bytes[2 * row]));
                    assert_eq!(sums, expected.collect::<Vec<_>>(), "row {row}, outputs from {first}");
                }
            }
        }
    }
}
