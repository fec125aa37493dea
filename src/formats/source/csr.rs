//! Weights that the caller gave as CSR. They are validated and sorted here, and any format can be packed from them.

use super::{List, PIECE_K, PerChannel, RawWeights, WeightSource};
use crate::buffer::Buffer;
use crate::error::{Result, refuse, require};
use crate::view::{Element, Layout, Unaligned};
use std::ops::Range;

/// An array of 32-bit or of 64-bit integers.
#[derive(Clone, Copy)]
pub enum Indices<'a> {
    Narrow(&'a [Unaligned<i32>]),
    Wide(&'a [Unaligned<i64>]),
}

impl Indices<'_> {
    #[inline(always)]
    pub fn get(&self, index: usize) -> i64 {
        match self {
            Indices::Narrow(array) => array[index].get().into(),
            Indices::Wide(array) => array[index].get(),
        }
    }
}

/// Each row's non-zeros, sorted by column. An entry has its column in the high 32 bits and its value in the low 32. The
/// value is an f32, or an i32 with its zero point subtracted.
pub struct Csr<'a> {
    layout: Layout,
    zero_points: PerChannel<'a, i32>,
    starts: Buffer<usize>,
    entries: Buffer<u64>,
}

impl<'a> Csr<'a> {
    /// `starts` has an element for each row and one more. `columns` and `values` have `count` elements. Duplicate
    /// entries are summed after subtracting the zero point.
    pub fn new(
        layout: Layout,
        zero_points: PerChannel<'a, i32>,
        [starts, columns]: [Indices; 2],
        values: &[u8],
        count: usize,
    ) -> Result<Self> {
        let (Layout { element, rows, columns: k, .. }, first) = (layout, starts.get(0));
        require!(first == 0, "row_starts[0] = {first} is not 0");
        for row in 1..=rows {
            let (before, start) = (starts.get(row - 1), starts.get(row));
            require!(start >= before, "row_starts[{row}] = {start} falls below the {before} before it");
            require!(start as u64 <= count as u64, "row_starts[{row}] = {start} is past entry_count = {count}");
        }
        let mut csr = Csr {
            layout,
            zero_points,
            starts: Buffer::zeroed(rows + 1)?,
            entries: Buffer::zeroed(starts.get(rows) as usize)?,
        };
        for row in 0..rows {
            let given = starts.get(row) as usize..starts.get(row + 1) as usize;
            let zero_point = zero_points.get(row);
            if !element.is_float() && !element.holds(zero_point) {
                refuse!(
                    Unsupported,
                    "weight_zero_points[{row}] = {zero_point} stands for absent entries, and is no {element:?}"
                );
            }
            // The sort key ends with the entry's position, so duplicate floats are summed in the order given.
            let first = given.start;
            let entries = &mut csr.entries[csr.starts[row]..][..given.len()];
            require!(u32::try_from(given.len()).is_ok(), "row_starts[{row}] starts a row of 2^32 entries or more");
            for (entry, at) in entries.iter_mut().zip(given) {
                let column = columns.get(at);
                require!(
                    (column as u64) < k as u64,
                    "column_indices[{at}] = {column} is negative or not below in_features = {k}"
                );
                *entry = (column as u64) << 32 | (at - first) as u64;
            }
            entries.sort_unstable();
            let (mut kept, mut next) = (0, 0);
            while next < entries.len() {
                let column = entries[next] >> 32;
                let mut float = 0.0;
                let mut integer = 0;
                let mut at = first;
                while next < entries.len() && entries[next] >> 32 == column {
                    (at, next) = (first + entries[next] as u32 as usize, next + 1);
                    let bits = element.word(&values[at * element.size()..]);
                    if element.is_float() {
                        float += f32::from_bits(bits)
                    } else {
                        integer += i64::from(bits as i32 - zero_point)
                    }
                }
                let sum = integer + i64::from(zero_point);
                let bits = match element {
                    _ if element.is_float() => element.word(&element.narrowed(float.to_bits())),
                    _ if i64::from(element.word(&sum.to_le_bytes()) as i32) == sum => integer as u32,
                    _ => refuse!(
                        InvalidArgument,
                        "weights[{at}] repeats row {row} and column {column}, whose sum {sum} is no {element:?}"
                    ),
                };
                entries[kept] = column << 32 | u64::from(bits);
                kept += usize::from(bits << 1 != 0);
            }
            csr.starts[row + 1] = csr.starts[row] + kept;
        }
        Ok(csr)
    }

    /// Returns the largest number of non-zeros in any channel.
    pub fn longest_row(&self) -> usize {
        self.starts.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0)
    }

    fn row(&self, channel: usize) -> &[u64] {
        &self.entries[self.starts[channel]..self.starts[channel + 1]]
    }
}

impl WeightSource for Csr<'_> {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn nonzeros(&self, channel: usize) -> usize {
        self.row(channel).len()
    }

    fn fits_one_entry(&self, channel: usize) -> bool {
        self.zero_points.centres(channel, self.layout.element)
    }

    fn list(&self, channel: usize, k: Range<usize>, list: &mut List) {
        let row = self.row(channel);
        let [first, end] = [k.start, k.end].map(|bound| row.partition_point(|&entry| entry >> 32 < bound as u64));
        for (index, &entry) in row[first..end].iter().enumerate() {
            (list.positions[index], list.values[index]) = (((entry >> 32) as usize - k.start) as u16, entry as u32);
        }
        list.count = end - first;
    }

    fn next_piece(&self, channel: usize, from: usize) -> Option<Range<usize>> {
        let row = self.row(channel);
        let start = (row.get(row.partition_point(|&entry| entry >> 32 < from as u64))? >> 32) as usize;
        Some(start..self.layout.columns.min(start + PIECE_K))
    }

    fn with_dense(&self, work: &mut dyn FnMut(&RawWeights) -> Result) -> Result {
        let mut bytes = Buffer::<u8>::zeroed(self.layout.extent())?;
        let size = self.layout.element.size();
        for (channel, line) in bytes.chunks_exact_mut(self.layout.stride.max(1)).enumerate() {
            let zero_point = self.zero_points.get(channel) as u32;
            line.fill(zero_point as u8);
            if self.layout.element == Element::I16 {
                line.as_chunks_mut().0.fill((zero_point as u16).to_le_bytes());
            }
            for &entry in self.row(channel) {
                let bytes = self.layout.element.narrowed((entry as u32).wrapping_add(zero_point));
                line[(entry >> 32) as usize * size..][..size].copy_from_slice(&bytes[..size]);
            }
        }
        work(&RawWeights { bytes: &bytes, layout: self.layout, zero_points: self.zero_points })
    }
}
