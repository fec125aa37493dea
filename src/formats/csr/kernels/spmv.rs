//! The SpMV micro-kernel, which multiplies sparse rows by one dense vector.
//!
//! The lanes run along a row's non-zeros. The matching inputs are gathered from memory or, where they are close
//! together, looked up in registers with a permute.

use super::SparseRows;
use crate::isa::{Arithmetic, Isa, MAX_LANES, Packing, Quads, kernel, prefetch};
use crate::os::Scratch;
use crate::pack::pack_rows;
use crate::view::Matrix;

/// The number of distinct 16-bit indices.
pub const INDEX_RANGE: usize = 1 << 16;

/// The buffer for the packed dense vector. It covers every 16-bit index, because the tail of a row may gather through
/// the indices of the next row.
pub struct DenseVector<'a> {
    elements: &'a mut [u8],
    bytes: &'a mut [u8],
}

impl<'a> DenseVector<'a> {
    const LARGEST_TABLE: usize = 512;

    #[inline]
    pub fn new(scratch: &mut Scratch<'a>) -> Self {
        DenseVector { elements: scratch.take(4 * INDEX_RANGE), bytes: scratch.take(INDEX_RANGE + Self::LARGEST_TABLE) }
    }
}

/// One variant of the SpMV micro-kernel, with its packer.
#[derive(Clone, Copy)]
pub struct Gathers {
    pub packing: Packing,
    /// Packs a single row into the dense vector. Its first element gets the index 0.
    pub pack: fn(&Matrix, &mut DenseVector, Scratch),
    /// Adds each row's dot product with the dense vector to its sum. The look-up variant needs indices below 2^15.
    pub add: fn(&SparseRows, &DenseVector, &mut [u32]),
}

impl Gathers {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, A: Arithmetic>() -> Gathers {
        assert!(S::TABLE_BYTES <= DenseVector::LARGEST_TABLE);
        // SAFETY: these run only through the result, and so on a CPU that has `S`. `add` checks what `RowDots` needs.
        unsafe {
            Gathers {
                packing: Packing::of::<S, A>(),
                pack: |row, dense, mut scratch| {
                    let isa = S::assume().base();
                    let shift = Packing::of::<S, A>().vector_shift(row.element);
                    pack_rows::<_, A>(isa, &(*row).into(), shift, dense.elements, scratch.rest());
                    if const { S::TABLE_BYTES > 0 } {
                        pack_rows::<_, Quads<false>>(isa, &(*row).into(), shift, dense.bytes, scratch);
                    }
                },
                add: |rows, dense, sums| {
                    assert!(rows.is_float == A::FLOAT && sums.len() >= rows.count);
                    let isa = S::assume();
                    let elements = dense.elements.as_ptr();
                    let bytes = dense.bytes.as_ptr();
                    kernel!(isa, RowDots { isa, rows: *rows, elements, bytes }.add::<A>(sums.as_mut_ptr()))
                },
            }
        }
    }
}

/// The dot products of some rows with the dense vector.
#[derive(Clone, Copy)]
struct RowDots<'a, S> {
    isa: S,
    rows: SparseRows<'a>,
    /// The dense vector as f32, or as u8 widened to 16 bits.
    elements: *const u8,
    /// The dense vector as u8, if the ISA has a table look-up.
    bytes: *const u8,
}

