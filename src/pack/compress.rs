//! Writes the non-zeros of a dense float matrix as CSR.

use crate::isa::{Arithmetic, Float, Isa, MAX_LANES, kernel, prefetch};
use crate::pack::{ElementType, Reader, with_element};
use crate::view::Matrix;

/// The kernel that appends the non-zeros of a row-major matrix to CSR arrays.
#[derive(Clone, Copy)]
pub struct Compressor(pub fn(&Matrix, &mut RowWriter));

impl Compressor {
    /// Lists the non-zeros of a single row as 32-bit values, and returns their number.
    pub fn list_nonzeros(self, row: &Matrix, positions: &mut [u16], values: &mut [u32]) -> usize {
        let mut starts = [0; 2];
        let k = usize::from(u16::try_from(row.columns).expect("positions have 16 bits"));
        let positions = positions[..k].as_mut_ptr();
        let values = values[..k].as_mut_ptr().cast();
        // SAFETY: the arrays were just sliced to this row's length, and their borrows outlive the writer.
        self.0(row, &mut unsafe { RowWriter::new(starts.as_mut_ptr(), positions, values, [1, k]) });
        starts[1].into()
    }
}

/// Fills CSR arrays that have 16-bit positions, a few rows at a time.
#[derive(Clone)]
pub struct RowWriter {
    /// Where the next row's end goes.
    end: *mut u16,
    indices: *mut u16,
    values: *mut f32,
    rows_left: usize,
    k: usize,
    count: usize,
    capacity: usize,
}

impl RowWriter {
    /// # Safety
    /// While the result is in use, it has exclusive access to `rows + 1` starts, and to `rows * k` indices and values.
    #[inline(always)]
    pub unsafe fn new(starts: *mut u16, indices: *mut u16, values: *mut f32, [rows, k]: [usize; 2]) -> RowWriter {
        // SAFETY: there is at least one start.
        unsafe { starts.write(0) };
        let end = starts.wrapping_add(1);
        RowWriter { end, indices, values, rows_left: rows, k, count: 0, capacity: rows * k }
    }

    #[inline(always)]
    pub fn append<S: Isa>(&mut self, isa: S, matrix: &Matrix) {
        assert!(matrix.row_major && matrix.rows <= self.rows_left && matrix.columns == self.k);
        with_element!(Float, matrix.element, |T| kernel!(isa, {
            let (reader, matrix) = (Reader::<S, Float, T>::new(isa, 0), *matrix);
            let RowWriter { end, indices, values, k, mut count, capacity, .. } = *self;
            let first_left = k - k % S::LANES;
            for row in 0..matrix.rows {
                let line = matrix.as_ptr().wrapping_add(row * matrix.stride);
                let mut index = isa.zero();
                // SAFETY: the reads cover exactly the row. There are never more entries than elements read, so after a
                // whole vector is read there is room to store a whole vector.
                unsafe {
                    for vector in 0..k / S::LANES {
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
                    if first_left < k {
                        let vector = reader.read(line.add(first_left * T::SIZE), k - first_left);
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
