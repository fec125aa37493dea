//! Products with a matrix in FBGEMM's compressed sparse column form, straight from its arrays.

use super::check::{dimension, guard, not_null, read, read_sized, span, stride, tensor};
use super::library::sparq_status;
use crate::error::{Result, require};
use crate::isa::Level;
use crate::matrix::{Element, Order, View};
use crate::ops::csc::{Block, Columns, Image, Taps};

/// A sparse int8 matrix B, by columns. Entries may be unsorted, repeated (they add) or zero. Nothing is kept between
/// calls, so the arrays may change freely.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_csc {
    /// sizeof(sparq_csc).
    pub struct_size: usize,
    pub rows: i64,
    pub columns: i64,
    /// `columns` + 1 positions: column j has the entries from `column_starts[j]` up to `column_starts[j + 1]`.
    pub column_starts: *const i32,
    pub values: *const i8,
    pub value_count: usize,
    /// Each entry's row, for `sparq_csc_spmdm` alone.
    pub row_indices: *const u16,
    pub row_index_count: usize,
    /// For `sparq_csc_conv` alone: each entry's offset in pixels, down and across, and its input channel.
    pub tap_rows: *const i16,
    pub tap_columns: *const i16,
    pub tap_channels: *const i16,
    /// The length of the shortest of those three.
    pub tap_count: usize,
}

/// The part of a product to compute: rows of A, and columns of B.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct sparq_block {
    pub row_start: i64,
    pub row_size: i64,
    pub col_start: i64,
    pub col_size: i64,
}

/// The u8 NHWC input of `sparq_csc_conv`. Pairs are height, then width.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_csc_image {
    /// sizeof(sparq_csc_image).
    pub struct_size: usize,
    pub batch: i64,
    pub channels: i64,
    pub input: [i64; 2],
    pub output: [i64; 2],
    /// At least 1.
    pub stride: [i64; 2],
    /// Top and left. A negative number crops.
    pub padding: [i64; 2],
    /// What a tap outside the image reads. It is never subtracted.
    pub zero_point: i32,
}

impl sparq_block {
    /// Checks the block of a product with `b`, which has `indices` indices. An empty block gives nothing to do.
    ///
    /// # Safety
    /// The block is null or readable, and so are `b`'s column starts.
    #[inline]
    unsafe fn check(
        block: *const Self,
        b: &sparq_csc,
        indices: (&'static str, usize),
        accumulate: bool,
        c: *mut i32,
        ldc: i64,
    ) -> Result<Option<Block>> {
        // SAFETY: the caller's promise.
        let block = unsafe { read("block", block) }?;
        let (row, rows) = (dimension("row_start", block.row_start)?, dimension("row_size", block.row_size)?);
        let (column, count) = (dimension("col_start", block.col_start)?, dimension("col_size", block.col_size)?);
        let (_, columns) = (dimension("rows", b.rows)?, dimension("columns", b.columns)?);
        if rows == 0 || count == 0 {
            return Ok(None);
        }
        require!(
            column + count <= columns,
            "col_start = {column} and col_size = {count} run past the {columns} columns"
        );
        not_null("c", c)?;
        not_null("column_starts", b.column_starts)?;
        let output_stride = if rows == 1 { count } else { stride("ldc", ldc, rows, count)? };
        // SAFETY: the caller's promise.
        let total = unsafe { b.column_starts.add(columns).read_unaligned() };
        for (name, length) in [("value_count", b.value_count), indices] {
            require!(
                usize::try_from(total).is_ok_and(|total| total <= length),
                "column_starts[{columns}] = {total} is negative or past {name} = {length}"
            );
        }
        // SAFETY: the caller's promise.
        let columns =
            unsafe { Columns::check(Level::current(), b.column_starts, column..column + count, total, b.values) }?;
        if !columns.entries().is_empty() {
            not_null("values", b.values)?;
        }
        Ok(Some(Block { columns, rows: row..row + rows, accumulate, output: c, output_stride }))
    }
}

/// C = A * B, or C += A * B, for a block, modulo 2^32 and with no saturation.
///
/// `a` is row 0 of the whole u8 matrix, and `c` is the block's first element. Both are row-major; `lda` may be less than
/// B's rows. It runs on the calling thread, and any number of threads may use the same B at once.
///
/// # Safety
/// B's arrays have their lengths, each row of the block reaches B's largest index, and C has the block's size.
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
    // SAFETY: the caller's promise. Only a call that succeeded is described.
    unsafe {
        guard(
            "sparq_csc_spmdm",
            |f| write!(f, "k={} {:?}", b.read_unaligned().rows, block.read_unaligned()),
            || {
                let b = read_sized("b", b)?;
                let Some(block) =
                    sparq_block::check(block, &b, ("row_index_count", b.row_index_count), accumulate, c, ldc)?
                else {
                    return Ok("empty");
                };
                if !block.columns.entries().is_empty() {
                    not_null("row_indices", b.row_indices)?;
                    not_null("a", a)?;
                }
                let a = View::new(a, Element::U8, Order::AlongDepth, span("lda", lda, block.rows.end)?);
                block.multiply(Level::current(), b.row_indices, b.rows as usize, a)
            },
        )
    }
}

/// Like `sparq_csc_spmdm`, where a row of A is an output pixel (n, oh, ow) of a convolution over the image `a`. An entry
/// reads its channel at (oh * stride[0] - padding[0] + its tap row, ow * stride[1] - padding[1] + its tap column).
///
/// # Safety
/// B's arrays have their lengths, `a` has the image's size, and C has the block's.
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
    // SAFETY: the caller's promise. Only a call that succeeded is described.
    unsafe {
        guard(
            "sparq_csc_conv",
            |f| write!(f, "input={:?} {:?}", image.read_unaligned().input, block.read_unaligned()),
            || {
                let (b, given) = (read_sized("b", b)?, read_sized("image", image)?);
                let Some(block) = sparq_block::check(block, &b, ("tap_count", b.tap_count), accumulate, c, ldc)? else {
                    return Ok("empty");
                };
                let pair = |name, [height, width]: [i64; 2]| {
                    crate::error::Result::Ok([dimension(name, height)?, dimension(name, width)?])
                };
                let (batch, channels) = (dimension("batch", given.batch)?, dimension("channels", given.channels)?);
                let (input, output, stride) =
                    (pair("input", given.input)?, pair("output", given.output)?, pair("stride", given.stride)?);
                require!(!stride.contains(&0), "stride = {stride:?} has a zero");
                let padding = given.padding;
                require!(
                    padding.iter().all(|&size| i32::try_from(size).is_ok()),
                    "padding = {padding:?} does not fit an int32_t"
                );
                let (pixels, end) = (tensor("output", [batch, output[0], output[1], 1])?, block.rows.end);
                require!(end <= pixels, "row_start + row_size = {end} runs past the {pixels} output pixels");
                let elements = tensor("input", [batch, input[0], input[1], channels])?;
                if !block.columns.entries().is_empty() {
                    for (name, array) in
                        [("tap_rows", b.tap_rows), ("tap_columns", b.tap_columns), ("tap_channels", b.tap_channels)]
                    {
                        not_null(name, array)?;
                    }
                    if elements > 0 {
                        not_null("a", a)?;
                    }
                }
                let image = Image {
                    data: a,
                    batch,
                    channels,
                    input,
                    output,
                    stride,
                    padding: padding.map(|size| size as isize),
                    zero_point: given.zero_point,
                };
                block.convolve(
                    Level::current(),
                    &Taps { rows: b.tap_rows, columns: b.tap_columns, channels: b.tap_channels },
                    &image,
                )
            },
        )
    }
}
