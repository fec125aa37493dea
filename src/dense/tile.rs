//! The dense register tile. Each step of the depth loads a few vectors of the right operand, and multiplies them by one
//! repeated word from each of a few rows of the left.

use crate::isa::tuning::{dense_panel_vectors, dense_tile_rows};
use crate::isa::{Arithmetic, Float, Isa, in_register, kernel, with_const};
use crate::matrix::{Order, View};
use crate::pack::Panels;

/// Words of the left operand. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct Left {
    pub data: *const u8,
    pub row_stride: usize,
    pub word_stride: usize,
}

impl Left {
    #[inline(always)]
    pub fn rows(data: *const u8, row_stride: usize) -> Left {
        Left { data, row_stride, word_stride: 4 }
    }

    #[inline(always)]
    pub fn in_place(view: &View) -> Left {
        match view.order {
            Order::AlongDepth => Left::rows(view.data, view.stride),
            Order::AcrossDepth => Left { data: view.data, row_stride: 4, word_stride: view.stride },
        }
    }
}

/// Vectors of the right operand. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct Right {
    pub data: *const u8,
    pub word_stride: usize,
    /// None if it is in place: its panels adjoin, and its last vector may be short.
    pub panel_stride: Option<usize>,
}

impl Right {
    #[inline(always)]
    pub fn in_place(view: &View) -> Right {
        Right { data: view.data, word_stride: view.stride, panel_stride: None }
    }

    #[inline(always)]
    pub fn packed(panels: &Panels) -> Right {
        Right { data: panels.data, word_stride: panels.word_stride, panel_stride: Some(panels.panel_stride) }
    }

    /// The offset of a vector of columns.
    #[inline(always)]
    pub fn offset<S: Isa>(&self, vector: usize) -> usize {
        let per_panel = dense_panel_vectors::<S>();
        vector / per_panel * self.panel_stride.unwrap_or(per_panel * S::BYTES) + vector % per_panel * S::BYTES
    }
}

#[derive(Clone, Copy)]
pub struct Sums {
    pub data: *mut u8,
    /// Bytes from one row to the next.
    pub stride: usize,
}

impl Sums {
    pub const NONE: Sums = Sums { data: std::ptr::null_mut(), stride: 0 };

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> Sums {
        Sums { data: self.data.wrapping_add(row * self.stride + 4 * column), ..self }
    }
}

/// `sums = earlier + left * right`, for any number of rows and columns.
#[derive(Clone, Copy)]
pub struct Tile {
    pub left: Left,
    pub right: Right,
    pub rows: usize,
    pub columns: usize,
    pub words: usize,
    /// `Sums::NONE`, or sums in whole vectors.
    pub earlier: Sums,
    pub sums: Sums,
    /// The rows of `sums` have room for whole vectors.
    pub padded: bool,
}

impl Tile {
    /// # Safety
    /// The operands and the sums have the tile's sizes, and there is at least one word.
    #[inline(always)]
    pub unsafe fn run<S: Isa, A: Arithmetic>(&self, isa: S) {
        let (whole, all) = (self.columns / S::LANES, self.columns.div_ceil(S::LANES));
        let readable = if A::FLOAT && self.right.panel_stride.is_none() { whole } else { all };
        let mut first = 0;
        // SAFETY: the caller's promise.
        unsafe {
            while first < readable {
                let left = readable - first;
                // A single row needs more vectors than a small panel has, or it waits for its own multiply-adds.
                let count = if self.rows == 1 && left >= 4 { 4 } else { left.min(dense_panel_vectors::<S>()) };
                with_const!(VECTORS = count, [1, 2, 3, 4] if true, kernel!(isa, self.columns::<S, A, VECTORS, false>(isa, first)));
                first += count;
            }
            if const { A::FLOAT } && first < all {
                kernel!(isa, self.columns::<S, A, 1, true>(isa, first));
            }
        }
    }

    /// As `run`, for f32 sums that are not padded. One whole narrow vector beats half of a wide one.
    ///
    /// # Safety
    /// As for `run`.
    #[inline(always)]
    pub unsafe fn run_floats<S: Isa>(&self, isa: S) {
        // SAFETY: the caller's promise, and the first lanes of a panel are alike for any ISA.
        unsafe {
            if self.columns == S::Narrow::LANES {
                kernel!(isa.narrow(), self.columns::<_, Float, 1, false>(isa.narrow(), 0));
            } else {
                self.run::<_, Float>(isa.base());
            }
        }
    }

