//! A few compressed rows, as the tiles read them from any format.

use crate::isa::{Isa, prefetch};
use crate::scratch::CACHE_LINE;

/// The integer type of positions in a format's arrays.
pub trait Position: Copy {
    /// Whether rows with these positions may have a [`Search`].
    const SEARCHES: bool;

    fn get(self) -> usize;
}

impl Position for u16 {
    const SEARCHES: bool = true;

    #[inline(always)]
    fn get(self) -> usize {
        self.into()
    }
}

impl Position for u32 {
    const SEARCHES: bool = false;

    #[inline(always)]
    fn get(self) -> usize {
        self as usize
    }
}

/// `count` sparse rows, at least one. Row `i` has the entries from `starts[i]` up to `ends[i]`, in any order.
#[derive(Clone, Copy)]
pub struct Rows<P> {
    pub count: usize,
    pub starts: *const P,
    pub ends: *const P,
    pub indices: *const u16,
    /// f32, or i8.
    pub values: *const u8,
    /// How many entries the arrays hold.
    pub total: usize,
    /// The depth that an index of zero stands for.
    pub origin: usize,
    /// There are gaps between the rows, which the hardware prefetcher would not cross. Any search makes some.
    pub scattered: bool,
    pub search: Option<Search>,
}

/// Cuts rows with rising indices short, at their first index of `limit` or more.
#[derive(Clone, Copy)]
pub struct Search {
    pub limit: u16,
    /// Receives where each row was cut. It may be the array of starts.
    pub cuts: *mut u16,
}

/// Neighbouring indices from one load, since loads are what limits every sparse loop.
#[derive(Clone, Copy)]
pub struct FourIndices(u64);

impl FourIndices {
    #[inline(always)]
    pub fn get(self, step: usize) -> usize {
        usize::from((self.0 >> (16 * step)) as u16)
    }
}

impl<P: Position> Rows<P> {
    /// Rows that follow each other, with one array for their starts and ends.
    #[inline]
    pub fn consecutive(count: usize, starts: *const P, indices: *const u16, values: *const u8, total: usize) -> Self {
        Rows {
            count,
            starts,
            ends: starts.wrapping_add(1),
            indices,
            values,
            total,
            origin: 0,
            scattered: false,
            search: None,
        }
    }

    /// # Safety
    /// `row` is below `count`.
    #[inline(always)]
    pub unsafe fn start(&self, row: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.starts.add(row).read_unaligned().get() }
    }

    /// If the rows are scattered, asks for the first entries of one that soon follows `row`.
    #[inline(always)]
    pub fn prefetch_after(&self, row: usize, value_size: usize) {
        const ROWS_AHEAD: usize = 4;
        if self.scattered {
            // SAFETY: the row is clamped to the last.
            let ahead = unsafe { self.start((self.count - 1).min(row + ROWS_AHEAD)) };
            prefetch(self.indices.wrapping_add(ahead));
            prefetch(self.indices.wrapping_add(ahead + CACHE_LINE / 2 - 1));
            prefetch(self.values.wrapping_add((ahead + 4) * value_size));
            prefetch(self.values.wrapping_add((ahead + 4) * value_size + CACHE_LINE));
        }
    }

    /// A row's start and end, before any search.
    ///
    /// # Safety
    /// `row` is below `count`.
    #[inline(always)]
    pub unsafe fn entries(&self, row: usize) -> (usize, usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.start(row), self.ends.add(row).read_unaligned().get()) }
    }

    /// A row's start and end, after any search.
    ///
    /// # Safety
    /// `row` is below `count`, and has not been taken before.
    #[inline(always)]
    pub unsafe fn take<S: Isa>(&self, isa: S, row: usize) -> (usize, usize) {
        const WINDOW: usize = 32;
        // SAFETY: the caller's promise; a window is read only if it ends by `total`.
        unsafe {
            let (start, end) = self.entries(row);
            let (true, Some(Search { limit, cuts })) = (P::SEARCHES, self.search) else { return (start, end) };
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
                    reached |= isa.at_least_u16(isa.load(self.indices.add(cut + first)), limit) << first;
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
    pub unsafe fn four_indices(&self, entry: usize) -> FourIndices {
        // SAFETY: the caller's promise.
        FourIndices(unsafe { self.indices.add(entry).cast::<u64>().read_unaligned() })
    }

    /// # Safety
    /// The entry exists.
    #[inline(always)]
    pub unsafe fn index(&self, entry: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.indices.add(entry).read_unaligned().into() }
    }
}
