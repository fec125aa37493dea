//! Dot products with a large column-major operand, whose lines run across K. It is read once, in place: a few lines at
//! a time are interleaved in registers, and their products are added to sums that stay in L1.

use crate::isa::{Arithmetic, Isa, MAX_LANES, kernel, with_const};
use crate::pack::{ElementType, Reader, with_element};
use crate::view::{Matrix, MatrixMut, blocks};

/// The lines that are read side by side. More could evict each other from one set of L1.
const LINES: usize = 8;

/// As [`super::dots::add_dot_products`], for column-major `lines`. The columns of `sums` are rounded up to a
/// vector of elements.
pub fn add_products<S: Isa, A: Arithmetic>(isa: S, packed: &Matrix, lines: &Matrix, shift: i32, sums: &mut MatrixMut) {
    let rows = packed.rows;
    let spans = lines.rows.div_ceil(S::LANES * A::KR);
    assert!(packed.row_major && packed.line_bytes() >= 4 * lines.columns.div_ceil(A::KR) && !lines.row_major);
    assert!(sums.row_major && sums.rows == rows && sums.line_bytes() >= spans * A::KR * S::BYTES);
    let across = &Across { packed: *packed, lines: *lines, shift, sums_stride: sums.stride, sums: sums.as_mut_ptr() };
    // The sums take at most half the registers.
    let passes = rows.div_ceil((S::REGISTERS / 2 / A::KR).min(4));
    for rows in blocks(0..rows, rows.div_ceil(passes)) {
        let top = rows.start;
        with_element!(A, lines.element, |T| {
            // SAFETY: the sizes were checked above, and these rows are among them.
            with_const!(ROWS = rows.len(), [1, 2, 3, 4] if 2 * ROWS * A::KR <= S::REGISTERS, kernel!(isa, unsafe {
                (*across).multiply::<S, A, T, ROWS>(isa, top)
            }))
        });
    }
}

#[derive(Clone, Copy)]
struct Across<'a> {
    packed: Matrix<'a>,
    lines: Matrix<'a>,
    shift: i32,
    sums: *mut u8,
    sums_stride: usize,
}

impl Across<'_> {
    /// # Safety
    /// There are `ROWS` rows from `top`, and sums for the columns rounded up to a vector of elements. The lines hold
    /// `T`.
    #[inline(always)]
    unsafe fn multiply<S: Isa, A: Arithmetic, T: ElementType, const ROWS: usize>(self, isa: S, top: usize) {
        let reader = Reader::<S, A, T>::new(isa, if A::KR == 4 { self.shift } else { 0 });
        let columns = self.lines.rows;
        let k = self.lines.columns;
        let span = Reader::<S, A, T>::SPAN;
        // SAFETY: each step is told how many lines and columns are left, or fewer.
        unsafe {
            // Interleaving works within 128-bit blocks. Putting the sums in that order spares a shuffle of every load.
            self.transpose_blocks::<ROWS>(top, [S::LANES / 4, A::KR]);
            for line in (0..k).step_by(LINES) {
                let mut factors = [[isa.zero(); LINES]; ROWS];
                for row in 0..ROWS {
                    let from =
                        self.packed.as_ptr().add((top + row) * self.packed.stride).cast::<u32>().add(line / A::KR);
                    for group in 0..LINES / A::KR {
                        if line + group * A::KR < k {
                            factors[row][group] = isa.splat(from.add(group).read_unaligned());
                        }
                    }
                }
                let whole = if k - line >= LINES { columns - columns % span } else { 0 };
                for column in (0..whole).step_by(span) {
                    self.step::<S, A, T, ROWS>(isa, &reader, &factors, [top, line, column], [LINES, span]);
                }
                for column in (whole..columns).step_by(span) {
                    self.step::<S, A, T, ROWS>(
                        isa,
                        &reader,
                        &factors,
                        [top, line, column],
                        [k - line, columns - column],
                    );
                }
            }
            self.transpose_blocks::<ROWS>(top, [A::KR, S::LANES / 4]);
        }
    }

    /// Takes the sums of each vector of elements as a matrix of 128-bit blocks with these sizes, and transposes it.
    ///
    /// # Safety
    /// As for `multiply`, and the sizes make up one vector of elements.
    #[inline(always)]
    unsafe fn transpose_blocks<const ROWS: usize>(&self, top: usize, [height, width]: [usize; 2]) {
        let count = height * width;
        let mut old = [[0u8; 16]; MAX_LANES];
        for row in top..top + ROWS {
            for first in (0..self.lines.rows.div_ceil(4)).step_by(count) {
                // SAFETY: the row has all `count` blocks from the first, and bytes need no alignment.
                unsafe {
                    let sums = self.sums.add(row * self.sums_stride).cast::<[u8; 16]>().add(first);
                    sums.copy_to_nonoverlapping(old.as_mut_ptr(), count);
                    for block in 0..count {
                        sums.add(block % width * height + block / width).write(old[block]);
                    }
                }
            }
        }
    }

    /// Multiplies up to `LINES` of `lines` lines, by up to a vector of `count` columns.
    ///
    /// # Safety
    /// As for `multiply`, and the operand has that many from `line` and `column`, which start a KR group and a vector.
    #[inline(always)]
    unsafe fn step<S: Isa, A: Arithmetic, T: ElementType, const ROWS: usize>(
        &self,
        isa: S,
        reader: &Reader<S, A, T>,
        factors: &[[S::Vector; LINES]; ROWS],
        [top, line, column]: [usize; 3],
        [lines, count]: [usize; 2],
    ) {
        let at = |row, part| self.sums.wrapping_add((top + row) * self.sums_stride + 4 * column + part * S::BYTES);
        let mut sums = [[isa.zero(); 4]; ROWS];
        // SAFETY: only those lines and their KR groups are read, and the sums are whole vectors.
        unsafe {
            for row in 0..ROWS {
                for part in 0..A::KR {
                    sums[row][part] = isa.load(at(row, part));
                }
            }
            for group in 0..lines.min(LINES).div_ceil(A::KR) {
                let first = line + group * A::KR;
                let mut loaded = [isa.zero(); 4];
                for step in 0..A::KR {
                    if group * A::KR + step < lines {
                        let from = self.lines.as_ptr().add((first + step) * self.lines.stride + column * T::SIZE);
                        loaded[step] = reader.read(from, count);
                    }
                }
                let groups = A::interleave(isa, loaded);
                for row in 0..ROWS {
                    for part in 0..A::KR {
                        sums[row][part] = A::mul_add(isa, sums[row][part], groups[part], factors[row][group]);
                    }
                }
            }
            for row in 0..ROWS {
                for part in 0..A::KR {
                    isa.store(at(row, part), sums[row][part]);
                }
            }
        }
    }
}
