//! Products with a matrix in FBGEMM's compressed sparse column form, straight from its arrays.

use super::check::{Versioned, guard, read, read_sized};
use super::library::sparq_status;
use crate::api::check::{array, dimension, matrix, span, stride, tensor};
use crate::compat::fbgemm::{self, Columns, Indexed, Tapped};
use crate::error::{Result, require};
use crate::levels::Level;
use crate::pack::im2col::{Dimension, Geometry, Sizes};
use crate::view::{Element, Layout, MatrixMut, Memory, Number, Unaligned};
use std::ops::Range;

/// A sparse int8 matrix B in compressed sparse column (CSC) form, as FBGEMM stores it.
///
/// Entries may be unsorted or zero, and duplicate entries are summed. sparq keeps nothing between calls, so you may
/// change the arrays at any time between them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_csc {
    /// Set this to sizeof(sparq_csc).
    pub struct_size: usize,
    pub rows: i64,
    pub columns: i64,
    /// An array of `columns` + 1 positions. Column j has the entries from `column_starts[j]` up to, but not including,
    /// `column_starts[j + 1]`.
    pub column_starts: *const i32,
    pub values: *const i8,
    pub value_count: usize,
    /// The row of each entry. Only `sparq_csc_spmdm` reads it.
    pub row_indices: *const u16,
    pub row_index_count: usize,
    /// The vertical offset, the horizontal offset and the input channel of each entry. The offsets are in pixels. Only
    /// `sparq_csc_conv` reads these three arrays.
    pub tap_rows: *const i16,
    pub tap_columns: *const i16,
    pub tap_channels: *const i16,
    /// The length of the shortest of the three tap arrays.
    pub tap_count: usize,
}

/// The block of a product to compute: a range of the rows of A, and a range of the columns of B.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct sparq_block {
    pub row_start: i64,
    pub row_size: i64,
    pub col_start: i64,
    pub col_size: i64,
}

/// The shape of the input of `sparq_csc_conv`, which is u8 in NHWC order. Each pair is height, then width.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_csc_image {
    /// Set this to sizeof(sparq_csc_image).
    pub struct_size: usize,
    pub batch: i64,
    pub channels: i64,
    pub input: [i64; 2],
    pub output: [i64; 2],
    /// Each stride is at least 1.
    pub stride: [i64; 2],
    /// The padding at the top and the left. A negative number crops the input.
    pub padding: [i64; 2],
    /// The value that a tap reads outside the image. It is not subtracted from the input.
    pub zero_point: i32,
}

// SAFETY: its fields are numbers and pointers.
unsafe impl Versioned for sparq_csc {}
// SAFETY: its fields are numbers.
unsafe impl Versioned for sparq_csc_image {}

/// Borrows a range of a caller's array.
///
/// # Safety
/// The array is null, or it has that range and does not change during `'a`.
#[inline(always)]
unsafe fn part<'a, T: Number>(name: &'static str, data: *const T, range: Range<usize>) -> Result<&'a [Unaligned<T>]> {
    // SAFETY: only the range is accessed, and a null pointer stays null.
    let memory = unsafe { Memory::of_caller(if data.is_null() { data } else { data.wrapping_add(range.start) }) };
    array(name, memory, Element::U8, range.len() * size_of::<T>())
}

impl sparq_block {
    /// Checks a block and returns its rows of A, its columns of B and its output, or `None` if it is empty. `indices`
    /// is the name and the length of B's array of indices.
    ///
    /// # Safety
    /// The block is null or readable. For `'a`, B's arrays have their lengths and C has the block's size.
    #[inline(always)]
    unsafe fn check<'a>(
        block: *const Self,
        b: &sparq_csc,
        indices: (&'static str, usize),
        c: *mut i32,
        ldc: i64,
    ) -> Result<Option<(Range<usize>, Columns<'a>, MatrixMut<'a>)>> {
        // SAFETY: the block is null or readable.
        let block = unsafe { read("block", block) }?;
        let row = dimension("row_start", block.row_start)?;
        let rows = dimension("row_size", block.row_size)?;
        let column = dimension("col_start", block.col_start)?;
        let count = dimension("col_size", block.col_size)?;
        let (_, columns) = (dimension("rows", b.rows)?, dimension("columns", b.columns)?);
        if rows == 0 || count == 0 {
            return Ok(None);
        }
        require!(
            column + count <= columns,
            "col_start = {column} and col_size = {count} run past the {columns} columns"
        );
        let layout = Layout::new(
            Element::I32,
            true,
            [rows, count],
            if rows == 1 { count } else { stride("ldc", ldc, rows, count)? },
        );
        // SAFETY: C has this layout, B has a start for each column and one more, and `values` has `total` entries.
        unsafe {
            let output = matrix("c", Memory::of_caller(c), layout)?;
            let starts = part("column_starts", b.column_starts, 0..columns + 1)?;
            let total = starts[columns].get();
            for (name, length) in [("value_count", b.value_count), indices] {
                let fits = usize::try_from(total).is_ok_and(|total| total <= length);
                require!(fits, "column_starts[{columns}] = {total} is negative or past {name} = {length}");
            }
            let columns = Columns::new(Level::current(), (starts, total), column..column + count, |end| {
                part("values", b.values, 0..end)
            })?;
            Ok(Some((row..row + rows, columns, output)))
        }
    }
}

