//! A view of a few CSR rows, through which the micro-kernels read any sparse matrix.

use crate::isa::{Arithmetic, Isa, prefetch};
use crate::os::CACHE_LINE;
use std::marker::PhantomData;
use std::ops::Range;

/// The arrays of the rows' starts and of their ends, as positions in the arrays of entries.
#[derive(Clone, Copy)]
pub enum Positions {
    /// Only rows of floats may have 16-bit positions.
    Short([*const u16; 2]),
    Long([*const u32; 2]),
}

/// A view of `count` sparse rows of f32 or i8. There is at least one row.
#[derive(Clone, Copy)]
pub struct SparseRows<'a> {
    pub(super) count: usize,
    pub(super) positions: Positions,
    pub(super) indices: *const u16,
    pub(super) values: *const u8,
    pub(super) is_float: bool,
    /// How many entries the arrays hold.
    pub(super) total: usize,
    /// Every index is in `first_index..first_index + k`.
    pub(super) first_index: usize,
    pub(super) k: usize,
    /// Whether there are gaps between the rows, which the hardware prefetcher would not cross. A search always leaves
    /// gaps.
    pub(super) scattered: bool,
    pub(super) search: Option<Search>,
    borrow: PhantomData<&'a [u8]>,
}

/// Tells the micro-kernel to end each row at its first index of `limit` or more. The rows' indices must be sorted.
#[derive(Clone, Copy)]
pub struct Search {
    pub limit: u16,
    /// Receives the position at which each row was cut. It has an element for each row, and may be the array of starts.
    pub cuts: *mut u16,
}

/// Four consecutive indices from a single load. The number of loads is what limits every sparse loop.
#[derive(Clone, Copy)]
pub struct FourIndices(u64);

impl FourIndices {
    #[inline(always)]
    pub fn get(self, step: usize) -> usize {
        usize::from((self.0 >> (16 * step)) as u16)
    }
}

impl SparseRows<'_> {
    /// The tuple holds the array of indices, the array of values, and their common length.
    ///
    /// # Safety
    /// For the result's lifetime there are `count` starts and ends, and none is past the arrays' length. The arrays are
    /// readable from the smallest start on. Each row's indices are in `range`, once any search has cut the row. A
    /// search needs short positions.
    #[inline(always)]
    pub unsafe fn new<T>(
        count: usize,
        positions: Positions,
        (indices, values, total): (*const u16, *const T, usize),
        range: Range<usize>,
        search: Option<Search>,
    ) -> Self {
        let values = values.cast();
        let is_float = size_of::<T>() == 4;
        let first_index = range.start;
        let k = range.len();
        assert!(count > 0 && (is_float || matches!(positions, Positions::Long(_))));
        let (scattered, borrow) = (search.is_some(), PhantomData);
        SparseRows { count, positions, indices, values, is_float, total, first_index, k, scattered, search, borrow }
    }

    /// Marks the rows as having gaps between them, if `scattered` is set.
    #[inline(always)]
    pub fn scattered_if(self, scattered: bool) -> Self {
        SparseRows { scattered: self.scattered || scattered, ..self }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    /// Returns the indices, the f32 values, and their common length.
    #[inline(always)]
    pub fn float_arrays(&self) -> (*const u16, *const u8, usize) {
        assert!(self.is_float);
        (self.indices, self.values, self.total)
    }

    /// Returns the same rows with `scattered` and `search` as constants, for a caller that knows both to be unset.
    #[inline(always)]
    pub(super) fn plain(self) -> Self {
        SparseRows { scattered: false, search: None, ..self }
    }

    /// If the rows are scattered, prefetches the first entries of a row a little after `row`.
    #[inline(always)]
    pub fn prefetch_after<A: Arithmetic>(&self, row: usize) {
        const ROWS_AHEAD: usize = 4;
        if self.scattered {
            // SAFETY: the row is clamped to the last.
            let (ahead, _) = unsafe { self.entries::<A>((self.count - 1).min(row + ROWS_AHEAD)) };
            let values = self.values.wrapping_add((ahead + 4) * if A::FLOAT { 4 } else { 1 });
            prefetch(self.indices.wrapping_add(ahead));
            prefetch(self.indices.wrapping_add(ahead + CACHE_LINE / 2 - 1));
            prefetch(values);
            prefetch(values.wrapping_add(CACHE_LINE));
        }
    }

    /// Returns a row's start and end, ignoring any search.
    ///
    /// # Safety
    /// `row` is below `count`, and the rows' values have the type that `A` takes.
    #[inline(always)]
    pub(super) unsafe fn entries<A: Arithmetic>(&self, row: usize) -> (usize, usize) {
        // SAFETY: there are `count` starts and ends, and `new` lets only floats have short ones.
        unsafe {
            match self.positions {
                Positions::Short(_) if !A::FLOAT => std::hint::unreachable_unchecked(),
                Positions::Short([starts, ends]) => ((*starts.add(row)).into(), (*ends.add(row)).into()),
                Positions::Long([starts, ends]) => {
                    (starts.add(row).read_unaligned() as usize, ends.add(row).read_unaligned() as usize)
                }
            }
        }
    }

    /// Returns a row's start and end. If there is a search, it cuts the row short and records the cut.
    ///
    /// # Safety
    /// As for `entries`.
    #[inline(always)]
    pub unsafe fn take<S: Isa, A: Arithmetic>(&self, isa: S, row: usize) -> (usize, usize) {
        const WINDOW: usize = 32;
        // SAFETY: the row exists, and a window is read only if it ends by `total`.
        unsafe {
            let (start, end) = self.entries::<A>(row);
            let (true, Some(Search { limit, cuts })) = (A::FLOAT, self.search) else { return (start, end) };
            let mut cut = start;
            loop {
                if cut + WINDOW > self.total {
                    while cut < end && self.index(cut) < limit.into() {
                        cut += 1;
                    }
                    break;
                }
                let mut reached = 0;
                for part in 0..WINDOW / (2 * S::LANES) {
                    let first = part * 2 * S::LANES;
                    reached |= isa.at_least_u16(isa.load(self.indices.wrapping_add(cut + first)), limit) << first;
                }
                cut += reached.trailing_zeros() as usize;
                if reached != 0 || cut >= end {
                    break;
                }
            }
            cut = cut.min(end);
            *cuts.add(row) = cut as u16;
            (start, cut)
        }
    }

    /// # Safety
    /// The four entries exist.
    #[inline(always)]
    pub(super) unsafe fn four_indices(&self, entry: usize) -> FourIndices {
        // SAFETY: four u16 are 64 bits, at any alignment.
        FourIndices(unsafe { self.indices.wrapping_add(entry).cast::<u64>().read_unaligned() })
    }

    /// # Safety
    /// The entry exists.
    #[inline(always)]
    pub(super) unsafe fn index(&self, entry: usize) -> usize {
        // SAFETY: each entry has an index, at any alignment.
        unsafe { self.indices.wrapping_add(entry).read_unaligned().into() }
    }
}
