//! A few compressed rows, as the tiles read them from any format.

use crate::isa::Isa;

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
    /// How many entries the arrays hold.
    pub total: usize,
    /// Receives where each row was cut. It may be the array of starts.
    pub cuts: *mut u16,
}

impl<P: Position> Rows<P> {
    /// Rows that follow each other, with one array for their starts and ends.
    #[inline]
    pub fn consecutive(count: usize, starts: *const P, indices: *const u16, values: *const u8) -> Self {
        Rows { count, starts, ends: starts.wrapping_add(1), indices, values, origin: 0, scattered: false, search: None }
    }

    /// # Safety
    /// `row` is below `count`.
    #[inline(always)]
    pub unsafe fn start(&self, row: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.starts.add(row).read_unaligned().get() }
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
            let (true, Some(Search { limit, total, cuts })) = (P::SEARCHES, self.search) else { return (start, end) };
            let mut cut = start;
            loop {
                if cut + WINDOW > total {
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
    /// The entry exists.
    #[inline(always)]
    pub unsafe fn index(&self, entry: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.indices.add(entry).read_unaligned().into() }
    }
}
