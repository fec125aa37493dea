//! Kernels that write compressed rows of floats: from a dense matrix, and from other compressed rows.

use super::Rows;
use crate::isa::{Arithmetic, Float, Isa, MAX_LANES, kernel, prefetch};
use crate::kernels::pack::{Reader, Source, with_source};
use crate::view::Matrix;

/// CSR arrays with 16-bit positions, which are filled a few rows at a time.
#[derive(Clone)]
pub struct RowWriter {
    /// Where the next row's end goes.
    end: *mut u16,
    indices: *mut u16,
    values: *mut f32,
    rows_left: usize,
    depth: usize,
    count: usize,
    capacity: usize,
}

impl RowWriter {
    /// # Safety
    /// While the result is used, it alone reaches `rows + 1` starts, and `rows * depth` indices and values.
    #[inline(always)]
    pub unsafe fn new(starts: *mut u16, indices: *mut u16, values: *mut f32, [rows, depth]: [usize; 2]) -> RowWriter {
        // SAFETY: there is at least one start.
        unsafe { starts.write(0) };
        let end = starts.wrapping_add(1);
        RowWriter { end, indices, values, rows_left: rows, depth, count: 0, capacity: rows * depth }
    }

    #[inline(always)]
    pub(super) fn append<S: Isa>(&mut self, isa: S, matrix: &Matrix) {
        assert!(matrix.row_major && matrix.rows <= self.rows_left && matrix.columns == self.depth);
        with_source!(Float, matrix.element, |T| kernel!(isa, {
            let (reader, matrix) = (Reader::<S, Float, T>::new(isa, 0), *matrix);
            let RowWriter { end, indices, values, depth, mut count, capacity, .. } = *self;
            let first_left = depth - depth % S::LANES;
            for row in 0..matrix.rows {
                let (line, mut index) = (matrix.as_ptr().wrapping_add(row * matrix.stride), isa.zero());
                // SAFETY: the reads add up to the row. There are no more entries than elements read, so a whole vector
                // read leaves room for a whole vector stored.
                unsafe {
                    for vector in 0..depth / S::LANES {
                        let from = line.add(vector * S::LANES * T::SIZE);
                        prefetch(from.wrapping_add(1024));
                        count += isa.store_nonzero(
                            reader.read(from, S::LANES),
                            index,
                            values.add(count),
                            indices.add(count),
                        );
                        index = isa.add_i16(index, isa.splat_u16(S::LANES as u16));
                    }
                    if first_left < depth {
                        let vector = reader.read(line.add(first_left * T::SIZE), depth - first_left);
                        let to = (values.add(count), indices.add(count));
                        if count + S::LANES <= capacity {
                            count += isa.store_nonzero(vector, index, to.0, to.1);
                        } else {
                            let mut last = ([0.0; MAX_LANES], [0; MAX_LANES]);
                            let kept = isa.store_nonzero(vector, index, last.0.as_mut_ptr(), last.1.as_mut_ptr());
                            isa.store_partial(to.0.cast(), isa.load(last.0.as_ptr()), 4 * kept);
                            isa.store_partial(to.1.cast(), isa.load_part(last.1.as_ptr().cast(), 2), 2 * kept);
                            count += kept;
                        }
                    }
                    *end.add(row) = count as u16;
                }
            }
            (self.end, self.rows_left, self.count) =
                (end.wrapping_add(matrix.rows), self.rows_left - matrix.rows, count);
        }))
    }
}

/// Arrays that rows are copied to. The first `rows + 1` starts and `starts[rows]` entries are in use.
pub struct Entries<'a> {
    pub rows: usize,
    pub starts: &'a mut [u32],
    pub indices: &'a mut [u16],
    pub values: &'a mut [f32],
}

impl Entries<'_> {
    pub(super) fn append<S: Isa>(&mut self, isa: S, rows: &Rows) -> Option<()> {
        assert!(rows.is_float);
        let (starts, room) = (&mut self.starts[self.rows..][..=rows.count], self.indices.len().min(self.values.len()));
        let (indices, values) = (self.indices.as_mut_ptr(), self.values.as_mut_ptr());
        self.rows += rows.count;
        kernel!(isa, {
            let (rows, mut total) = (*rows, starts[0] as usize);
            for row in 0..rows.count {
                rows.prefetch_after::<Float>(row);
                // SAFETY: each row is taken once. Nothing past the source's total is read, and the room was checked for
                // the entries and the excess of the last two vectors.
                unsafe {
                    let (start, end) = rows.take::<S, Float>(isa, row);
                    let length = end.saturating_sub(start);
                    if total + length + 2 * S::LANES > room {
                        return None;
                    }
                    for done in (0..length).step_by(2 * S::LANES) {
                        let (from, left) = (rows.values.add(4 * (start + done)), rows.total - start - done);
                        isa.store(
                            indices.add(total + done),
                            isa.load_up_to(rows.indices.wrapping_add(start + done), 2 * left),
                        );
                        isa.store(values.add(total + done), isa.load_up_to(from, 4 * left));
                        if left > S::LANES {
                            let rest = isa.load_up_to(from.add(S::BYTES), 4 * (left - S::LANES));
                            isa.store(values.add(total + done + S::LANES), rest);
                        }
                    }
                    total += length;
                }
                starts[row + 1] = total as u32;
            }
            Some(())
        })
    }
}
