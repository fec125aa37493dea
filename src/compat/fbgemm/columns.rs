//! A range of the caller's CSC columns. The CSR driver reads them in place, as its rows.

use super::scalar::multiply_scalar;
use crate::compat::scans;
use crate::error::{Result, refuse};
use crate::formats::csr::{CsrRows, Positions, SparseRows};
use crate::levels::Level;
use crate::os::Scratch;
use crate::pack::Block;
use crate::pack::Gather;
use crate::view::{Element, Layout, Matrix, MatrixMut, Unaligned};
use std::ops::Range;

/// Columns whose starts never decrease, and stay within the values.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    starts: &'a [Unaligned<i32>],
    values: &'a [Unaligned<i8>],
}

impl<'a> Columns<'a> {
    /// Checks some columns of a matrix with `total` entries. `values` borrows the values up to a given entry, and is
    /// called only if the columns have any.
    #[inline]
    pub fn new(
        level: &Level,
        (starts, total): (&'a [Unaligned<i32>], i32),
        columns: Range<usize>,
        values: impl FnOnce(usize) -> Result<&'a [Unaligned<i8>]>,
    ) -> Result<Self> {
        let (first, last) = (starts[columns.start].get(), starts[columns.end].get());
        let own = &starts[columns.start..=columns.end];
        if first < 0 || last > total || !scans::never_falls(level.isa, own) {
            let bounds = columns.map(|column| (column, starts[column].get(), starts[column + 1].get()));
            let (column, start, end) =
                { bounds }.find(|&(_, start, end)| start < 0 || start > end || end > total).unwrap_or_default();
            refuse!(
                InvalidArgument,
                "column_starts[{column}] = {start} and the next, {end}, do not rise within 0 to {total}"
            );
        }
        Ok(Columns { starts: own, values: if first == last { &[] } else { &values(last as usize)?[..last as usize] } })
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn part(&self, columns: Range<usize>) -> Self {
        Columns { starts: &self.starts[columns.start..][..=columns.len()], ..*self }
    }

    #[inline(always)]
    fn entries_of(&self, column: usize) -> Range<usize> {
        self.starts[column].get() as usize..self.starts[column + 1].get() as usize
    }

    #[inline(always)]
    pub fn entries(&self) -> Range<usize> {
        self.starts[0].get() as usize..self.starts[self.count()].get() as usize
    }

    pub fn sum(&self, column: usize) -> i32 {
        self.entries_of(column).map(|entry| i32::from(self.values[entry].get())).fold(0, i32::wrapping_add)
    }

    /// Runs the scalar loop. `locate` finds a row of the dense operand, and `input` reads the element of that row that
    /// an entry multiplies.
    #[inline(always)]
    pub(super) fn multiply_scalar<R: Copy>(
        &self,
        output: (MatrixMut, bool),
        locate: impl Fn(usize) -> R,
        input: impl Fn(&R, usize) -> i32,
    ) {
        assert!(output.0.columns == self.count());
        // SAFETY: the loop asks only for the entries of columns, and those have values.
        let value = |entry: usize| i32::from(unsafe { self.values.get_unchecked(entry) }.get());
        multiply_scalar(
            output,
            |column| self.entries_of(column),
            locate,
            |row, entry| input(row, entry).wrapping_mul(value(entry)),
        );
    }
}

/// Columns that have a row index below `k` for each entry.
#[derive(Clone, Copy)]
pub struct Indexed<'a> {
    columns: Columns<'a>,
    /// The indices, starting at the columns' first entry.
    indices: &'a [Unaligned<u16>],
    k: usize,
}

impl<'a> Indexed<'a> {
    /// `indices` starts at the columns' first entry. K is the largest index plus one, because the dense operand's rows
    /// may be no longer than that.
    #[inline]
    pub fn new(level: &Level, columns: Columns<'a>, indices: &'a [Unaligned<u16>]) -> Self {
        let indices = &indices[..columns.entries().len()];
        Indexed {
            columns,
            indices,
            k: if indices.is_empty() { 0 } else { usize::from(scans::largest(level.isa, indices)) + 1 },
        }
    }

    #[inline(always)]
    pub fn columns(&self) -> &Columns<'a> {
        &self.columns
    }

    #[inline(always)]
    pub fn k(&self) -> usize {
        self.k
    }

    /// Whether each column's indices strictly increase, which also means that there are no duplicates.
    pub fn is_sorted(&self, level: &Level) -> bool {
        let first = self.columns.entries().start;
        scans::rows_rise(level.isa, self.indices, self.columns.starts.iter().map(|start| start.get() as usize - first))
    }

    /// Multiplies `a` by the columns in a scalar loop. The flag says whether to add to the output.
    #[inline]
    pub fn multiply_scalar(&self, a: &Matrix, output: (MatrixMut, bool)) {
        assert!(a.row_major && a.line_bytes() >= self.k && a.rows == output.0.rows);
        let data = a.as_ptr();
        let stride = a.stride;
        let indices = self.indices.as_ptr().wrapping_sub(self.columns.entries().start);
        // SAFETY: each entry has an index below K, and each of the output's rows has a row of `a` with K elements.
        let input = |row: &*const u8, entry| unsafe { *row.add((*indices.wrapping_add(entry)).get().into()) }.into();
        self.columns.multiply_scalar(output, |row| data.wrapping_add(row * stride), input);
    }
}

impl CsrRows for Indexed<'_> {
    fn density(&self) -> f32 {
        self.indices.len() as f32 / (self.columns.count() * self.k) as f32
    }

    /// Entries may be in any order, so K is a single block.
    fn block_end(&self, _: usize, _: usize) -> usize {
        self.k
    }

    unsafe fn rows(&self, rows: Range<usize>, _: Range<usize>) -> SparseRows<'_> {
        let starts = self.columns.starts[rows.start..=rows.end].as_ptr().cast::<u32>();
        let entries = self.columns.entries();
        let arrays =
            (self.indices.as_ptr().wrapping_sub(entries.start).cast(), self.columns.values.as_ptr(), entries.end);
        // SAFETY: the starts were checked against the values, and K was computed from the indices.
        unsafe {
            SparseRows::new(rows.len(), Positions::Long([starts, starts.wrapping_add(1)]), arrays, 0..self.k, None)
        }
    }
}

/// Expands the columns to dense ones. They must be sorted, so that there are no duplicates.
impl Gather for Indexed<'_> {
    fn element(&self) -> Element {
        Element::I8
    }

    fn gather<'s>(&self, _: usize, [columns, k]: [Range<usize>; 2], scratch: &mut Scratch<'s>) -> Block<'s> {
        let layout = Layout::dense(Element::I8, true, [columns.len(), k.len().next_multiple_of(4)]);
        let lines = &mut scratch.take::<i8>(layout.extent())[..layout.extent()];
        let first = self.columns.entries().start;
        lines.fill(0);
        for (line, column) in lines.chunks_exact_mut(layout.stride).zip(columns) {
            let (entries, line) = (self.columns.entries_of(column), &mut line[..k.len()]);
            for (index, value) in self.indices[entries.start - first..].iter().zip(&self.columns.values[entries]) {
                if let Some(element) = line.get_mut(usize::from(index.get()).wrapping_sub(k.start)) {
                    *element = value.get();
                }
            }
        }
        Matrix::new(&*lines, layout).into()
    }
}
