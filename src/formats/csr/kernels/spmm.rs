//! The SpMM micro-kernel. Its accumulator tile is one row of up to eight vectors, and each non-zero adds a multiple of
//! one line of the dense operand to it.
//!
//! Float lines hold f32. Integer lines hold bytes, so one loaded vector feeds four accumulators. The micro-kernel
//! interleaves the lines of consecutive non-zeros into KR groups, whatever their indices are.

use super::SparseRows;
use crate::isa::{Arithmetic, Isa, Quads, in_register, kernel, prefetch, with_const};
use crate::os::CACHE_LINE;
use crate::view::{Matrix, MatrixMut};
use std::ptr::null;

/// The most accumulators in a tile. Eight hide the latency of a multiply-add on two pipes.
pub const MOST_VECTORS: usize = 8;

/// The arguments of one call of the micro-kernel, which computes each of `rows` in turn. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct MicroKernel<'a> {
    rows: SparseRows<'a>,
    /// The address and stride of memory that is needed soon, or null. Each row prefetches a tile's width of it.
    pub upcoming: (*const u8, usize),
    /// The address that the line with index 0 would have. That line need not exist.
    lines: *const u8,
    line_stride: usize,
    line_bytes: usize,
    columns: usize,
    /// The partial sums to start from, or null to start from zero.
    earlier: *const u8,
    earlier_stride: usize,
    earlier_columns: usize,
    sums: *mut u8,
    sums_stride: usize,
    /// The bytes available in each row of `sums`. Whole vectors are stored where they fit.
    sums_bytes: usize,
}

impl<'a> MicroKernel<'a> {
    /// `lines` has a line for each index that the rows may have, and each line is padded to whole vectors.
    #[inline(always)]
    pub fn new(rows: SparseRows<'a>, lines: &Matrix<'a>, columns: usize, mut sums: MatrixMut<'a>) -> Self {
        assert!(!lines.row_major && lines.columns >= rows.k);
        assert!(sums.row_major && sums.rows == rows.count && sums.line_bytes() >= 4 * columns);
        MicroKernel {
            rows,
            upcoming: (null(), 0),
            lines: lines.as_ptr().wrapping_sub(rows.first_index.wrapping_mul(lines.stride)),
            line_stride: lines.stride,
            line_bytes: lines.line_bytes(),
            columns,
            earlier: null(),
            earlier_stride: 0,
            earlier_columns: usize::MAX,
            sums_stride: sums.stride,
            sums_bytes: sums.line_bytes(),
            sums: sums.as_mut_ptr(),
        }
    }

    /// Starts from the partial sums in `earlier`, whose rows are padded to whole vectors.
    #[inline(always)]
    pub fn after(self, earlier: Matrix<'a>) -> Self {
        assert!(earlier.row_major && earlier.rows == self.rows.count);
        MicroKernel {
            earlier: earlier.as_ptr(),
            earlier_stride: earlier.stride,
            earlier_columns: earlier.line_bytes() / 4,
            ..self
        }
    }

    /// Starts from the partial sums in the destination, whose rows must be padded to whole vectors.
    #[inline(always)]
    pub fn accumulating(self) -> Self {
        MicroKernel {
            earlier: self.sums,
            earlier_stride: self.sums_stride,
            earlier_columns: self.sums_bytes / 4,
            ..self
        }
    }

    #[inline(always)]
    pub(super) fn run<S: Isa, A: Arithmetic>(&self, isa: S) {
        const { assert!(MOST_VECTORS == 8) };
        let vectors = self.columns.div_ceil(S::LANES);
        let line_vectors = if A::FLOAT { vectors } else { vectors.div_ceil(4) };
        assert!(self.rows.is_float == A::FLOAT && self.line_bytes >= line_vectors * S::BYTES);
        assert!(self.earlier_columns >= vectors * S::LANES);
        let is_plain = self.earlier.is_null() && self.upcoming.0.is_null() && !self.rows.scattered;
        // SAFETY: the assertions above show that the lines and the earlier sums have this many vectors.
        with_const!(VECTORS = vectors, [1, 2, 3, 4, 5, 6, 7, 8] if true, unsafe {
            if is_plain {
                // These constants remove branches from the loop over rows, which matters when the rows are short.
                kernel!(isa, {
                    let micro_kernel = MicroKernel { rows: self.rows.plain(), earlier: null(), upcoming: (null(), 0), ..*self };
                    micro_kernel.multiply::<S, A, VECTORS>(isa)
                })
            } else {
                kernel!(isa, (*self).multiply::<S, A, VECTORS>(isa))
            }
        })
    }

