//! Sparse rows times a single dense line. The lanes run along each row's non-zeros, and gather their partners or, where
//! those lie close together, look them up in registers.

use super::Rows;
use crate::isa::{Arithmetic, Isa, MAX_LANES, Packing, Quads, kernel, prefetch};
use crate::os::Scratch;
use crate::pack::pack_rows;
use crate::view::Matrix;

/// How many lines an index can tell apart.
pub const INDEX_RANGE: usize = 1 << 16;

/// Room for the dense line. Any index stays within it, since a row's tail may gather through the next row's indices.
pub struct Line<'a> {
    elements: &'a mut [u8],
    bytes: &'a mut [u8],
}

impl<'a> Line<'a> {
    const LARGEST_TABLE: usize = 512;

    #[inline]
    pub fn new(scratch: &mut Scratch<'a>) -> Self {
        Line { elements: scratch.take(4 * INDEX_RANGE), bytes: scratch.take(INDEX_RANGE + Self::LARGEST_TABLE) }
    }
}

#[derive(Clone, Copy)]
pub struct Gathers {
    pub packing: Packing,
    /// Fills the line from a single row, whose first element has the index 0.
    pub pack: fn(&Matrix, &mut Line, Scratch),
    /// Adds each row's dot product with the line to its sum. With a table, indices must be below 2^15.
    pub add: fn(&Rows, &Line, &mut [u32]),
}

impl Gathers {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, A: Arithmetic>() -> Gathers {
        assert!(S::TABLE_BYTES <= Line::LARGEST_TABLE);
        // SAFETY: these run only through the result, and so on a CPU that has `S`. `add` checks what `Dots` needs.
        unsafe {
            Gathers {
                packing: Packing::of::<S, A>(),
                pack: |row, line, mut scratch| {
                    let (isa, shift) = (S::assume().base(), Packing::of::<S, A>().vector_shift(row.element));
                    pack_rows::<_, A>(isa, &(*row).into(), shift, line.elements, scratch.rest());
                    if const { S::TABLE_BYTES > 0 } {
                        pack_rows::<_, Quads<false>>(isa, &(*row).into(), shift, line.bytes, scratch);
                    }
                },
                add: |rows, line, sums| {
                    assert!(rows.is_float == A::FLOAT && sums.len() >= rows.count);
                    let (isa, elements, bytes) = (S::assume(), line.elements.as_ptr(), line.bytes.as_ptr());
                    kernel!(isa, Dots { isa, rows: *rows, elements, bytes }.add::<A>(sums.as_mut_ptr()))
                },
            }
        }
    }
}

/// The dot products of some rows with the line.
#[derive(Clone, Copy)]
struct Dots<'a, S> {
    isa: S,
    rows: Rows<'a>,
    /// The line as f32, or as u8 that were widened to 16 bits.
    elements: *const u8,
    /// For an ISA with a table, the line as u8.
    bytes: *const u8,
}

impl<S: Isa> Dots<'_, S> {
    /// # Safety
    /// The rows are of this arithmetic, the line is a [`Line`]'s, and there is a sum for each row.
    #[inline(always)]
    unsafe fn add<A: Arithmetic>(self, sums: *mut u32) {
        let Dots { isa, rows, .. } = self;
        // SAFETY: only rows below `count` are read, and summed.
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

    /// # Safety
    /// As for `add`, and these are a row's bounds.
    #[inline(always)]
    unsafe fn lane_products<A: Arithmetic>(&self, (mut entry, end): (usize, usize)) -> S::Vector {
        let (Dots { isa, rows, .. }, span, value_size) = (*self, S::LANES * A::KR, if A::FLOAT { 4 } else { 1 });
        let mut sum = isa.zero();
        entry = entry.min(end);
        // SAFETY: whole vectors are read only if they end within the total, and the rest ends with the row.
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
            // A layer of zeros has no array, and even a load that is masked off is slow there.
            if entry == end {
                return sum;
            }
            let mut lanes = [0; MAX_LANES];
            for position in 0..end - entry {
                self.copy_partner::<A>(rows.index(entry + position), &mut lanes, position);
            }
            let values = isa.load_up_to(rows.values.add(entry * value_size), (end - entry) * value_size);
            let weights = if A::FLOAT { values } else { isa.widen_bytes_to_i16::<true>(values) };
            A::mul_add_across(isa, sum, isa.load(lanes.as_ptr()), weights)
        }
    }

    /// Adds the first `count` of a vector of entries, which is all of them if `WHOLE`.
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
        let (Dots { isa, rows, .. }, span) = (*self, S::LANES * A::KR);
        macro_rules! counted {
            ($vector:expr) => {
                if WHOLE { $vector } else { isa.keep_bytes($vector, count * 4 / A::KR) }
            };
        }
        // SAFETY: the line has room for any index and a table after it. Indices that are looked up are below 2^15, so none
        // wraps into the table.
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
            // Loads are what limits a gather, so the indices are read four at a time. Short loops are reliably unrolled.
            let mut lanes = [0; MAX_LANES];
            for quad in 0..span / 4 {
                let indices = rows.four_indices(entry + 4 * quad);
                for step in 0..4 {
                    self.copy_partner::<A>(indices.get(step), &mut lanes, 4 * quad + step);
                }
            }
            let partners = counted!(isa.load(lanes.as_ptr()));
            // Either factor of a float may be infinite, so both are cleared.
            let weights = match A::FLOAT {
                true => counted!(isa.load(rows.values.add(4 * entry))),
                false => isa.widen_bytes_to_i16::<true>(isa.load_part(rows.values.add(entry), 2)),
            };
            A::mul_add_across(isa, sum, partners, weights)
        }
    }

    /// # Safety
    /// The line has the index, and the lanes have room for an element at the position.
    #[inline(always)]
    unsafe fn copy_partner<A: Arithmetic>(&self, index: usize, lanes: &mut [u32; MAX_LANES], position: usize) {
        // SAFETY: the line has an aligned element for any index, and the position is within a vector.
        unsafe {
            if A::FLOAT {
                *lanes.as_mut_ptr().add(position) = *self.elements.cast::<u32>().add(index);
            } else {
                *lanes.as_mut_ptr().cast::<u16>().add(position) = *self.elements.cast::<u16>().add(index);
            }
        }
    }
}
