//! A run of the caller's compressed columns. They are the sparse engine's rows, as they are.

use crate::error::{Result, refuse};
use crate::isa::{Isa, Level, dispatch, kernel};
use crate::matrix::{Element, Gather, Order, View};
use crate::scratch::Scratch;
use crate::sparse::{Rows, Weights};
use std::ops::Range;

/// The element at `index` of an array that may be misaligned.
///
/// # Safety
/// It exists.
#[inline(always)]
pub unsafe fn at<T>(array: *const T, index: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { array.add(index).read_unaligned() }
}

/// Columns whose starts were checked: they rise, and stay within the arrays.
#[derive(Clone, Copy)]
pub struct Columns {
    starts: *const u32,
    pub count: usize,
    pub values: *const i8,
}

impl Columns {
    /// # Safety
    /// `starts` has the columns and one more, and outlives the result, as do `total` values.
    #[inline]
    pub unsafe fn check(
        level: Level,
        starts: *const i32,
        columns: Range<usize>,
        total: i32,
        values: *const i8,
    ) -> Result<Columns> {
        let (first, last) = (columns.start, columns.end);
        // SAFETY: the caller's promise.
        let wrong = move |column: usize| unsafe {
            (at(starts, column) < 0) | (at(starts, column) > at(starts, column + 1)) | (at(starts, column + 1) > total)
        };
        if dispatch!(level, |isa| kernel!(isa.base(), (first..last).fold(false, |any, column| any | wrong(column)))) {
            let column = columns.clone().find(|&column| wrong(column)).unwrap_or(first);
            // SAFETY: the caller's promise.
            let (start, end) = unsafe { (at(starts, column), at(starts, column + 1)) };
            refuse!(
                InvalidArgument,
                "column_starts[{column}] = {start} and the next, {end}, do not rise within 0 to {total}"
            );
        }
        Ok(Columns { starts: starts.wrapping_add(first).cast(), count: last - first, values })
    }

    pub fn part(&self, columns: Range<usize>) -> Columns {
        assert!(columns.end <= self.count);
        Columns { starts: self.starts.wrapping_add(columns.start), count: columns.len(), ..*self }
    }

    /// The entries of some columns.
    #[inline(always)]
    pub fn entries_of(&self, columns: Range<usize>) -> Range<usize> {
        assert!(columns.start <= columns.end && columns.end <= self.count);
        // SAFETY: the promise of `check`.
        unsafe { at(self.starts, columns.start) as usize..at(self.starts, columns.end) as usize }
    }

    #[inline(always)]
    pub fn entries(&self) -> Range<usize> {
        self.entries_of(0..self.count)
    }

    pub fn sum(&self, column: usize) -> i32 {
        // SAFETY: the promise of `check`.
        self.entries_of(column..column + 1)
            .map(|entry| i32::from(unsafe { at(self.values, entry) }))
            .fold(0, i32::wrapping_add)
    }

    /// The least and the greatest element of an array with one for each entry. There is at least one entry.
    ///
    /// # Safety
    /// The array has the entries.
    #[inline]
    pub unsafe fn bounds<T: Copy + Ord>(&self, level: Level, array: *const T) -> (T, T) {
        let entries = self.entries();
        // SAFETY: the caller's promise.
        dispatch!(level, |isa| kernel!(isa.base(), unsafe {
            let (mut least, mut greatest) = (at(array, entries.start), at(array, entries.start));
            for entry in entries {
                (least, greatest) = (least.min(at(array, entry)), greatest.max(at(array, entry)));
            }
            (least, greatest)
        }))
    }
}

/// Columns with an index below `depth` for each entry.
#[derive(Clone, Copy)]
pub struct Indexed {
    pub columns: Columns,
    pub indices: *const u16,
    pub depth: usize,
}

// SAFETY: the arrays are only read.
unsafe impl Sync for Indexed {}

impl Indexed {
    /// Whether each column's indices rise, so that no two entries share an element.
    pub fn is_sorted<S: Isa>(&self, isa: S) -> bool {
        kernel!(
            isa,
            (0..self.columns.count).all(|column| {
                let entries = self.columns.entries_of(column..column + 1);
                // SAFETY: each entry has an index.
                (entries.start + 1..entries.end)
                    .fold(true, |all, entry| all & unsafe { at(self.indices, entry - 1) < at(self.indices, entry) })
            })
        )
    }
}

impl Weights for Indexed {
    type Position = u32;

    fn density(&self) -> f32 {
        self.columns.entries().len() as f32 / (self.columns.count * self.depth) as f32
    }

    /// Entries may be in any order, so the depth is one block.
    fn block_end(&self, _: usize, _: usize) -> usize {
        self.depth
    }

    unsafe fn rows(&self, rows: Range<usize>, _: Range<usize>) -> Rows<u32> {
        Rows::consecutive(
            rows.len(),
            self.columns.starts.wrapping_add(rows.start),
            self.indices,
            self.columns.values.cast(),
            self.columns.entries().end,
        )
    }
}

/// Sorted columns expand to dense lines.
impl Gather for Indexed {
    unsafe fn gather(&self, _: View, columns: Range<usize>, depth: Range<usize>, scratch: &mut Scratch) -> View {
        let stride = depth.len().next_multiple_of(4);
        let lines = scratch.take::<i8>(columns.len() * stride);
        let Indexed { indices, columns: Columns { values, .. }, .. } = *self;
        // SAFETY: the caller's promise, and only indices within the block are stored.
        unsafe {
            lines.write_bytes(0, columns.len() * stride);
            for (line, column) in columns.enumerate() {
                for entry in self.columns.entries_of(column..column + 1) {
                    let step = usize::from(at(indices, entry)).wrapping_sub(depth.start);
                    if step < depth.len() {
                        *lines.add(line * stride + step) = at(values, entry);
                    }
                }
            }
        }
        View::new(lines, Element::I8, Order::AlongDepth, stride)
    }
}