    /// # Safety
    /// The rows have the type that `A` takes. The columns take `VECTORS` vectors, and the lines and the earlier sums
    /// are that wide.
    #[inline(always)]
    unsafe fn multiply<S: Isa, A: Arithmetic, const VECTORS: usize>(self, isa: S) {
        let (rows, last) = (self.rows, self.rows.count - 1);
        // SAFETY: `new` checked that each index has a line and each row has sums. No entry past a row's end is used.
        unsafe {
            let mut next = rows.take::<S, A>(isa, 0);
            for row in 0..rows.count {
                // Finding the bounds one row early lets a mispredicted loop exit resolve while vector work is still
                // queued.
                let (mut entry, end) = next;
                if row < last {
                    next = rows.take::<S, A>(isa, row + 1);
                }
                rows.prefetch_after::<A>(row);
                if !self.upcoming.0.is_null() {
                    for line in 0..(VECTORS * S::BYTES).div_ceil(CACHE_LINE) {
                        prefetch(self.upcoming.0.wrapping_add(row * self.upcoming.1 + line * CACHE_LINE));
                    }
                }

                let mut sums = [isa.zero(); VECTORS];
                if !self.earlier.is_null() {
                    for vector in 0..VECTORS {
                        sums[vector] = isa.load(self.earlier.add(row * self.earlier_stride + vector * S::BYTES));
                    }
                }
                if A::FLOAT {
                    self.add_floats(isa, &mut sums, entry, end);
                } else {
                    while entry + A::KR <= end {
                        self.add_bytes::<S, A, VECTORS>(isa, &mut sums, entry, A::KR);
                        entry += A::KR;
                    }
                    if entry < end {
                        self.add_bytes::<S, A, VECTORS>(isa, &mut sums, entry, (end - entry).min(A::KR - 1));
                    }
                }
                let to = self.sums.add(row * self.sums_stride);
                for vector in 0..VECTORS {
                    let bytes = if vector + 1 < VECTORS { S::BYTES } else { self.sums_bytes - vector * S::BYTES };
                    isa.store_up_to(to.add(vector * S::BYTES), sums[vector], bytes);
                }
            }
        }
    }

    #[inline(always)]
    fn line(&self, index: usize) -> *const u8 {
        // With base-plus-index addressing, Intel cores would split each multiply-add from its load.
        in_register(self.lines.wrapping_add(index * self.line_stride))
    }

    /// # Safety
    /// The entries exist, and each has a line.
    #[inline(always)]
    unsafe fn add_floats<S: Isa, const VECTORS: usize>(
        &self,
        isa: S,
        sums: &mut [S::Vector; VECTORS],
        mut entry: usize,
        end: usize,
    ) {
        // A narrow tile alternates between two sets of accumulators, to hide the latency of its multiply-adds.
        let (mut others, alternates) = ([isa.zero(); VECTORS], 2 * VECTORS <= MOST_VECTORS);
        let rows = &self.rows;
        // Leaving the unrolled loop from the middle costs one mispredicted branch per row. A tail loop would cost two.
        macro_rules! add_or_break {
            ($step:literal, $index:expr, $value:expr) => {
                let (line, value) = (self.line($index), $value);
                let sums = if alternates && $step % 2 == 1 { &mut others } else { &mut *sums };
                for vector in 0..VECTORS {
                    sums[vector] = isa.mul_add_f32(sums[vector], isa.load(line.add(vector * S::BYTES)), value);
                }
                if entry + $step + 1 == end {
                    break;
                }
            };
        }
        // SAFETY: the first loop reads at most seven entries past `end`, which are within `total`, and uses none of
        // them.
        unsafe {
            if entry >= end {
                return;
            } else if VECTORS > 1 && end + 7 <= rows.total {
                let mut following = rows.four_indices(entry);
                loop {
                    let (indices, values) = (following, isa.splat_four(rows.values.add(4 * entry)));
                    following = rows.four_indices(entry + 4);
                    add_or_break!(0, indices.get(0), values[0]);
                    add_or_break!(1, indices.get(1), values[1]);
                    add_or_break!(2, indices.get(2), values[2]);
                    add_or_break!(3, indices.get(3), values[3]);
                    entry += 4;
                }
            } else {
                let values = rows.values.cast::<u32>();
                loop {
                    add_or_break!(0, rows.index(entry), isa.splat(values.add(entry).read_unaligned()));
                    add_or_break!(1, rows.index(entry + 1), isa.splat(values.add(entry + 1).read_unaligned()));
                    entry += 2;
                }
            }
        }
        for vector in 0..if alternates { VECTORS } else { 0 } {
            sums[vector] = isa.add_f32(sums[vector], others[vector]);
        }
    }

    /// Adds `count` entries, at most one KR group. A short group is padded with its last line and a weight of zero.
    ///
    /// # Safety
    /// The entries exist, and each has a line.
    #[inline(always)]
    unsafe fn add_bytes<S: Isa, A: Arithmetic, const VECTORS: usize>(
        &self,
        isa: S,
        sums: &mut [S::Vector; VECTORS],
        entry: usize,
        count: usize,
    ) {
        // SAFETY: no more than `count` entries are read, and each index has a line of these vectors.
        unsafe {
            let values = self.rows.values.add(entry);
            let (mut lines, mut weights) = ([self.lines; 4], 0);
            for step in 0..A::KR {
                let present = step.min(count - 1);
                lines[step] = self.line(if count == 4 {
                    self.rows.four_indices(entry).get(step)
                } else {
                    self.rows.index(entry + present)
                });
                weights |= u32::from(*values.add(present)) << (8 * present);
            }
            let weights = if A::KR == 4 {
                isa.splat(weights)
            } else {
                isa.widen_bytes_to_i16::<true>(isa.splat_u16(weights as u16))
            };
            for vector in 0..VECTORS.div_ceil(4) {
                let mut loaded = [isa.zero(); 4];
                for step in 0..A::KR {
                    loaded[step] = isa.load(lines[step].add(vector * S::BYTES));
                }
                let quads = Quads::<false>::interleave(isa, loaded);
                for part in 0..4 {
                    if 4 * vector + part < VECTORS {
                        let sum = &mut sums[4 * vector + part];
                        *sum = match A::KR {
                            4 => A::mul_add(isa, *sum, quads[part], weights),
                            _ => isa.dot_line_pair(*sum, [loaded[0], loaded[1]], part, weights),
                        };
                    }
                }
            }
        }
    }
}