    /// All rows of `VECTORS` vectors from the vector `first` on. With `SHORT`, the one vector is read only in part.
    ///
    /// # Safety
    /// As for `run`, and those vectors exist.
    #[inline(always)]
    unsafe fn columns<S: Isa, A: Arithmetic, const VECTORS: usize, const SHORT: bool>(&self, isa: S, first: usize) {
        let mut row = 0;
        macro_rules! take_rows {
            ($rows:literal if $condition:expr) => {
                // SAFETY: the caller's promise, and these rows exist.
                unsafe {
                    while const { $condition } && self.rows - row >= $rows {
                        self.multiply::<S, A, $rows, VECTORS, SHORT>(isa, row, first);
                        row += $rows;
                    }
                }
            };
        }
        take_rows!(8 if dense_tile_rows::<S>(VECTORS) == 8);
        if const { dense_tile_rows::<S>(VECTORS) == 6 && VECTORS <= dense_panel_vectors::<S>() } {
            // Eight rows run better as two fours than as six and two.
            while self.rows - row >= 6 && self.rows - row != 8 {
                // SAFETY: the caller's promise, and these rows exist.
                unsafe { self.multiply::<S, A, 6, VECTORS, SHORT>(isa, row, first) };
                row += 6;
            }
        }
        take_rows!(4 if VECTORS <= dense_panel_vectors::<S>());
        take_rows!(2 if VECTORS <= dense_panel_vectors::<S>());
        take_rows!(1 if true);
    }

    /// # Safety
    /// As for `run`, and the rows from `top` and the vectors from `first` exist.
    #[inline(always)]
    unsafe fn multiply<S: Isa, A: Arithmetic, const ROWS: usize, const VECTORS: usize, const SHORT: bool>(
        &self,
        isa: S,
        top: usize,
        first: usize,
    ) {
        let Tile { left, right, .. } = *self;
        let last_bytes = 4 * (self.columns - (first + VECTORS - 1) * S::LANES);
        let mut sums = [[isa.zero(); VECTORS]; ROWS];
        // SAFETY: the caller's promise.
        unsafe {
            if !self.earlier.data.is_null() {
                let earlier = self.earlier.at(top, first * S::LANES);
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] = isa.load(earlier.at(row, vector * S::LANES).data);
                    }
                }
            }
            // With a register for each row and one shared offset, no chain of additions runs through the loop.
            let mut rows = [left.data; ROWS];
            for row in 0..ROWS {
                rows[row] = in_register(left.data.add((top + row) * left.row_stride));
            }
            let (mut offset, mut vectors) = (0, right.data.add(right.offset::<S>(first)));
            let mut done = 0;
            if const { S::BY_ELEMENT && !SHORT } && left.word_stride == 4 {
                done = isa.multiply_rows::<A, ROWS, VECTORS>(&mut sums, rows, (vectors, right.word_stride), self.words);
                (offset, vectors) = (4 * done, vectors.wrapping_add(done * right.word_stride));
            }
            for _ in done..self.words {
                let mut loaded = [isa.zero(); VECTORS];
                for vector in 0..VECTORS {
                    let from = vectors.add(right.offset::<S>(vector));
                    loaded[vector] = if SHORT { isa.load_partial(from, last_bytes & !3) } else { isa.load(from) };
                }
                for row in 0..ROWS {
                    let word = isa.splat(rows[row].add(offset).cast::<u32>().read_unaligned());
                    for vector in 0..VECTORS {
                        sums[row][vector] = A::mul_add(isa, sums[row][vector], loaded[vector], word);
                    }
                }
                (offset, vectors) = (offset + left.word_stride, vectors.wrapping_add(right.word_stride));
            }
            let to = self.sums.at(top, first * S::LANES);
            if self.padded || last_bytes >= S::BYTES {
                store(isa, &sums, to, S::BYTES);
            } else {
                store(isa, &sums, to, last_bytes);
            }
        }
    }
}

/// # Safety
/// `to` has room for the sums, with `last_bytes` of each row's last vector.
#[inline(always)]
unsafe fn store<S: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: S,
    sums: &[[S::Vector; VECTORS]; ROWS],
    to: Sums,
    last_bytes: usize,
) {
    for row in 0..ROWS {
        for vector in 0..VECTORS {
            let bytes = if vector + 1 < VECTORS { S::BYTES } else { last_bytes & !3 };
            // SAFETY: the caller's promise.
            unsafe { isa.store_up_to(to.at(row, vector * S::LANES).data, sums[row][vector], bytes) };
        }
    }
}