impl<S: Isa> RowDots<'_, S> {
    /// # Safety
    /// The rows have the type that `A` takes, the pointers come from a [`DenseVector`], and `sums` has an element for
    /// each row.
    #[inline(always)]
    unsafe fn add<A: Arithmetic>(self, sums: *mut u32) {
        let RowDots { isa, rows, .. } = self;
        // SAFETY: only the first `count` rows and sums are accessed.
        unsafe {
            for first in (0..rows.count).step_by(4) {
                let count = (rows.count - first).min(4);
                let mut products = [isa.zero(); 4];
                for row in 0..count {
                    products[row] = self.lane_products::<A>(rows.entries::<A>(first + row));
                }
                let totals = isa.sum_lanes::<A>(products);
                for row in 0..count {
                    *sums.add(first + row) = A::add_scalar(*sums.add(first + row), totals[row]);
                }
            }
        }
    }

    /// Returns a vector whose lanes add up to one row's dot product.
    ///
    /// # Safety
    /// As for `add`, and the arguments are a row's start and end.
    #[inline(always)]
    unsafe fn lane_products<A: Arithmetic>(&self, (mut entry, end): (usize, usize)) -> S::Vector {
        let RowDots { isa, rows, .. } = *self;
        let span = S::LANES * A::KR;
        let value_size = if A::FLOAT { 4 } else { 1 };
        let mut sum = isa.zero();
        entry = entry.min(end);
        // SAFETY: a whole vector is read only if it ends within `total`. Every other read ends with the row.
        unsafe {
            while entry + span < end {
                prefetch(rows.indices.wrapping_add(entry + 512));
                prefetch(rows.values.wrapping_add(entry * value_size + 1024));
                sum = self.add_vector::<A, true>(sum, entry, span);
                entry += span;
            }
            // Where it can, the tail reads on into the next row, which costs less than a loop of uncertain length.
            if entry + span <= rows.total {
                return self.add_vector::<A, false>(sum, entry, end - entry);
            }
            // An all-zero layer has no array, and even a fully masked load is slow at an unmapped address.
            if entry == end {
                return sum;
            }
            let mut lanes = [0; MAX_LANES];
            for position in 0..end - entry {
                self.gather_input::<A>(rows.index(entry + position), &mut lanes, position);
            }
            let values = isa.load_up_to(rows.values.add(entry * value_size), (end - entry) * value_size);
            let weights = if A::FLOAT { values } else { isa.widen_bytes_to_i16::<true>(values) };
            A::mul_add_across(isa, sum, isa.load(lanes.as_ptr()), weights)
        }
    }

    /// Accumulates the first `count` entries of a vector of entries. `WHOLE` means that `count` is the whole vector.
    ///
    /// # Safety
    /// As for `add`, and the whole vector exists.
    #[inline(always)]
    unsafe fn add_vector<A: Arithmetic, const WHOLE: bool>(
        &self,
        sum: S::Vector,
        entry: usize,
        count: usize,
    ) -> S::Vector {
        let (RowDots { isa, rows, .. }, span) = (*self, S::LANES * A::KR);
        macro_rules! counted {
            ($vector:expr) => {
                if WHOLE { $vector } else { isa.keep_bytes($vector, count * 4 / A::KR) }
            };
        }
        // SAFETY: the dense vector has room for any index, and for a table after it. Indices that are looked up are
        // below 2^15, so none wraps into the table.
        unsafe {
            if const { S::TABLE_BYTES > 0 } {
                let first = rows.index(entry) / S::BYTES * S::BYTES;
                let positions =
                    isa.add_i16(isa.load(rows.indices.wrapping_add(entry)), isa.splat_u16(first.wrapping_neg() as u16));
                if isa.at_least_u16(positions, S::TABLE_BYTES as u16).trailing_zeros() as usize >= count {
                    let weights = counted!(isa.widen_bytes_to_i16::<false>(isa.load_part(rows.values.add(entry), 2)));
                    return isa.dot_looked_up(sum, self.bytes.add(first), positions, weights);
                }
            }
            // Loads limit a gather, so the indices are read four at a time. The loops are short so that they get
            // unrolled.
            let mut lanes = [0; MAX_LANES];
            for quad in 0..span / 4 {
                let indices = rows.four_indices(entry + 4 * quad);
                for step in 0..4 {
                    self.gather_input::<A>(indices.get(step), &mut lanes, 4 * quad + step);
                }
            }
            let inputs = counted!(isa.load(lanes.as_ptr()));
            // Either float may be infinite, and infinity times zero is NaN, so the unused lanes of both are cleared.
            let weights = match A::FLOAT {
                true => counted!(isa.load(rows.values.add(4 * entry))),
                false => isa.widen_bytes_to_i16::<true>(isa.load_part(rows.values.add(entry), 2)),
            };
            A::mul_add_across(isa, sum, inputs, weights)
        }
    }

    /// # Safety
    /// The dense vector has this index, and `position` is within one vector of elements.
    #[inline(always)]
    unsafe fn gather_input<A: Arithmetic>(&self, index: usize, lanes: &mut [u32; MAX_LANES], position: usize) {
        // SAFETY: the dense vector has an aligned element for any index, and `position` is within `lanes`.
        unsafe {
            if A::FLOAT {
                *lanes.as_mut_ptr().add(position) = *self.elements.cast::<u32>().add(index);
            } else {
                *lanes.as_mut_ptr().cast::<u16>().add(position) = *self.elements.cast::<u16>().add(index);
            }
        }
    }
}
