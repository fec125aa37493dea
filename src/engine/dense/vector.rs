//! The path for a small f32 matrix and one vector, where choosing a path and cutting tasks would cost as much as the product.

use crate::engine::Path;
use crate::engine::tuning::{SMALL_GEMV_SIDE, prefers_dot_products};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::os::{CACHE_LINE, with_scratch};
use crate::view::{Element, Layout, Matrix, MatrixMut, recast};

#[inline(always)]
pub fn suits_one_vector(kernels: &Kernels, matrix: &Layout) -> bool {
    let is_small = matrix.element == Element::F32 && matrix.rows.max(matrix.columns) <= SMALL_GEMV_SIDE;
    is_small && prefers_dot_products(kernels.dense(true, false).words, 1, matrix.columns)
}

/// `output = matrix * vector + bias`, for a row-major matrix that `suits_one_vector`. The others are single rows.
#[inline(always)]
pub fn multiply_one_vector(
    kernels: &Kernels,
    [matrix, vector]: [Matrix; 2],
    bias: Option<Matrix>,
    mut output: MatrixMut,
) -> Result<Path> {
    with_scratch(|mut scratch| {
        let (bytes, width) = (vector.line_bytes(), matrix.rows.next_multiple_of(4));
        let (packed, sums) = (scratch.take::<u8>(bytes), scratch.take::<u32>(width));
        // The kernel reads whole vectors.
        packed[bytes..][..CACHE_LINE].fill(0);
        packed[..bytes].copy_from_slice(vector.line(0));
        match bias {
            Some(bias) => recast(sums)[..bias.line_bytes()].copy_from_slice(bias.line(0)),
            None => sums[..width].fill(0),
        }
        let words = bytes.next_multiple_of(CACHE_LINE) / 4;
        let (packed, mut totals) =
            (Matrix::words(&*packed, [1, words], words), MatrixMut::words(&mut *sums, [1, width], width));
        (kernels.dense(true, false).add_dot_products)(&packed, &matrix, 0, &mut totals);
        output.copy_from(&Matrix::new(&*sums, *output));
    })?;
    Ok("dense dot products of one vector")
}