impl sparq_csc_image {
    /// Returns the sizes of a 1 x 1 convolution over this image, and the number of input elements. The output must have
    /// at least `end` pixels.
    fn check(&self, end: usize) -> Result<(Sizes, usize)> {
        let pair = |name, [height, width]: [i64; 2]| Result::Ok([dimension(name, height)?, dimension(name, width)?]);
        let batch = dimension("batch", self.batch)?;
        let channels = dimension("channels", self.channels)?;
        let padding = self.padding;
        let input = pair("input", self.input)?;
        let output = pair("output", self.output)?;
        let stride = pair("stride", self.stride)?;
        require!(!stride.contains(&0), "stride = {stride:?} has a zero");
        require!(
            padding.iter().all(|&size| i32::try_from(size).is_ok()),
            "padding = {padding:?} does not fit an int32_t"
        );
        let pixels = tensor("output", [batch, output[0], output[1], 1])?;
        require!(end <= pixels, "row_start + row_size = {end} runs past the {pixels} output pixels");
        let [height, width] = [0, 1].map(|axis| Dimension {
            input: input[axis],
            output: output[axis],
            kernel: 1,
            stride: stride[axis],
            dilation: 1,
            before: padding[axis] as isize,
        });
        let sizes =
            Sizes { element: Element::U8, batch, channels, group_channels: channels, height, width, padding: 0 };
        Ok((sizes, tensor("input", [batch, input[0], input[1], channels])?))
    }
}

/// Computes one block of C = A * B, or of C += A * B if `accumulate` is set. Sums wrap modulo 2^32 and never saturate.
///
/// A is u8, and both A and C are row-major. `a` points to row 0 of the whole matrix A, but `c` points to the first
/// element of the block. `lda` may be less than B's number of rows.
///
/// The call runs on the calling thread. Any number of threads may use the same B at once.
///
/// # Safety
/// B's arrays have their stated lengths, and C has the block's size. Each of the block's rows of A is readable up to
/// the largest row index in B.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_csc_spmdm(
    b: *const sparq_csc,
    block: *const sparq_block,
    a: *const u8,
    lda: i64,
    accumulate: bool,
    c: *mut i32,
    ldc: i64,
) -> sparq_status {
    // SAFETY: the structs are null or readable, and the arrays and matrices have the sizes that are checked here.
    unsafe {
        guard(
            "sparq_csc_spmdm",
            |f| write!(f, "k={} {:?}", b.read_unaligned().rows, block.read_unaligned()),
            || {
                let b = read_sized("b", b)?;
                let Some((rows, columns, output)) =
                    sparq_block::check(block, &b, ("row_index_count", b.row_index_count), c, ldc)?
                else {
                    return Ok("empty");
                };
                let weights =
                    Indexed::new(Level::current(), columns, part("row_indices", b.row_indices, columns.entries())?);
                let (k, most) = (weights.k(), b.rows);
                require!(k as i64 <= most, "row_indices holds {}, which is not below rows = {most}", k - 1);
                let layout = Layout::new(Element::U8, true, [rows.end, k], span("lda", lda, rows.end)?);
                let a = matrix("a", Memory::of_caller(a), layout)?.block(rows, 0..k);
                fbgemm::multiply(Level::current(), &a, &weights, (output, accumulate))
            },
        )
    }
}

/// Like `sparq_csc_spmdm`, for a convolution over the image `a`. Each row of the product is an output pixel (n, oh,
/// ow).
///
/// An entry of B reads its input channel at the row oh * stride[0] - padding[0] + its tap row, and at the
/// column ow * stride[1] - padding[1] + its tap column.
///
/// # Safety
/// B's arrays have their stated lengths, `a` has the image's size, and C has the block's size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_csc_conv(
    b: *const sparq_csc,
    image: *const sparq_csc_image,
    block: *const sparq_block,
    a: *const u8,
    accumulate: bool,
    c: *mut i32,
    ldc: i64,
) -> sparq_status {
    // SAFETY: the structs are null or readable, and the arrays and the image have the sizes that are checked here.
    unsafe {
        guard(
            "sparq_csc_conv",
            |f| write!(f, "input={:?} {:?}", image.read_unaligned().input, block.read_unaligned()),
            || {
                let (b, given) = (read_sized("b", b)?, read_sized("image", image)?);
                let Some((rows, columns, target)) = sparq_block::check(block, &b, ("tap_count", b.tap_count), c, ldc)?
                else {
                    return Ok("empty");
                };
                let (sizes, elements) = given.check(rows.end)?;
                let taps = |name, array| part(name, array, columns.entries());
                let taps = [
                    taps("tap_rows", b.tap_rows)?,
                    taps("tap_columns", b.tap_columns)?,
                    taps("tap_channels", b.tap_channels)?,
                ];
                let weights = Tapped::new(Level::current(), columns, taps);
                if columns.entries().is_empty() {
                    // The image is not read, and may be null.
                    let image = Geometry::new(&[], Sizes { channels: 0, ..sizes });
                    return fbgemm::convolve(Level::current(), &image, 0, rows, &weights, (target, accumulate));
                }
                let ([least, greatest], channels) = (weights.bounds()[2], sizes.channels);
                require!(
                    least >= 0 && (greatest as usize) < channels,
                    "tap_channels holds {least} to {greatest}, outside the {channels} channels"
                );
                let image = Geometry::new(Unaligned::bytes(part("a", a, 0..elements)?), sizes);
                fbgemm::convolve(Level::current(), &image, given.zero_point, rows, &weights, (target, accumulate))
            },
        )
    }
}
